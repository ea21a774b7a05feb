"""An exercise whose answer is a kernel. docs/kernel-exercises.md shows how to write one."""

import functools
import io
import itertools
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpulab.cuda.compiling import capability_of, forced_arch
from gpulab.cuda.kernels import PtxKernel
from gpulab.cuda.loading import with_macros
from gpulab.device import gpu
from gpulab.display import show_after_the_cell
from gpulab.errors import LabError
from gpulab.exercises import kernel_gpu
from gpulab.exercises.exercise import Exercise
from gpulab.exercises.kernel_budgets import Budget, Instructions
from gpulab.exercises.kernel_cases import Arrays, Launch, changed_input, where_written, wrong_output
from gpulab.exercises.kernel_edits import edited
from gpulab.exercises.kernel_evidence import Evidence, build_for, collect, without_repeats
from gpulab.exercises.kernel_stubs import REMINDERS
from gpulab.exercises.specification import Status

if TYPE_CHECKING:
    from gpulab.sim import Simulation

Random = np.random.Generator

_MOST_LINES, _MOST_CHARACTERS = 32, 1500  # of what a kernel printed, in a report


class Finding(NamedTuple):
    status: Status
    message: str
    exhibit: Callable[[], Any] | None = None  # makes a picture of what is wrong


@dataclass(frozen=True, kw_only=True)
class KernelExercise(Exercise):
    """The answer is a Numba or Triton kernel, a `cupy.RawKernel` or a `PtxKernel`."""

    cases: Callable[[Random], Iterable[Any]]  # launches: ragged, and smallest first
    # From a launch's arguments and macros, by name, to what each output must hold, by name.
    oracle: Callable[..., Arrays]
    reference: Callable[[], Any]  # makes or imports a right answer
    # Each wrong answer is an edit of the reference, (old, new, ...), or a function that makes one.
    mistakes: Mapping[str, Any] = field(default_factory=dict)
    scratch: tuple[str, ...] = ()  # arrays that it may change, and that are not compared
    # From all the arguments afterwards to what is compared: to sort, say, or to unpack bf16.
    outputs: Callable[..., Arrays] = dict
    budgets: tuple[Budget, ...] = ()
    budget_case: Callable[[Random], Launch] | None = None  # the launch on which they are counted
    most_steps: int = 100_000  # instructions in a row, before a loop counts as endless
    in_ptx: bool = False  # the whole kernel must be written in PTX
    arch: str = "sm_75"  # the oldest card that can run it
    full_size: Callable[[Random], Launch] | None = None  # to be timed, if there is a GPU
    library: Callable[..., Any] | None = None  # the same work in PyTorch, on tensors by name
    flops: Callable[..., float] | None = None  # of a launch, if arithmetic may be its limit

    def __post_init__(self) -> None:
        if self.budgets and not (self.budget_case or self.needs_gpu):
            raise ValueError(f"{self.name} has budgets, so it needs a budget_case.")

    def verdict(self, answer: Any, seed: int) -> tuple[Status, str]:
        evidence = without_repeats(self.collect(answer, seed))
        status, message, exhibit = self.examine(evidence, seed, answer)
        if exhibit and (ipython := sys.modules.get("IPython")) and ipython.get_ipython():
            show_after_the_cell(exhibit())
        if status == "passed" and self.full_size and self._card_can_run():
            wrong, report = self._at_full_size(answer, self.full_size, seed)
            return ("failed", wrong) if wrong else (status, f"{message}\n{report}")
        return status, message

    def collect(self, answer: Any, seed: int) -> Evidence:
        """Compile `answer` to plain data. Nothing after this runs any of the learner's Python."""
        forced = forced_arch()
        too_old = forced and capability_of(forced) < capability_of(self.arch)
        arch = self.arch if too_old else None
        return collect(answer, self.name, self._launches(seed), arch)

    def judge(self, evidence: Evidence, seed: int) -> tuple[Status, str]:
        return self.examine(evidence, seed)[:2]

    def examine(self, evidence: Evidence, seed: int, kernel: Any = None) -> Finding:
        """`kernel` is the answer itself, in case only a GPU can run it."""
        from gpulab.sim import Unsupported

        try:
            try:
                finding = self._simulated(evidence, seed)
            except Unsupported as refusal:
                finding = self._unsimulated(evidence, seed, kernel, refusal.what)
        except LabError as error:
            finding = Finding("failed", str(error))
        if evidence["stub"] and finding.status != "passed":
            advice = (
                f"Not attempted yet. Write your code, and delete the line `{evidence['mark']}`."
            )
            return Finding("not_attempted", advice)
        if finding.status == "failed" and (reminder := REMINDERS.get(evidence["mark"])):
            return finding._replace(message=f"{finding.message}\n{reminder}")
        return finding

    def wrong_answers(self) -> dict[str, Any]:
        return self._wrong_answers

    @functools.cached_property
    def _wrong_answers(self) -> dict[str, Any]:
        return {
            advice: mistake() if callable(mistake) else edited(self.reference(), *mistake)
            for advice, mistake in self.mistakes.items()
        }

    def _launches(self, seed: int) -> list[Launch]:
        rng = np.random.default_rng(seed)
        return [*self.cases(rng), *([self.budget_case(rng)] if self.budget_case else [])]

    def _simulated(self, evidence: Evidence, seed: int) -> Finding:
        launches = self._launches(seed)
        for number, launch in enumerate(launches):
            built = build_for(evidence, launch)
            if built.language not in (languages := self._languages()):
                wanted = " or ".join(languages.values())
                return Finding("failed", f"This exercise asks for a kernel in {wanted}.")
            simulation, after = self._run(built, launch)
            wrong = self._wrong(launch, after)
            if simulation.faults:
                return _faulty(simulation, launch, right_anyway=not wrong)
            if wrong:
                cause = "" if evidence["stub"] else self._likely_mistake(seed, number, after)
                return Finding("failed", f"{wrong}\nLaunch: {launch}{cause}{_printed(simulation)}")
        readings = [(budget, budget.read(simulation, launch)) for budget in self.budgets]
        for budget, reading in readings:
            if not reading.met:
                lines = ["The values are right, but this exercise asks for more.", reading.text]
                lines += [budget.advice, f"Launch: {launch}{_printed(simulation)}"]
                return Finding("failed", "\n".join(filter(None, lines)), reading.exhibit)
        tried = "1 launch" if len(launches) == 1 else f"{len(launches)} launches"
        headline = f"Passed in the simulator: {tried}, no faults.{self.caveat}"
        return Finding("passed", "\n".join([headline, *(r.text for _, r in readings)]))

    def _languages(self) -> dict[str, str]:
        if self.name.startswith("numba."):
            return {"numba": "Numba"}
        if self.name.startswith("triton."):
            return {"triton": "Triton"}
        return {"ptx": "PTX"} if self.in_ptx else {"cuda": "CUDA C++", "ptx": "PTX"}

    def _run(self, kernel: Any, launch: Launch) -> tuple["Simulation", Arrays]:
        from gpulab import sim

        after = launch.copies()
        with redirect_stdout(io.StringIO()):  # a print left in would run for every case
            simulation = sim.simulate(
                with_macros(kernel, launch.macros),
                launch.grid,
                launch.block,
                *(value(**after) if callable(value) else value for value in after.values()),
                shared_bytes=launch.shared_bytes,
                most_steps=self.most_steps,
                first_rows={list(after).index(n): row for n, row in launch.first_rows.items()},
            )
        return simulation, after

    def _wrong(self, launch: Launch, after: Arrays, expected: Arrays | None = None) -> str:
        expected = self.oracle(**launch.for_oracle()) if expected is None else expected
        writable = [*expected, *self.scratch]
        inputs = {name: value for name, value in launch.arguments.items() if name not in writable}
        actual = self.outputs(**after, **launch.macros)
        return changed_input(launch, after, writable) or wrong_output(
            inputs, after, actual, expected, self.tolerance, self.absolute
        )

    def _likely_mistake(self, seed: int, number: int, after: Arrays) -> str:
        """Name a known mistake if it alone leaves the very same arrays."""
        alike = [
            advice
            for advice, theirs in self._left_by_mistakes(seed, number).items()
            if all(_same(after[n], theirs[n]) for n in after)
        ]
        return f"\nLikely cause: {alike[0]}" if len(alike) == 1 else ""

    @functools.cached_property
    def _left_by_mistakes(self) -> Callable[[int, int], dict[str, Arrays]]:
        """For a seed and the number of a launch, the arrays of each mistake that has no fault."""

        @functools.lru_cache(maxsize=4)
        def run(seed: int, number: int) -> dict[str, Arrays]:
            launch, left = self._launches(seed)[number], {}
            for advice, mistake in self.wrong_answers().items():
                with suppress(LabError):
                    simulation, after = self._run(mistake, launch)
                    if not simulation.faults:
                        left[advice] = after
            return left

        return run

    def _unsimulated(self, evidence: Evidence, seed: int, kernel: Any, refused: str) -> Finding:
        # Only the simulator can offset a pointer by `first_rows`.
        launches = [launch for launch in self._launches(seed) if not launch.first_rows]
        built = build_for(evidence, launches[0])
        cannot = f"It compiles, but the simulator cannot run {refused}"
        if built.language == "triton":
            return Finding("needs_gpu", f"{cannot}. Do without it, so that it can be checked.")
        for budget in self.budgets:
            if not (self.needs_gpu and isinstance(budget, Instructions)):
                return Finding("needs_gpu", f"{cannot}. Do without it, so that it can be counted.")
            if not (reading := budget.read_code(built.ptx)).met:
                return Finding("failed", f"{reading.text} {budget.advice}".strip())
        if (
            (kernel is None and built.language == "numba")
            or evidence["stub"]
            or not self._card_can_run()
        ):
            return Finding("needs_gpu", f"{cannot}, so the check needs a GPU ({self.arch}).")
        for _, group in itertools.groupby(launches, lambda launch: launch.macros):
            alike = list(group)
            built = build_for(evidence, alike[0])
            results = kernel_gpu.run_apart(kernel or PtxKernel(built.ptx, built.entry), alike)
            for launch, after in zip(alike, results, strict=True):
                if wrong := self._wrong(launch, after):
                    return Finding("failed", f"{wrong}\nLaunch: {launch}")
        return Finding("passed", f"Passed on the GPU.\n{cannot}, so nothing looked for races.")

    def _card_can_run(self) -> bool:
        if (card := gpu()) is None:
            return False
        own, needed = capability_of(forced_arch() or card.arch), capability_of(self.arch)
        return own == needed if self.arch.endswith("a") else own >= needed

    def _at_full_size(
        self, answer: Any, full_size: Callable[[Random], Launch], seed: int
    ) -> tuple[str, str]:
        """What is wrong, or else a report of its speed."""
        names = self.oracle(**self._launches(seed)[0].for_oracle())
        launch = full_size(np.random.default_rng(seed))
        # The oracle might take minutes at this size, so the reference answers for it.
        theirs, reference_time = kernel_gpu.timed(self.reference(), launch)
        after, time = kernel_gpu.timed(answer, launch)
        outputs = self.outputs(**theirs, **launch.macros)
        expected = {n: where_written(x) for n, x in outputs.items() if n in names}
        if wrong := self._wrong(launch, after, expected):
            return f"At full size, on the GPU: {wrong}\nLaunch: {launch}", ""
        flops = self.flops(**launch.arguments, **launch.macros) if self.flops else 0
        return "", kernel_gpu.report(launch, after, time, reference_time, self.library, flops)


