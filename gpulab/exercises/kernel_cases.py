"""The launches that a kernel is tried on, and what is wrong with the arrays that it leaves."""

import copy
import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpulab.comparing import compare
from gpulab.cuda.kernels import Dims
from gpulab.cuda.memory import Shape

Arrays = Mapping[str, Any]

# As a float32 this is NaN, and so is each half as fp16 or bf16. As an integer it is no likely one.
_POISON = {1: 0xA5, 2: 0x7FA5, 4: 0x7FC57FA5, 8: 0x7FFD7FA57FC57FA5}


class Launch:
    """A grid, a block and the kernel's arguments: by name, and in the kernel's order."""

    macros: Mapping[str, int | str] = {}
    first_rows: Mapping[str, int] = {}

    def __init__(self, grid: Dims, block: Dims, /, shared_bytes: int = 0, **arguments: Any) -> None:
        self.grid, self.block, self.shared_bytes = grid, block, shared_bytes
        self.arguments = arguments

    def compiled_with(self, **macros: int | str) -> "Launch":
        """The same launch, of the kernel compiled with `-DNAME=value` for each of these."""
        launch = copy.copy(self)
        values = {name: int(x) if isinstance(x, bool) else x for name, x in macros.items()}
        launch.macros = {**self.macros, **values}
        return launch

    def starting_at(self, **first_rows: int) -> "Launch":
        """The same launch, but the kernel finds each of these arrays from the given row on."""
        launch = copy.copy(self)
        launch.first_rows = first_rows
        return launch

    @property
    def macros_text(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.macros.items())

    def for_oracle(self) -> dict[str, Any]:
        """Fresh arguments, and the macros beside them."""
        return {**self.copies(), **self.macros}

    def copies(self) -> dict[str, Any]:
        """Fresh arguments for one run."""
        return {
            name: value.copy() if isinstance(value, np.ndarray) else value
            for name, value in self.arguments.items()
        }

    def __str__(self) -> str:
        shown = (
            f"{name}: {value.dtype}{list(value.shape)}"
            + (f" from row {self.first_rows[name]} on" if name in self.first_rows else "")
            if isinstance(value, np.ndarray)
            else f"{name}={value}"
            for name, value in self.arguments.items()
            if not callable(value)
        )
        macros = f"; compiled with {self.macros_text}" * bool(self.macros)
        return f"grid {self.grid}, block {self.block}; {', '.join(shown)}{macros}"


def unwritten(shape: Shape, dtype: DTypeLike = np.float32) -> np.ndarray:
    """An output filled with poison, so that an element which the kernel misses cannot pass."""
    size = np.dtype(dtype).itemsize
    return np.full(shape, _POISON[size], f"u{size}").view(dtype)


def changed_input(launch: Launch, after: Arrays, writable: Collection[str]) -> str:
    for name, before in launch.arguments.items():
        is_input = isinstance(before, np.ndarray) and name not in writable
        if is_input and before.tobytes() != after[name].tobytes():
            return f"It changed its input `{name}`. Write only to {_listed(writable)}."
    return ""


def wrong_output(
    inputs: Arrays,
    raw: Arrays,
    actual: Arrays,
    expected: Arrays,
    tolerance: float | None,
    absolute: float,
) -> str:
    """`actual` is `raw` made fit to compare. Where `expected` is masked, any value will do."""
    for name, wanted in expected.items():
        got, ignored = np.asarray(actual[name]), np.ma.getmaskarray(wanted)
        wanted = np.ma.getdata(wanted)
        if ignored.any():
            got, wanted = (np.where(ignored, np.zeros((), x.dtype), x) for x in (got, wanted))
        if np.array_equal(got, wanted) or (verdict := compare(got, wanted, tolerance, absolute)):
            continue
        as_left = name in raw and np.shape(raw[name]) == got.shape
        missed = _poisoned(raw[name]) & ~ignored if as_left else False
        if count := np.count_nonzero(missed):
            how = "were never written, or were read before they were"
            how = "was never written, or was read before it was" if count == 1 else how
            return (
                f"`{name}` is wrong: {count:,} of its {got.size:,} elements {how}.\n"
                f"{verdict.difference}"
            )
        if as_left and raw[name].dtype == got.dtype:  # else the inputs may need unpacking too
            return f"`{name}` is wrong. {_with_inputs(verdict.difference, inputs, got)}"
        return f"`{name}` is wrong. {verdict.difference}"
    return ""


def _with_inputs(difference: str, inputs: Arrays, output: np.ndarray) -> str:
    """Add to each wrong element of a vector what the inputs of its length hold at that place.

    An element of a matrix, as of a product or of attention, seldom comes from its own place.
    """
    alike = {
        name: array
        for name, array in inputs.items()
        if isinstance(array, np.ndarray) and array.shape == output.shape == (output.size,)
    }

    def held(value: np.generic) -> str:
        # A float that becomes an unsigned integer is being taken apart.
        if value.dtype.kind == "f" and output.dtype.kind == "u":
            return f"{value!s} (bits 0x{value.view(f'u{value.itemsize}'):0{2 * value.itemsize}X})"
        return str(value)

    def extended(example: re.Match[str]) -> str:
        index = tuple(map(int, example[1].split(",")))
        there = (f"{name}[{example[1]}] is {held(array[index])}" for name, array in alike.items())
        return f"{example[0]}, where {' and '.join(there)}"

    return re.sub(r"(?m)^\[([\d, ]+)\]: expected .*", extended, difference) if alike else difference


def where_written(values: Any) -> np.ndarray:
    """`values`, masked where they are still poison."""
    values = np.asarray(values)
    missed = _poisoned(values)
    return np.ma.array(values, mask=missed) if missed.any() else values


def bytes_moved(launch: Launch, after: Arrays) -> int:
    """Each array once, and once more for the elements that were updated in place."""
    moved = 0
    for name, before in launch.arguments.items():
        if isinstance(before, np.ndarray):
            updated = (before != after[name]) & ~_poisoned(before)
            moved += before.nbytes + int(np.count_nonzero(updated)) * before.itemsize
    return moved


def _poisoned(array: np.ndarray) -> np.ndarray:
    return np.asarray(np.asarray(array).view(f"u{array.itemsize}") == _POISON[array.itemsize])


def _listed(names: Collection[str]) -> str:
    return " and ".join(f"`{name}`" for name in names)
