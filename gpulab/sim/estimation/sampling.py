"""Running a few of a launch's blocks in the simulator, to count what each of them does."""

import sys
import time
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from gpulab.errors import LabError
from gpulab.sim.arguments import Argument, place_arguments, place_variables
from gpulab.sim.async_scheduler import AsyncScheduler, Deadlocked
from gpulab.sim.control_flow import Layout
from gpulab.sim.estimation.dependences import Dependences
from gpulab.sim.estimation.lazy_memory import LazyMemory
from gpulab.sim.estimation.loops import Loop, counted_loops
from gpulab.sim.estimation.operations import Operations, operations_of
from gpulab.sim.estimation.reuse import Stream, streams_of
from gpulab.sim.estimation.steps import StepLog
from gpulab.sim.faults import KernelFault
from gpulab.sim.geometry import Geometry
from gpulab.sim.program import Program
from gpulab.sim.scheduler import Scheduler
from gpulab.sim.syntax import Instruction
from gpulab.sim.threads import Threads
from gpulab.sim.trace import Trace

MOST_SECONDS = 8.0  # of CPU time
_THREADS, _MOST_BLOCKS = 2048, 8
# If blocks differ by more than this, and each takes fewer steps than that, more are sampled.
_UNEVEN, _SHORT, _MORE = 0.25, 4000, 8
_MOST_POLLS = 2000


class CannotEstimate(LabError):
    """The launch may be sound, but a sample of its blocks does not show how long it takes."""


@dataclass(frozen=True)
class Sample:
    """A table has a row for each step, and a column for each block."""

    layout: Layout
    uses: Dependences
    operations: list[Operations]  # of each instruction
    positions: np.ndarray  # each step's instruction
    warps: np.ndarray  # how many take the step
    weights: np.ndarray  # more than 1 where a step stands for skipped ones too
    counts: dict[str, np.ndarray]  # of wavefronts, sectors and so on
    streams: list[Stream]
    contention: dict[str, float]

    def total(self, name: str) -> float:
        """For the average block."""
        return float((self.counts.get(name, 0) * self.weights).sum(axis=0).mean())


@dataclass(frozen=True)
class _Chosen(Geometry):
    """Block `n` of the run is block `chosen[n]` of the launch."""

    chosen: tuple[int, ...] = ()

    def block_index(self, blocks: np.ndarray, axis: int) -> np.ndarray:
        return super().block_index(np.array(self.chosen)[blocks], axis)


class _Sampler(Scheduler):
    def __init__(self, program: Program, threads: Threads, log: StepLog, stop: float):
        super().__init__(program, threads, threads.memory.faults)
        self.log, self.stop = log, stop
        self.loops = counted_loops(program.layout, log.uses)
        self.watching: dict[int, list[Loop]] = {}
        for loop in self.loops.values():
            for position in loop.comparisons:
                self.watching.setdefault(position, []).append(loop)
        self.accesses_recorded = self.transfers_recorded = 0

    def _count(self, position: int, ids: np.ndarray, chosen: np.ndarray) -> None:
        self.record_memory()
        if position in self.log.uses.needed:
            self.log.add_step(position, ids)
        for loop in self.watching.get(position, ()):
            loop.note_comparison(position, self.code[position], self.t)

    def record_memory(self) -> None:
        accesses, transfers = self.trace.accesses, self.trace.transfers
        if len(accesses) > self.accesses_recorded:
            self.log.add_accesses(accesses[self.accesses_recorded :])
            if not self.program.is_asynchronous:  # only that scheduler looks back at them
                accesses.clear()
            self.accesses_recorded = len(accesses)
        if len(transfers) > self.transfers_recorded:
            self.log.add_transfers(transfers[self.transfers_recorded :])
            self.transfers_recorded = len(transfers)

    def _dispatch_control(self, position: int, op: Instruction, ids: np.ndarray) -> None:
        if (head := self.program.layout.targets.get(position, position + 1)) <= position:
            self._go_round(range(head, position + 1), ids)
        super()._dispatch_control(position, op, ids)

    def _go_round(self, body: range, ids: np.ndarray) -> None:
        where, repeats = self.code[body[-1]].site, self.log.repeats
        for end, inner in self.loops.items():
            if end != body[-1] and inner.body.start in body:
                inner.restart()
        if not repeats:  # after a skip, memory is not as the kernel would have left it
            self.raise_faults()
        loop = self.loops.get(body[-1])
        if loop and (repeat := loop.go_round(self.t, ids, len(self.log.positions))):
            repeats.append(repeat)
        if not loop and self.turns[body[-1]] > _MOST_POLLS:
            raise CannotEstimate(
                f"The loop on {where} seems to wait for other blocks, and an estimate runs only a "
                "few of them: time this kernel on a GPU."
            )
        if time.process_time() > self.stop:
            raise CannotEstimate(
                f"The loop on {where} is too long to run, and cannot be cut short: its length "
                "depends on data or on other warps, or it never ends. Estimate a smaller input."
            )

    def raise_faults(self) -> None:
        for fault in self.faults.all():
            if fault.kind in ("out_of_bounds", "misaligned", "deadlock"):
                raise KernelFault(
                    f"{self.program.name} has a fault, so no estimate.\n{fault.message}"
                )


