"""The simulated address space, which checks every access.

Each region sits in the middle of a wide, empty window of addresses. So an index that is too large
or negative does not land in a neighbouring array, as on a GPU, and we can name the one it missed.
"""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from gpulab.cuda.staging import Allocation
from gpulab.sim.faults import Fault, FaultLog, Kind, Site, counted
from gpulab.sim.geometry import Geometry
from gpulab.sim.syntax import SINK, Operand
from gpulab.sim.trace import Access, Region, SpeculativeLoads, Trace, Use
from gpulab.sim.values import RAW

if TYPE_CHECKING:
    from gpulab.sim.threads import Threads

_WIDE, _NARROW = 40, 24  # bits in a window. Shared memory's addresses must fit in 32.
RANK_BIT = 19  # from here up, an address that `mapa` made holds 1 + the rank of a block
_TITLES = {
    "out_of_bounds": "Out of bounds",
    "misaligned": "Misaligned",
    "uninitialized": "Unwritten shared memory",
}
_VERBS = {"read": "reads", "poll": "reads", "write": "writes"}


def verb(use: Use) -> str:
    return _VERBS.get(use, "atomically updates")


class Memory:
    def __init__(
        self, geometry: Geometry, trace: Trace, faults: FaultLog, speculative: SpeculativeLoads
    ) -> None:
        """Given `speculative` loads, their bytes are tainted in place of unwritten ones."""
        self.geometry, self.trace, self.faults, self.speculative = (
            geometry,
            trace,
            faults,
            speculative,
        )
        self.symbols: dict[str, int] = {}
        self.regions: dict[int, Region] = {}  # by the address of their first byte
        self._bases: dict[int, int] = {}  # the same addresses, by the middle of their window
        self._unwritten: set[tuple[Site, str]] = set()  # reported, so the trace is searched once

    def add(self, region: Region, initial: bytes | np.ndarray = b"", narrow: bool = False) -> int:
        """Give `region` an address, and return it. A `narrow` or shared one fits in 32 bits."""
        narrow = narrow or region.space == "shared"
        number = 1 + sum((base >> 32 == 0) == narrow for base in self.regions)
        middle = _middle_of(number << (_NARROW if narrow else _WIDE))
        base = self._bases[middle] = middle + region.start
        self.regions[base] = region
        region.data = np.zeros(region.stride, np.uint8)
        region.data[: len(initial)] = np.frombuffer(initial, np.uint8)
        return base

    def fill(self, region: Region, allocation: Allocation) -> None:
        allocation.fill(region.data)

    def region_at(self, address: int) -> tuple[int, Region | None]:
        """The region whose window holds `address`, after the address of its first byte."""
        base = self._base_of(address)
        return base, self.regions.get(base)

    def in_cluster(self, offsets: np.ndarray, blocks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Offsets into shared memory without the rank that `mapa` added, and the blocks meant."""
        size = self.geometry.cluster_size
        tags = offsets + (1 << RANK_BIT - 1) >> RANK_BIT
        tags = np.where((tags > 0) & (tags <= size) & (size > 1), tags, 0)
        owners = np.where(tags, blocks // size * size + tags - 1, blocks)
        return offsets - (tags << RANK_BIT), owners

    def start_batch(self, blocks: int) -> None:
        """Fresh shared and local memory, with all bits set: NaN as a float."""
        for region in self.regions.values():
            copies = {"shared": blocks, "local": blocks * self.geometry.stride}.get(region.space)
            if copies:
                region.data = np.full(copies * region.stride, 0xFF, np.uint8)
            if region.space == "shared":
                region.written = np.zeros(region.data.size, bool)

    def load(
        self,
        t: "Threads",
        addresses: np.ndarray,
        itemsize: int,
        count: int = 1,
        use: Use = "read",
        into: Sequence[Operand] = (),
    ) -> np.ndarray:
        """`count` neighbouring items for each active thread, as rows. A bad one is all ones.

        Given the registers that they go `into`, an unwritten one is no fault until it is used.
        """
        width = itemsize * count
        loaded = np.full((len(addresses), count), -1, f"i{itemsize}").view(RAW[8 * itemsize])
        for region, rows, cells in self.resolve(t, addresses, itemsize, width, use, into=into):
            loaded[rows] = region.data.view(loaded.dtype).reshape(-1, count).take(cells, axis=0)
        return loaded

    def store(
        self,
        t: "Threads",
        addresses: np.ndarray,
        values: np.ndarray,
        use: Use = "write",
        counted: bool = True,
    ) -> None:
        """Write a row of `values` for each active thread."""
        itemsize, count = values.itemsize, values.shape[1]
        parts = self.resolve(t, addresses, itemsize, itemsize * count, use, values, counted)
        for region, rows, cells in parts:
            region.data.view(values.dtype).reshape(-1, count)[cells] = values[rows]

    def invalidate(self, t: "Threads", addresses: np.ndarray, width: int) -> None:
        """The destination of a cp.async is undefined until the copy is waited for."""
        for region, _, cells in self.resolve(t, addresses, min(width, 4), width, "write"):
            region.data.reshape(-1, width)[cells] = 0xFF
            if region.written is not None:
                region.written.reshape(-1, width)[cells] = False

    def require_alignment(
        self, t: "Threads", addresses: np.ndarray, width: int, itemsize: int
    ) -> None:
        for base, rows in self._by_region(addresses):
            if region := self.regions.get(base):
                offsets = addresses[rows] - base
                odd = offsets % width != 0
                self._report("misaligned", t, region, rows, odd, offsets, itemsize, width, "read")

    def require_space(self, t: "Threads", address: int, space: str) -> None:
        region = self.regions.get(self._base_of(address))
        if region and {region.space, space} == {"global", "shared"}:
            array = region.views[0].name
            description = f"looks for {array} in {space} memory, but it is in {region.space} memory"
            self.report("out_of_bounds", t.site, t.launch_ids, description, array)

    def resolve(
        self,
        t: "Threads",
        addresses: np.ndarray,
        itemsize: int,
        width: int,
        use: Use,
        values: np.ndarray | None = None,
        counted: bool = True,
        into: Sequence[Operand] = (),
    ) -> Iterator[tuple[Region, np.ndarray | slice, np.ndarray]]:
        """Check and record an access. Yield each region, who uses it, and where, in `width`s."""
        used = np.array([x != SINK for x in into]) if SINK in into else None
        for base, rows in self._by_region(addresses):
            region, offsets = self.regions.get(base), addresses[rows] - base
            if region is None:
                self._report_wild_pointer(t, t.launch_ids[rows], int(addresses[rows][0]), use)
                continue
            owners = None
            if self.geometry.cluster_size > 1 and region.space == "shared":
                offsets, owners = self.in_cluster(offsets, t.blocks[rows])
            # As unsigned, a negative offset is huge.
            outside = offsets.view(np.uint64) >= max(region.size - width + 1, 0)
            bad = outside | (offsets & (width - 1) != 0)
            if bad.any():
                kinds: dict[Kind, np.ndarray] = {
                    "out_of_bounds": outside,
                    "misaligned": bad & ~outside,
                }
                for kind, which in kinds.items():
                    self._report(kind, t, region, rows, which, offsets, itemsize, width, use)
                rows, offsets = np.arange(len(addresses))[rows][~bad], offsets[~bad]
                owners = None if owners is None else owners[~bad]
                if not len(rows):
                    continue
            cells = self._cells(t, region, rows, offsets, width, owners)
            if self.trace.time in self.speculative:
                nowhere = np.zeros_like(offsets)  # all that matters is who uses the value
                t.taint.begin(into, region, rows, nowhere, self.speculative[self.trace.time])
            if region.written is not None:
                flags = region.written.reshape(-1, width)
                checked = use != "write" and not self.speculative
                if checked and not (ready := flags.take(cells, axis=0)).all():
                    if into:
                        t.taint.begin(into, region, rows, offsets, ~ready)
                    else:
                        blank, bytes_in = np.nonzero(~ready)
                        threads = np.unique(t.launch_ids[rows][blank])
                        offset = int(offsets[blank[0]] + bytes_in[0])
                        self.report_unwritten(t, t.site, threads, region, offset, itemsize, use)
                if use not in ("read", "poll"):
                    flags[cells] = True
            region.changed |= use not in ("read", "poll")
            if region.space in ("global", "shared"):
                written = None if values is None else values[rows].view(np.uint8).copy()
                self.trace.accesses.append(
                    Access(
                        self.trace.time,
                        t.op,
                        region,
                        use,
                        itemsize,
                        width,
                        t.launch_ids[rows],
                        offsets.astype(np.int32 if region.size < 2**31 else np.int64),
                        t.barriers,
                        written,
                        counted,
                        used,
                        bool(into) and isinstance(rows, slice),
                        None if owners is None else owners + t.first // t.stride,
                    )
                )
            yield region, rows, cells

    def space_at(self, address: int) -> str | None:
        region = self.regions.get(self._base_of(address))
        return region.space if region else None

    def peek(self, address: int, thread: int) -> bytes:
        """Unchecked, for printf: the bytes from `address` on, as `thread` of the batch sees."""
        base = self._base_of(address)
        if (region := self.regions.get(base)) is None:
            return b""
        copy = {"shared": thread // self.geometry.stride, "local": thread}.get(region.space, 0)
        start = copy * region.stride
        return region.data[start + address - base : start + region.size][:4096].tobytes()

    def _base_of(self, address: int) -> int:
        middle = _middle_of(address)
        return self._bases.get(middle, middle)

    def _by_region(self, addresses: np.ndarray) -> list[tuple[int, np.ndarray | slice]]:
        base = self._base_of(int(addresses.min()))
        if base == self._base_of(int(addresses.max())):
            return [(base, slice(None))]
        bases = np.where(
            addresses >> 32 == 0, _middle(addresses, _NARROW), _middle(addresses, _WIDE)
        )
        return [(self._base_of(int(x)), np.flatnonzero(bases == x)) for x in np.unique(bases)]

    def _cells(
        self,
        t: "Threads",
        region: Region,
        rows: np.ndarray | slice,
        offsets: np.ndarray,
        width: int,
        owners: np.ndarray | None,
    ) -> np.ndarray:
        if owners is not None:
            offsets = offsets + owners * region.stride
        elif region.space in ("shared", "local"):
            copies = t.blocks if region.space == "shared" else t.ids
            offsets = offsets + copies[rows] * region.stride
        return offsets >> (width.bit_length() - 1)

    def _report(
        self,
        kind: Kind,
        t: "Threads",
        region: Region,
        rows: np.ndarray | slice,
        which: np.ndarray,
        offsets: np.ndarray,
        itemsize: int,
        width: int,
        use: Use,
    ) -> None:
        if not which.any():
            return
        threads, offset = t.launch_ids[rows][which], int(offsets[which][0])
        if kind == "out_of_bounds" and 0 <= offset < region.size:
            offset = region.size  # a vector that starts inside
        array, index, element = region.locate(offset, itemsize)
        view = next(view for view in region.views if view.name == array)
        if view.itemsize:
            length = counted(math.prod(view.shape), "element")
        else:
            length = f"{region.size:,} bytes (the index counts in steps of {itemsize})"
        if region.dynamic:
            length += f", because the launch has shared_bytes={region.size}"
        outside = f"{array} has only {length}"
        if view.skipped:
            first = view.skipped // view.itemsize
            index, element = index + first, f"{array}[{index + first}]"
            outside = f"this launch uses only the {length} from {array}[{first}] on"
            if first - index >= 2**31:
                outside += ". An `int` overflows before it gets that far: use a `long long`"
        elif index < 0:
            outside = f"that lies before the start of {array}"
        elif -(2**16) <= (signed := index - 2**32) < 0:
            outside += f". That index is {signed}, wrapped round by unsigned arithmetic"
        reason = {
            "out_of_bounds": outside,
            "misaligned": f"a {width}-byte access must start at a multiple of {width} bytes, "
            f"not at {offset}",
        }[kind]
        self.report(kind, t.site, threads, f"{verb(use)} {element}, but {reason}", array, index)

    def report_unwritten(
        self,
        t: "Threads",
        site: Site,
        threads: np.ndarray,
        region: Region,
        offset: int,
        itemsize: int,
        use: Use = "read",
        time: int | None = None,
    ) -> None:
        """`time` is that of the read, if it is over."""
        array, index, element = region.locate(offset, itemsize)
        if self.report_missing_wait(
            site, threads, region, offset, f"{verb(use)} {element}", time, index
        ):
            return
        description = f"{verb(use)} {element}, but no thread has written it yet"
        start = (int(threads[0]) - t.first) // t.stride * t.stride
        advice = ""
        if len(gone := np.flatnonzero(t.exited_early[start : start + t.stride])):
            who = self.geometry.name(t.first + start + gone[0], with_block=False)
            advice = (
                f" In that block, {who} left the kernel before a barrier, or skipped it. If it had "
                "a part to write, it must come this way too: put an `if` around only what it must "
                "not do."
            )
        self.report("uninitialized", site, threads, description, array, index, advice)

    def report_missing_wait(
        self,
        site: Site,
        threads: np.ndarray,
        region: Region,
        offset: int,
        doing: str,
        time: int | None = None,
        index: int | None = None,
    ) -> bool:
        """Blame a cp.async for an unwritten byte, if one was on its way. True if it is blamed."""
        array = region.locate(offset, 1)[0]
        if (site, array) in self._unwritten:
            return False
        self._unwritten.add((site, array))
        stride, time = self.geometry.stride, time or self.trace.time
        for copy in reversed(self.trace.accesses):
            if copy.region is region and copy.op.name == "cp" and copy.time < time:
                covers = (copy.offsets <= offset) & (offset < copy.offsets + copy.width)
                if len(
                    who := copy.threads[covers & (copy.threads // stride == threads[0] // stride)]
                ):
                    break
        else:
            return False
        description = f"{doing}, but a cp.async to there may not have landed"
        advice = (
            f" That copy was started by {self.geometry.name(who[0], with_block=False)} on "
            f"{copy.op.site.with_callers}. That thread must commit it, and then run a "
            "cp.async.wait_group that leaves only newer groups in flight. Other threads need a "
            "barrier after that wait."
        )
        self.report(
            "uninitialized", site, threads, description, array, index, advice, "Missing wait"
        )
        return True

    def _report_wild_pointer(
        self, t: "Threads", threads: np.ndarray, address: int, use: Use
    ) -> None:
        description = f"{verb(use)} address {address % 2**64:#x}, which is far from every array"
        self.report("out_of_bounds", t.site, threads, description)

    def report(
        self,
        kind: Kind,
        site: Site,
        threads: np.ndarray,
        description: str,
        array: str | None = None,
        index: int | None = None,
        advice: str = "",
        title: str = "",
    ) -> None:
        title = title or _TITLES[kind]
        message = f"{title} on {site}: {self.geometry.name(threads[0])} {description}."
        if others := len(threads) - 1:
            message += f" So do {others:,} more threads." if others > 1 else " So does one more."
        within = tuple((threads[:8] % self.geometry.stride).tolist())
        self.faults.add(Fault(kind, (site,), message + advice, within, array, index))


def _middle(address: "np.ndarray | int", bits: int) -> "np.ndarray | int":
    return (address >> bits << bits) + (1 << bits - 1)


def _middle_of(address: int) -> int:
    return int(_middle(address, _NARROW if address >> 32 == 0 else _WIDE))
