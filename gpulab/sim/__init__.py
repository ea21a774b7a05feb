"""Runs a kernel's PTX on the CPU, and explains its faults. docs/simulator.md is the manual."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from gpulab.arrays import CudaArray, TorchTensor
from gpulab.cuda.kernels import Dims
from gpulab.cuda.tensor_map import TensorMap
from gpulab.cuda.triton_calls import bind
from gpulab.errors import LabError
from gpulab.sim.arguments import name_arguments, place_arguments, place_variables
from gpulab.sim.async_races import find_async_races
from gpulab.sim.async_scheduler import AsyncScheduler, Deadlocked
from gpulab.sim.clocks import Clocks
from gpulab.sim.counters import Counts
from gpulab.sim.divergence import DivergenceChecker
from gpulab.sim.faults import Fault, FaultLog, KernelFault, TooLarge, Unsupported, counted
from gpulab.sim.frontend import Build, build, instrumented, with_checked_subscripts
from gpulab.sim.geometry import Geometry
from gpulab.sim.instructions.bounds_check import label_of
from gpulab.sim.limits import check_launch
from gpulab.sim.memory import Memory
from gpulab.sim.program import Program, load
from gpulab.sim.races import find_races
from gpulab.sim.scheduler import OutOfBudget, Scheduler
from gpulab.sim.simulation import Simulation
from gpulab.sim.threads import Threads
from gpulab.sim.trace import SpeculativeLoads, Trace
from gpulab.timing import refuse_to_be_timed

__all__ = ["Counts", "Fault", "KernelFault", "Simulation", "TooLarge", "Unsupported", "simulate"]

MAX_THREADS = 1 << 22
MAX_STEPS = 500_000  # instructions in a row, before a loop counts as endless
MAX_WORK = 600_000_000  # instructions, summed over all threads
_BATCH_THREADS = 1 << 14  # so that a register stays in the CPU's cache
_ENDLESS_PRINTS = 100  # how many of an endless loop's printf calls are shown

# By a module's PTX, the bytes of its `__device__` variables. As on a GPU, they outlive a launch.
_device_variables: dict[str, dict[str, bytes]] = {}


def simulate(
    kernel: Any,
    grid: Dims,
    block: Dims,
    *args: Any,
    shared_bytes: int = 0,
    most_steps: int = MAX_STEPS,
    arch: str | None = None,
    first_rows: Mapping[int, int] | None = None,
) -> Simulation:
    """`gpulab.simulate`, with a choice of the step limit and of the card to compile for.

    `first_rows={2: n}` offsets the pointer `args[2]`, so that the kernel finds that array's first
    row at row n. That tests 64-bit indexing with little memory.
    """
    refuse_to_be_timed()
    kernel, grid, block, args = bind(kernel, grid, block, args, {})
    geometry = Geometry.of(grid, block)
    if geometry.blocks * geometry.stride > MAX_THREADS:
        raise _too_large(geometry, MAX_THREADS // geometry.stride)
    check_arguments(args, shared_bytes)
    built = build(kernel, args, arch)
    program, geometry, shared_bytes = prepare(built, geometry, shared_bytes)
    batch_blocks = _BATCH_THREADS // geometry.cluster_threads * geometry.cluster_size
    if program.is_cooperative and geometry.blocks > batch_blocks:  # all must run at once
        raise _too_large(geometry, batch_blocks)
    scheduler = AsyncScheduler if program.is_asynchronous else Scheduler
    arguments = name_arguments(built, program, args)
    # A `Build` comes from a check, whose verdict must not depend on what ran before it.
    device_variables = {} if built is kernel else _device_variables.setdefault(built.ptx, {})

    def run(
        speculative: SpeculativeLoads, program: Program = program, kind: type[Scheduler] = scheduler
    ) -> tuple[Trace, FaultLog, Callable[[], None]]:
        trace = Trace(min(geometry.blocks, batch_blocks))
        memory = Memory(geometry, trace, FaultLog(), speculative)
        keep_variables = place_variables(memory, program, shared_bytes, device_variables)
        write_back = place_arguments(memory, program, arguments, first_rows or {})
        with np.errstate(all="ignore"):  # a GPU overflows and divides by zero in silence
            _run_batches(kind, program, memory, shared_bytes, most_steps)

        def commit() -> None:
            write_back()
            keep_variables()

        return trace, memory.faults, commit

    trace, faults, commit = run({})
    if all(fault.kind != "timeout" for fault in faults.all()):  # its trace would be huge
        clocks = Clocks(trace, geometry) if program.is_asynchronous else None
        is_triton = built.language == "triton"
        find_races(trace, geometry, faults, lambda loads: run(loads)[0], clocks, is_triton)
        if clocks:
            # Triton places its own fences, and 3.6 puts none between a cp.async and a wgmma.
            find_async_races(trace, geometry, clocks, faults, proxy_fences=not is_triton)
        elif trace.synced_after_exit:
            _recheck_divergence(built, faults, lambda again: run({}, again, DivergenceChecker)[1])
        _check_subscripts(built, faults, lambda again: run({}, again)[1])
    else:
        trace.dropped_prints += len(trace.printed[_ENDLESS_PRINTS:])
        del trace.printed[_ENDLESS_PRINTS:]
    if trace.dropped_prints:
        trace.printed.append(f"\n[{counted(trace.dropped_prints, 'more printf call')} not shown]\n")
    commit()
    print("".join(trace.printed), end="")
    parameters = list(dict.fromkeys(name for name, _ in arguments))
    parameters = built.parameters if built.language == "triton" else parameters
    return Simulation(program, parameters, faults.all(), geometry, trace, built)


def check_arguments(args: Sequence[Any], shared_bytes: int) -> None:
    if not isinstance(shared_bytes, int | np.integer) or shared_bytes < 0:
        raise LabError(f"shared_bytes is {shared_bytes!r}: give a whole number, 0 or more.")
    given = (arg.array if isinstance(arg, TensorMap) else arg for arg in args)
    foreign = (arg for arg in given if not isinstance(arg, np.ndarray | np.generic | int | float))
    if any(isinstance(arg, TorchTensor | CudaArray) for arg in foreign):
        raise LabError("The simulator works on NumPy arrays: copy each argument to one first.")


def prepare(built: Build, geometry: Geometry, shared_bytes: int) -> tuple[Program, Geometry, int]:
    """The program, and the launch with what the kernel adds to it, unless a GPU would refuse it."""
    program, shared_bytes = load(built), max(shared_bytes, built.shared_bytes)
    if cluster := program.directives.get("reqnctapercluster"):
        geometry = replace(geometry, cluster=(*cluster, 1, 1)[:3])
    check_launch(built, program, geometry, shared_bytes)
    return program, geometry, shared_bytes


def _recheck_divergence(built: Build, faults: FaultLog, run: Callable[[Program], FaultLog]) -> None:
    """Optimised code cannot tell a skipped barrier from an early return. A second build can."""
    with suppress(LabError):  # unoptimised, it may need what we lack: the first verdict stands
        if again := instrumented(built):
            found = run(load(again)).all()
            if all(fault.kind != "timeout" for fault in found):
                faults.revise("divergent_barrier", found)


def _check_subscripts(built: Build, faults: FaultLog, run: Callable[[Program], FaultLog]) -> None:
    """An array in registers has no addresses to check. Another build checks its subscripts."""
    with suppress(LabError):  # with its checks, it may be too large: the first verdict stands
        if checked := with_checked_subscripts(built):
            program = load(checked, only_subscripts=True)
            checks = {(op.site, label_of(op)) for op in program.layout.code if op.name == "index"}
            found = (fault for fault in run(program).all() if fault.kind == "out_of_bounds")
            faults.put_first([fault for fault in found if (*fault.sites, fault.array) in checks])


def _run_batches(
    kind: type[Scheduler], program: Program, memory: Memory, shared_bytes: int, most_steps: int
) -> None:
    geometry, trace = memory.geometry, memory.trace
    work, steps = 0, kind.STEP_FACTOR * most_steps
    for first in range(0, geometry.blocks, trace.batch_blocks):
        blocks = min(trace.batch_blocks, geometry.blocks - first)
        memory.start_batch(blocks)
        threads = Threads(memory, first, blocks, shared_bytes, program.directives)
        scheduler = kind(program, threads, memory.faults)
        # A batch that takes more than its share of the budget shows early that the rest won't fit.
        share = kind.STEP_FACTOR * MAX_WORK * (first + blocks) // geometry.blocks - work
        try:
            scheduler.run(steps, share)
        except Deadlocked:
            return
        except OutOfBudget:
            if scheduler.work > share and geometry.blocks > 1 and scheduler.one_block_ends(steps):
                raise _too_large(geometry, min(geometry.blocks // 4, trace.batch_blocks)) from None
            memory.faults.add(_timeout(scheduler))
            return
        finally:
            threads.release()
        work += scheduler.work
        trace.executed.append(scheduler.executed)
        trace.shared_epochs.append(trace.time)
        trace.batch_ends.append(trace.time)


def _timeout(scheduler: Scheduler) -> Fault:
    t = scheduler.t
    thread = int(t.launch_ids[0])
    message = (
        f"Endless loop around {t.site}: {t.geometry.name(thread)} is still in it after "
        f"{t.memory.trace.time:,} instructions. Does the loop's condition ever change? "
        "If it does end, simulate a smaller input."
    )
    return Fault("timeout", (t.site,), message, (thread % t.stride,))


def _too_large(geometry: Geometry, blocks: int) -> TooLarge:
    return TooLarge(
        f"{geometry.blocks:,} blocks of {geometry.block_size:,} threads are too many to simulate: "
        f"use an input that needs at most {counted(max(blocks, 1), 'block')}, or run it on a GPU."
    )
