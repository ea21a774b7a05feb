"""A batch of threads. Each register is an array with one element for each of them."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from gpulab.sim.faults import Site
from gpulab.sim.geometry import WARP, Geometry, coordinate
from gpulab.sim.memory import Memory
from gpulab.sim.parser import bits_of
from gpulab.sim.syntax import SINK, Address, Group, Instruction, Number, Operand, Register
from gpulab.sim.taint import TaintTracker
from gpulab.sim.trace import Barrier, Sync, SyncStep
from gpulab.sim.values import BITS, DTYPES, RAW, to_real

State = TypeVar("State")

GRID_WORKSPACE = "the grid's barrier"  # a cooperative launch gives its address in two registers


def _dimension_registers(axis: int, letter: str) -> dict[str, Callable[["Threads"], Any]]:
    return {
        f"%tid.{letter}": lambda t: coordinate(t.ids % t.stride, t.geometry.block, axis),
        f"%ctaid.{letter}": lambda t: t.geometry.block_index(t.launch_ids // t.stride, axis),
        f"%ntid.{letter}": lambda t: t.geometry.block[axis],
        f"%nctaid.{letter}": lambda t: t.geometry.grid[axis],
        f"%cluster_ctaid.{letter}": lambda t: coordinate(t.blocks, t.geometry.cluster, axis),
        f"%cluster_nctaid.{letter}": lambda t: t.geometry.cluster[axis],
        f"%clusterid.{letter}": lambda t: coordinate(
            t.launch_ids // t.geometry.cluster_threads, t.geometry.clusters, axis
        ),
        f"%nclusterid.{letter}": lambda t: t.geometry.clusters[axis],
    }


SPECIAL_REGISTERS: dict[str, Callable[["Threads"], Any]] = {
    **_dimension_registers(0, "x"),
    **_dimension_registers(1, "y"),
    **_dimension_registers(2, "z"),
    "%laneid": lambda t: t.lanes,
    "%warpid": lambda t: t.ids % t.stride // WARP,
    "%nwarpid": lambda t: 64,
    "%smid": lambda t: 0,
    "%nsmid": lambda t: 1,
    "%lanemask_eq": lambda t: 1 << t.lanes,
    "%lanemask_lt": lambda t: (1 << t.lanes) - 1,
    "%lanemask_le": lambda t: (2 << t.lanes) - 1,
    "%lanemask_gt": lambda t: -2 << t.lanes,
    "%lanemask_ge": lambda t: -1 << t.lanes,
    "%clock": lambda t: t.memory.trace.time,
    "%clock64": lambda t: t.memory.trace.time,
    "%globaltimer": lambda t: t.memory.trace.time,
    "%dynamic_smem_size": lambda t: t.shared_bytes,
    "%cluster_ctarank": lambda t: t.blocks % t.geometry.cluster_size,
    "%cluster_nctarank": lambda t: t.geometry.cluster_size,
    "%envreg1": lambda t: t.memory.symbols[GRID_WORKSPACE] >> 32,
    "%envreg2": lambda t: t.memory.symbols[GRID_WORKSPACE],
}


class Threads:
    """Reads and writes concern the active threads, `ids`, and no others."""

    memory: Memory
    geometry: Geometry
    shared_bytes: int
    stride: int
    ids: np.ndarray

    def __init__(
        self,
        memory: Memory,
        first_block: int,
        blocks: int,
        shared_bytes: int,
        directives: dict[str, tuple[int, ...]],
    ) -> None:
        self.directives = directives
        self.memory, self.geometry, self.shared_bytes = memory, memory.geometry, shared_bytes
        self.stride = self.geometry.stride
        self.first, self.count = first_block * self.stride, blocks * self.stride
        self.exists = np.arange(self.count) % self.stride < self.geometry.block_size
        self.live = self.exists.copy()
        self.exited_early = np.zeros(self.count, bool)  # exited before their block passed a barrier
        self.barriers = np.zeros(blocks, np.int32)  # replaced, never changed: the trace keeps it
        self.op = Instruction("", (), (), Site(0))  # the one being run
        self.registers: dict[str, np.ndarray] = {}
        self.taint = TaintTracker(self)
        self.copies: list[Any] = []  # cp.async copies in flight
        self.ids = np.flatnonzero(self.live)
        self.rows: np.ndarray | slice = self.ids  # the quickest index for the active threads
        self._states: dict[object, Any] = {}

    def release(self) -> None:
        """Break the reference cycles with `taint` and `state`, so that the trace can be freed."""
        vars(self).clear()

    @property
    def site(self) -> Site:
        return self.op.site

    def state(self, kind: Callable[["Threads"], State]) -> State:
        """What a family of instructions keeps for this batch, made when it is first wanted."""
        if kind not in self._states:
            self._states[kind] = kind(self)
        return cast(State, self._states[kind])

    def record(
        self,
        step: SyncStep,
        barrier: Barrier,
        ids: np.ndarray | None = None,
        repeated: np.ndarray | None = None,
    ) -> None:
        trace, threads = self.memory.trace, self.ids[:0] if ids is None else ids + self.first
        trace.syncs.append(
            Sync(trace.time, step, barrier, threads, self.barriers, self.site, trace.time, repeated)
        )

    def activate(self, ids: np.ndarray) -> None:
        if ids is not self.ids:
            self.ids = ids
            for derived in ("launch_ids", "blocks", "lanes"):
                self.__dict__.pop(derived, None)
        # A slice reads without copying.
        unbroken = ids[-1] - ids[0] + 1 == len(ids)
        self.rows = slice(int(ids[0]), int(ids[-1]) + 1) if unbroken else ids

    @functools.cached_property
    def launch_ids(self) -> np.ndarray:
        """Ids within the whole launch, not just this batch."""
        return (self.ids + self.first).astype(np.int32)

    @functools.cached_property
    def blocks(self) -> np.ndarray:
        return self.ids // self.stride

    @functools.cached_property
    def lanes(self) -> np.ndarray:
        return self.ids % WARP

    def read(self, operand: Operand, type: str) -> np.ndarray:
        """A value for each active thread, or one for all. Do not change it."""
        dtype = DTYPES[type]
        if isinstance(operand, Register):
            bits = self._register(operand)[self.rows]
            if operand.bits != BITS[type]:
                bits = bits.astype(RAW[BITS[type]])
            if operand.negated:
                return ~bits
            return bits if bits.dtype is dtype else bits.view(dtype)
        if isinstance(operand, Number):
            return _literal(operand, type)
        if isinstance(operand, Group):
            part = f"b{BITS[type] // len(operand.items)}"
            columns = [self.read_each(item, part) for item in operand.items]
            return np.stack(columns, axis=1).view(dtype)[:, 0]
        if isinstance(operand, Address):
            return self.address(operand).astype(dtype)
        special = SPECIAL_REGISTERS.get(operand.name)
        value = special(self) if special else self.memory.symbols[operand.name]
        return np.atleast_1d(value).astype(dtype)

    def read_each(self, operand: Operand, type: str) -> np.ndarray:
        values = self.read(operand, type)
        return values if len(values) == len(self.ids) else values.repeat(len(self.ids))

    def read_real(self, operand: Operand, type: str) -> np.ndarray:
        return to_real(self.read(operand, type), type)

    def address(self, operand: Operand) -> np.ndarray:
        assert isinstance(operand, Address)
        narrow = isinstance(operand.base, Register) and operand.base.bits == 32
        if narrow:
            return (self.read_each(operand.base, "s32") + operand.offset).view("u4").astype("i8")
        return self.read_each(operand.base, "s64") + operand.offset

    def write(self, operand: Operand, values: np.ndarray) -> None:
        """Narrower values are widened by their own signedness. A group takes them in parts."""
        if isinstance(operand, Register):
            if values.dtype.kind == "f":
                values = values.view(RAW[8 * values.itemsize])
            self._register(operand)[self.rows] = values
        elif isinstance(operand, Group):
            parts = values.copy()[:, None].view(RAW[8 * values.itemsize // len(operand.items)])
            for item, column in zip(operand.items, parts.T, strict=True):
                self.write(item, column)
        else:
            assert operand == SINK

    def by_warp(self, values: np.ndarray, absent: Any = 0) -> tuple[np.ndarray, np.ndarray]:
        """`values` as a row of 32 lanes for each active warp, and the row of each thread."""
        warps = self.ids // WARP
        rows = np.cumsum(np.diff(warps, prepend=warps[0]) != 0)
        table = np.full((rows[-1] + 1, WARP, *values.shape[1:]), absent, values.dtype)
        table[rows, self.lanes] = values
        return table, rows

    def _register(self, register: Register) -> np.ndarray:
        found = self.registers.get(register.name)
        if found is None:
            # All bits set is NaN, so that a sum which was never zeroed shows. The simulator's own
            # registers have a space in their names, and start at zero.
            found = _blank(self.count, register.bits, " " in register.name).copy()
            self.registers[register.name] = found
        return found


@functools.lru_cache(maxsize=64)
def _blank(count: int, bits: int, is_zero: bool) -> np.ndarray:
    zeros = np.zeros(count, RAW[bits])
    return zeros if is_zero else ~zeros


@functools.lru_cache(maxsize=4096)
def _literal(number: Number, type: str) -> np.ndarray:
    return bits_of(number, type).view(DTYPES[type])