class _AsyncSampler(_Sampler, AsyncScheduler):
    pass


def take_sample(
    program: Program, geometry: Geometry, arguments: list[Argument], shared_bytes: int
) -> Sample:
    if program.is_cooperative:
        raise CannotEstimate(
            f"{program.name} waits for its whole grid, and an estimate runs only a few blocks: "
            "time it on a GPU."
        )
    stop, uses = time.process_time() + MOST_SECONDS, Dependences(program.layout.code)
    program = _without_unneeded(program, uses)
    count = 2 if program.is_asynchronous else min(max(_THREADS // geometry.stride, 2), _MOST_BLOCKS)
    log = _run(program, uses, _choose(geometry, count), arguments, shared_bytes, stop)
    work = (np.array(log.active) * log.weights()).sum(axis=0)
    is_uneven = work.std() > _UNEVEN * work.mean() and count < geometry.blocks
    if is_uneven and len(log.positions) < _SHORT and not program.is_asynchronous:
        more = _choose(geometry, _MORE * count)
        log = _run(program, uses, more, arguments, shared_bytes, stop)
    weights, operations = log.weights(), operations_of(uses)
    for position in log.merged:
        operations[position] = {}
    counts = {name: np.zeros_like(weights) for name in log.counts}
    for name, by_step in log.counts.items():
        counts[name][list(by_step)] = list(by_step.values())
    return Sample(
        program.layout,
        uses,
        operations,
        np.array(log.positions),
        np.array(log.active),
        weights,
        counts,
        streams_of(log, weights),
        log.most_contended(weights),
    )


def _without_unneeded(program: Program, uses: Dependences) -> Program:
    semantics = [
        each if position in uses.needed else replace(each, run=lambda op, t: None, members=None)
        for position, each in enumerate(program.semantics)
    ]
    return replace(program, semantics=semantics)


def _choose(geometry: Geometry, count: int) -> _Chosen:
    """Blocks spread over the grid, each with its mirror image, so that a steady trend cancels."""
    total = geometry.blocks
    if geometry.cluster_size > 1 or total <= count:
        chosen = np.arange(geometry.cluster_size if geometry.cluster_size > 1 else total)
    else:
        edges = [n * (total // 2) // (count // 2) for n in range(count // 2 + 1)]
        half = np.random.default_rng(0).integers(edges[:-1], edges[1:])
        chosen = np.concatenate([half, total - 1 - half[::-1]])
    return _Chosen(geometry.grid, geometry.block, geometry.cluster, tuple(chosen.tolist()))


def _run(
    program: Program,
    uses: Dependences,
    geometry: _Chosen,
    arguments: list[Argument],
    shared_bytes: int,
    stop: float,
) -> StepLog:
    blocks = len(geometry.chosen)
    memory = LazyMemory(geometry, Trace(blocks))
    place_variables(memory, program, shared_bytes, {})
    place_arguments(memory, program, arguments, {})
    memory.start_batch(blocks)
    threads = Threads(memory, 0, blocks, shared_bytes, program.directives)
    log = StepLog(program, uses, blocks, geometry.stride)
    sampler = (_AsyncSampler if program.is_asynchronous else _Sampler)(program, threads, log, stop)
    with np.errstate(all="ignore"), suppress(Deadlocked):
        sampler.run(sys.maxsize, sys.maxsize)
    sampler.record_memory()
    if not log.repeats or sampler.live_count:
        sampler.raise_faults()
    threads.release()
    return log
