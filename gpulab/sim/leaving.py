"""Did a thread that was gone at a barrier return before it, or skip it and run out of work?

This is asked of the build that marking.py makes, whose branches are those of the source. A thread
skips a barrier if, while others wait there, it comes to code that lies beyond it.
"""

import numpy as np

from gpulab.sim.faults import FaultLog
from gpulab.sim.program import Program
from gpulab.sim.scheduler import Scheduler
from gpulab.sim.syntax import Address, Instruction
from gpulab.sim.threads import Threads

_NONE = -1


class ExitWatcher(Scheduler):
    ALLOWANCE = 20  # unoptimised code is that much longer

    def __init__(self, program: Program, threads: Threads, faults: FaultLog) -> None:
        super().__init__(program, threads, faults)
        self.returned_at = np.full(threads.count, _NONE)  # each thread's latest `leave`

    def _steer(self, position: int, op: Instruction, ids: np.ndarray) -> None:
        if op.name == "leave":
            self.returned_at[ids] = position
            self._run_next(position + 1, ids)
        else:
            super()._steer(position, op, ids)

    def _release_barriers(self) -> None:
        for ids in self.at_barrier.values():
            self.returned_at[ids] = _NONE
        super()._release_barriers()

    def _note_passing(self, position: int, ids: np.ndarray) -> None:
        """A return from a device function is an exit too, if the thread writes nothing more.

        A shuffle does not wait for a lane that has nothing left to write, however it leaves.
        """
        op = self.code[position]
        for waited in (*self.at_barrier, *self.at_warp):
            if op.name == "ret" or position in self.program.on_the_way_to_the_end(waited):
                if self._writes(op):
                    self._went_past(waited, ids)
                elif waited in self.at_barrier:
                    self._went_past(waited, ids[~self._returned_before(waited, ids)])

    def _returned_before(self, barrier: int, ids: np.ndarray) -> np.ndarray:
        """A `return` that leads on to the barrier was only that of some earlier helper."""
        returns = self.returned_at[ids]
        leaves = np.unique(returns[returns != _NONE]).tolist()
        return np.isin(returns, [x for x in leaves if barrier not in self.program.beyond(x)])

    def _writes(self, op: Instruction) -> bool:
        """Unoptimised code also stores its own variables, which does not count."""
        if op.name not in ("st", "atom", "red"):
            return False
        address = next(x for x in op.operands if isinstance(x, Address))
        return self.t.memory.space_at(int(self.t.address(address)[0])) in ("global", "shared")
