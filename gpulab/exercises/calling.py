"""One call of an answer, and everything that it did."""

import copy
import dataclasses
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np

from gpulab.arrays import dtype_name, to_numpy
from gpulab.exercises.exercise import Arguments, Exercise
from gpulab.exercises.watching import Sighting, is_library, quoted_line, watching

_GPULAB = str(Path(__file__).parents[1]) + os.sep
MOST_LINES = 3_000_000  # of Python, in one call. A count, so a slow machine fails nobody.


class OutOfLines(BaseException):
    """Not an Exception, so that the learner's own `except` lets it through."""


@dataclass(frozen=True)
class Outcome:
    value: Any = None
    error: str = ""  # the name of the exception's class
    error_text: str = ""
    error_line: str = ""  # the learner's own: the one that raised, or that made the forbidden call
    changed_input: bool = False
    forbidden: str = ""  # the first call that it should not have made


def attempt(
    exercise: Exercise, answer: Callable[..., Any], arguments: Arguments, watch: bool = True
) -> Outcome:
    handed_over = copy.deepcopy(arguments)
    function, front = (exercise.drive, (answer,)) if exercise.drive else (answer, ())
    seen: list[Sighting] = []
    try:
        # A print left in for debugging would otherwise run for every case.
        with (
            open(os.devnull, "w", encoding="utf-8") as nowhere,  # noqa: PTH123
            redirect_stdout(nowhere),
            np.errstate(all="ignore"),
            watching(exercise, answer, seen) if watch else nullcontext(),
            _counting_lines(exercise.line_budget or MOST_LINES),
        ):
            value = function(*front, *handed_over)
    except (Exception, SystemExit, OutOfLines) as error:
        outcome = describe_error(error)
    else:
        kept = [i for i in range(len(arguments)) if i not in exercise.mutates]
        outcome = Outcome(
            result_of(exercise, value, handed_over),
            changed_input=not all(_unchanged(handed_over[i], arguments[i]) for i in kept),
        )
    if seen:  # even after an error, which would be mended in vain while that call stays
        return dataclasses.replace(outcome, forbidden=seen[0].call, error_line=seen[0].line)
    return outcome


def describe_error(error: BaseException) -> Outcome:
    frames = traceback.extract_tb(error.__traceback__)
    own = [f for f in frames if not (is_library(f.filename) or f.filename.startswith(_GPULAB))]
    own = [f for f in own if "labgpt" not in Path(f.filename).parts] or own
    line = quoted_line(own[-1].lineno, own[-1].line) if own else ""
    if isinstance(error, SyntaxError) and error.text:
        line = quoted_line(error.lineno, error.text)
    return Outcome(error=type(error).__name__, error_text=str(error)[:2000], error_line=line)


def result_of(exercise: Exercise, returned: Any, arguments: Arguments) -> Any:
    """What is judged: the value returned, and any arguments that were to change in place."""
    if not exercise.mutates:
        return returned
    changed = {f"argument {i + 1} afterwards": arguments[i] for i in exercise.mutates}
    return {"returned": returned, **changed}


@contextmanager
def _counting_lines(most: int) -> Iterator[None]:
    lines = 0

    def count(frame: FrameType, event: str, value: Any) -> Any:
        nonlocal lines
        lines += 1
        if lines > most:
            raise OutOfLines
        return count

    def enter(frame: FrameType, event: str, value: Any) -> Any:
        return None if is_library(frame.f_code.co_filename) else count

    previous = sys.gettrace()
    sys.settrace(enter)
    try:
        yield
    finally:
        sys.settrace(previous)


def _unchanged(now: Any, before: Any) -> bool:
    if isinstance(before, dict):
        return now.keys() == before.keys() and all(_unchanged(now[k], before[k]) for k in before)
    if type(now) is not type(before):
        return False
    if isinstance(before, list | tuple):
        return len(now) == len(before) and all(map(_unchanged, now, before))
    if hasattr(before, "dtype"):
        same_kind = now.shape == before.shape and dtype_name(now) == dtype_name(before)
        return same_kind and to_numpy(now).tobytes() == to_numpy(before).tobytes()
    if dataclasses.is_dataclass(before) and hasattr(before, "__dict__"):
        return all(_unchanged(vars(now).get(k), value) for k, value in vars(before).items())
    if isinstance(before, int | float | str | bytes | bytearray | set):
        return bool(now == before or before != before)
    return True  # a random generator, say, which is meant to move on