def _faulty(simulation: "Simulation", launch: Launch, right_anyway: bool) -> Finding:
    lines, fault, exhibit = [simulation.explain(most=3)], simulation.faults[0], None
    if right_anyway:
        lines.append("The output happened to be right this time; on a GPU it will not always be.")
    if fault.kind == "race" and fault.array in simulation.arrays("shared"):
        exhibit = functools.partial(simulation.plot_accesses, fault.array)
    lines.append(f"Launch: {launch}{_printed(simulation)}")
    return Finding("failed", "\n".join(lines), exhibit)


def _printed(simulation: "Simulation") -> str:
    """The start of what the kernel printed. Every thread may print, so it can be very long."""
    if not (output := simulation.output.rstrip()):
        return ""
    shown = "\n".join(output[:_MOST_CHARACTERS].split("\n")[:_MOST_LINES])
    rest = "\n(and more: let fewer threads print)" * (shown != output)
    return f"\nOn this launch it printed:\n{shown}{rest}"


def _same(one: Any, other: Any) -> bool:
    if not isinstance(one, np.ndarray):
        return True
    if one.dtype.kind != "f":  # ids and bf16 bits that differ by one are different answers
        return bool(np.array_equal(one, other))
    unwritten = [np.ma.getmaskarray(where_written(x)) for x in (one, other)]
    if not np.array_equal(unwritten[0], unwritten[1]):
        return False  # a NaN that was worked out is not one that was never overwritten
    size = min(1.0, float(np.abs(one[np.isfinite(one)]).max(initial=0)))
    return bool(np.allclose(one, other, rtol=1e-3, atol=1e-6 * size, equal_nan=True))
