"""The record of a run. Races, counters and plots are all worked out from it afterwards."""

import math
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from gpulab.sim.faults import Site
from gpulab.sim.syntax import Instruction

# `swap` is compare-and-swap, and `poll` a load that is meant to see another thread's write.
Use: TypeAlias = Literal["read", "write", "atomic", "swap", "poll"]
# By the time of a load, which of its bytes race if they are used: a row for each thread.
SpeculativeLoads: TypeAlias = dict[int, np.ndarray]
SyncStep: TypeAlias = Literal["arrive", "complete", "wait"]

PACK = 16  # bytes: the unit in which TMA and wgmma move data


class View(NamedTuple):
    """An array that the learner has a name for."""

    name: str
    start: int = 0  # in bytes, within its region
    itemsize: int = 0  # 0 if only an access can tell
    shape: tuple[int, ...] = ()
    skipped: int = 0  # bytes between the kernel's pointer and the array, which are not simulated


@dataclass(eq=False)
class Region:
    """One allocation. Shared memory has a copy for each block, and local for each thread."""

    space: str
    size: int
    views: list[View]  # several, if arguments overlap
    data: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint8))
    written: np.ndarray | None = None  # for each byte of shared memory
    changed: bool = False
    dynamic: bool = False  # shared memory whose size the launch gives
    start: int = 0  # within a block's shared memory, for kernels that can tell

    @property
    def stride(self) -> int:
        return self.size // 32 * 32 + 32

    def byte(self, offset: int) -> str:
        return f"byte {offset:,} of {self.views[0].name}"

    def locate(self, offset: int, itemsize: int) -> tuple[str, int, str]:
        """The array, the flat index and the learner's words for the byte at `offset`."""
        inside = (v for v in self.views if 0 <= offset - v.start < v.itemsize * math.prod(v.shape))
        view = next(inside, self.views[0])
        index = (offset - view.start) // (view.itemsize or itemsize)
        if len(view.shape) > 1 and 0 <= index < math.prod(view.shape):
            shown = ", ".join(map(str, np.unravel_index(index, view.shape)))
            return view.name, index, f"{view.name}[{shown}]"
        return view.name, index, f"{view.name}[{index}]"


class Access(NamedTuple):
    """One instruction's use of one region, by many threads."""

    time: int
    op: Instruction
    region: Region
    use: Use
    itemsize: int
    width: int  # bytes for each thread: more than `itemsize` in a vector access
    threads: np.ndarray  # ids, in increasing order
    offsets: np.ndarray
    barriers: np.ndarray  # for each block of the batch, how many it has passed
    values: np.ndarray | None = None  # the bytes of a write, a row for each thread
    counted: bool = True  # false for the second record of one transfer
    used: np.ndarray | None = None  # which items of a vector matter, if not all do
    plain_load: bool = False  # the whole of an `ld`, whose values taint.py can track
    owners: np.ndarray | None = None  # in a cluster, the block whose shared memory each thread uses

    @property
    def site(self) -> Site:
        return self.op.site

    @property
    def block_only(self) -> bool:
        """An atomic that holds only against its own block, such as `atomicAdd_block`."""
        return self.op.has("cta") and self.use != "poll" and self.region.space == "global"

    @property
    def volatile_store(self) -> bool:
        """It can set a flag. In shared memory, `volatile` only hides a missing barrier."""
        return self.use == "write" and self.op.has("volatile") and self.region.space == "global"

    @property
    def signals(self) -> bool:
        """Whether it sets or reads a flag."""
        return self.use not in ("read", "write") or self.volatile_store

    @property
    def acquires(self) -> bool:
        """A thread that ignores what it read from a flag has waited for nothing."""
        return self.signals and self.op.result_use != "unused"


class Branch(NamedTuple):
    site: Site
    threads: np.ndarray
    taken: np.ndarray | None  # None if all went the same way


class WarpSync(NamedTuple):
    time: int
    threads: np.ndarray
    masks: np.ndarray  # the lanes that each of them met
    barriers: np.ndarray


class Fence(NamedTuple):
    time: int
    threads: np.ndarray
    across_blocks: bool
    barriers: np.ndarray


class Origin(NamedTuple):
    thread: int
    time: int
    site: Site


@dataclass(eq=False)
class Barrier:
    """Anything that threads wait on: an mbarrier, one use of a barrier, or a series of wgmmas."""

    block: int
    name: str = ""
    initialized: Origin | None = None  # for an mbarrier


class Sync(NamedTuple):
    """A wait comes after all the arrivals that came before the barrier last completed."""

    time: int
    step: SyncStep
    barrier: Barrier
    threads: np.ndarray
    barriers: np.ndarray
    site: Site
    through: int = 0  # on completion, the barrier's transfers that began by this time are over
    repeated: np.ndarray | None = None  # who waited for a phase that they knew to be over


class Transfer(NamedTuple):
    """The use of shared memory by one TMA copy, or by one operand of a wgmma."""

    time: int
    op: Instruction
    region: Region
    block: int
    threads: np.ndarray  # who starts it: one thread, or the first lane of each warp
    packs: np.ndarray  # within the region: a row for each of `threads`, or one for all
    barrier: Barrier  # what it reports to
    writes: bool = False


@dataclass
class Trace:
    batch_blocks: int  # blocks run in batches of this many
    accesses: list[Access] = field(default_factory=list)
    branches: list[Branch] = field(default_factory=list)
    warp_syncs: list[WarpSync] = field(default_factory=list)
    fences: list[Fence] = field(default_factory=list)
    syncs: list[Sync] = field(default_factory=list)
    transfers: list[Transfer] = field(default_factory=list)
    proxy_fences: list[Fence] = field(default_factory=list)
    batch_ends: list[int] = field(default_factory=list)  # their times
    # Times at which no access so far can race with a later one in shared memory.
    shared_epochs: list[int] = field(default_factory=list)
    executed: list[list[int]] = field(default_factory=list)  # threads, by batch and instruction
    # By the time of a load, the threads that went on to use a tainted value from it.
    used_by: dict[int, list[np.ndarray]] = field(default_factory=dict)
    printed: list[str] = field(default_factory=list)
    printed_characters: int = 0
    dropped_prints: int = 0
    synced_after_exit: bool = False  # a barrier or shuffle ran after some of its threads exited
    time: int = 0  # instructions issued so far
