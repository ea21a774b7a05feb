"""Putting a kernel's arguments and variables into simulated memory, and getting results out."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpulab.cuda import staging
from gpulab.cuda.parameters import check_arrays, numba_parameters
from gpulab.cuda.tensor_map import TENSOR_MAP, TensorMap
from gpulab.cuda.triton_calls import plain_value
from gpulab.errors import LabError
from gpulab.sim.frontend import Build, flattened, require_count
from gpulab.sim.memory import Memory
from gpulab.sim.program import Program
from gpulab.sim.syntax import Variable
from gpulab.sim.tensor_maps import pack_tensor_map
from gpulab.sim.threads import GRID_WORKSPACE
from gpulab.sim.trace import Region, View
from gpulab.sim.values import from_real

_RESERVED_SHARED_BYTES = 1024  # a block's own shared memory starts after these


class Argument(NamedTuple):
    """One PTX parameter: a pointer to an array, or a plain value."""

    name: str
    value: Any


def name_arguments(build: Build, program: Program, args: Sequence[Any]) -> list[Argument]:
    if build.language == "triton":
        return _triton_arguments(build, program, args)
    names = build.parameters
    if build.language != "numba" and len(names) != len(program.parameters):
        names = [parameter.name for parameter in program.parameters]
    require_count(build.name, names, args)
    named = list(map(Argument, names, args))
    if build.language == "numba":
        for place, dtype in enumerate(build.c_types):
            if dtype:  # as Numba converts a number to the type in the kernel's signature
                named[place] = Argument(names[place], np.asarray(args[place]).astype(dtype)[()])
        return [Argument(name, part) for name, arg in named for part in numba_parameters(arg)]
    if names is build.parameters:
        check_arrays(list(zip(build.c_types, names, strict=True)), args)
    return named


def _triton_arguments(build: Build, program: Program, args: Sequence[Any]) -> list[Argument]:
    """Constants are compiled in. Pointers to scratch memory, which is not used, come last."""
    if set(build.c_types[len(args) :]) != {"constexpr"}:  # those may have defaults
        require_count(build.name, build.parameters, args)
    named = [
        Argument(name, _as_triton_passes(part, type))
        for name, types, arg in zip(build.parameters, build.c_types, args, strict=False)
        if types != "constexpr"
        for type, part in zip(types.split(","), flattened(plain_value(arg, name)), strict=False)
        if type != "constexpr"
    ]
    return named + [Argument(each.name, 0) for each in program.parameters[len(named) :]]


def _as_triton_passes(value: Any, type: str) -> Any:
    if type == "bf16":
        return from_real(np.array([float(value)]), "bf16")[0]
    return np.dtype(f"float{type[2:]}").type(value) if type.startswith("fp") else value


def place_variables(
    memory: Memory, program: Program, shared_bytes: int, device_variables: dict[str, bytes]
) -> Callable[[], None]:
    """`device_variables` is what earlier launches left. Call the result to bring it up to date."""
    calls = Region("local", 0, [View("a call's arguments")])
    calls_base, dynamic_base = memory.add(calls), 0
    starts = _lay_out_shared(program.variables) if program.is_asynchronous else {}
    if program.is_cooperative:
        memory.symbols[GRID_WORKSPACE] = memory.add(Region("global", 8, [View(GRID_WORKSPACE)]))
    for variable in program.variables:
        views = [_view(program, variable, variable.size or shared_bytes)]
        start = starts.get(variable.name, 0)
        if variable.space == "param":
            address = calls_base + calls.size
            calls.size += -(-(variable.size or 0) // 16) * 16
        elif variable.size is None:  # every dynamic shared array starts at the same place
            address = dynamic_base = dynamic_base or memory.add(
                Region("shared", shared_bytes, views, dynamic=True, start=start)
            )
        else:
            initial = device_variables.get(variable.name, variable.initial)
            region = Region(variable.space, variable.size, views, start=start)
            address = memory.add(
                region, initial, variable.space == "local" and program.narrow_locals
            )
        memory.symbols[variable.name] = address

    def keep() -> None:
        for variable in (v for v in program.variables if v.space == "global"):
            if (region := memory.regions[memory.symbols[variable.name]]).changed:
                device_variables[variable.name] = region.data[: region.size].tobytes()

    return keep


def _lay_out_shared(variables: list[Variable]) -> dict[str, int]:
    """Where each shared array starts, as on a GPU. Descriptors and swizzles depend on it."""
    shared = [variable for variable in variables if variable.space == "shared"]
    dynamic = [variable for variable in shared if variable.size is None]
    starts, end = {}, _RESERVED_SHARED_BYTES
    for variable in shared:
        if variable.size:
            starts[variable.name] = end + -end % variable.alignment
            end = starts[variable.name] + variable.size
    end += -end % max([16, *(variable.alignment for variable in dynamic)])
    return starts | {variable.name: end for variable in dynamic}


def _view(program: Program, variable: Variable, size: int) -> View:
    name = program.names[variable.name]
    # The compiler breaks up an array whose indices are all constant: `a[3]` becomes `a_$_3`.
    if piece := re.search(r"_\$_(\d+)$", variable.name):
        return View(name, -int(piece[1]) * size)
    if variable.space not in ("shared", "const") or name not in program.layouts:
        return View(name)
    itemsize, *axes = program.layouts[name]
    return View(name, 0, itemsize, (size // (itemsize * math.prod(axes)), *axes))


def place_arguments(
    memory: Memory, program: Program, arguments: list[Argument], first_rows: Mapping[int, int]
) -> Callable[[], None]:
    """The kernel works on copies. Call the result to write them back."""
    if len(arguments) != len(program.parameters):
        raise LabError(f"The simulator cannot pass these kinds of argument to {program.name}.")
    # An array that is also passed as itself goes by that name.
    named = [*arguments, *((n, x.array) for n, x in arguments if isinstance(x, TensorMap))]
    allocations = staging.allocate((n, x) for n, x in named if isinstance(x, np.ndarray))
    regions: list[Region] = []
    addresses: dict[int, np.uint64] = {}
    skipped = {
        id(array): row * array[0].nbytes
        for place, (_, array) in enumerate(arguments)
        if (row := first_rows.get(place))
    }
    for allocation in allocations:
        views = [
            View(name, at, array.itemsize, array.shape, skipped.get(id(array), 0))
            for name, array, at in allocation.members
        ]
        regions.append(Region("global", allocation.size, views))
        base = memory.add(regions[-1])
        memory.fill(regions[-1], allocation)
        for member, view in zip(allocation.members, views, strict=True):
            addresses[id(member.array)] = np.uint64(base + view.start - view.skipped)
    for parameter, (name, value) in zip(program.parameters, arguments, strict=True):
        is_array = isinstance(value, np.ndarray)
        if is_array and parameter.size == TENSOR_MAP.itemsize:
            raise LabError(
                f"{name} is a struct, but it was given an array. "
                "For a tensor map, pass gpulab.TensorMap(array)."
            )
        if is_array and parameter.size != 8:
            raise LabError(f"{name} is a number in {program.name}, but it was given an array.")
        if isinstance(value, TensorMap):
            packed = pack_tensor_map(value, int(addresses[id(value.array)]), parameter, name)
        else:
            packed = _pack(addresses[id(value)] if is_array else value, parameter, name)
        memory.symbols[parameter.name] = memory.add(
            Region("param", len(packed), [View(name)]), packed
        )

    def write_back() -> None:
        results = [(each, region.data) for each, region in zip(allocations, regions, strict=True)]
        staging.write_back(results, [region.changed for region in regions])

    return write_back


def _pack(value: object, parameter: Variable, name: str) -> bytes:
    """The bytes that CuPy or Numba would pass: a Python int or float takes eight."""
    scalar, size = np.asarray(0 if value is None else value), parameter.size or 0
    if scalar.ndim or scalar.dtype.kind not in "biufcV":
        raise LabError(f"{name} is a {type(value).__name__}: pass a NumPy array or a number.")
    wants_float, is_float = parameter.type in ("f32", "f64"), scalar.dtype.kind == "f"
    if parameter.type.startswith("b"):  # a struct, or a half
        fits = scalar.itemsize == size or (not is_float and scalar.itemsize > size)
    elif wants_float or is_float:
        fits = scalar.itemsize == size and (wants_float == is_float or size == 2)
    else:
        fits = scalar.itemsize >= size  # the low bytes come first
    if not fits:
        wanted = f"{'float' if wants_float else 'int'}{8 * size}"
        raise LabError(
            f"{name} is declared as {wanted} but given as {scalar.dtype}, and a GPU would read its "
            f"bytes unconverted: pass np.{wanted}({value})."
        )
    return scalar.tobytes()[:size]
