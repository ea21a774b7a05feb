"""`gpulab calibrate`: measuring the profile of this machine's GPU, for `gpulab.estimate`."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from gpulab.cuda.launching import launch
from gpulab.device import Gpu, gpu, why_no_gpu
from gpulab.errors import LabError
from gpulab.exercises.kernel_gpu import median_seconds
from gpulab.sim.estimation.card import Card

SOURCE = Path(__file__).with_name("microbenchmarks.cu")
OPERATIONS = (
    *("fp32", "fp64", "fp16", "integer", "integer_multiply", "special", "to_float", "convert"),
    *("fp32_divide", "fp32_root", "fp64_divide", "int32_divide", "int64_divide", "shuffle", "mma"),
)
# Values of cudaDeviceAttr.
_ATTRIBUTES = {
    "threads_per_sm": 39,
    "blocks_per_sm": 106,
    "shared_bytes_per_sm": 81,
    "l2_bytes": 38,
}
_BLOCK, _WARP, _LINE = 256, 32, 128
_LARGE = 1 << 29  # bytes: several times any L2 cache
_SPIN_CYCLES, _PREEMPTED_CYCLES, _TRIES = 20_000_000, 200_000, 5

Measurements = dict[str, Callable[[], float]]


class Microbenchmarks:
    """Each group of a profile, as functions that measure its figures."""

    def __init__(self, card: Gpu) -> None:
        import cupy

        self.card, self.source = card, SOURCE.read_text(encoding="utf-8")
        self.sizes = {
            name: int(cupy.cuda.runtime.deviceGetAttribute(number, 0))
            for name, number in _ATTRIBUTES.items()
        }
        self.full = card.multiprocessors * self.sizes["threads_per_sm"] // _BLOCK  # one wave
        self.data = cupy.zeros(_LARGE // 4, np.int32)
        self.cached = 1 << (self.sizes["l2_bytes"] // 4).bit_length() - 1  # bytes that stay in L2

    def seconds(
        self, name: str, grid: int, block: int, *numbers: int, shared: int = 0, cold: bool = False
    ) -> float:
        import cupy

        kernel = cupy.RawKernel(self.source, name)
        args: list[Any] = [self.data, *map(np.int32, (0, *numbers))]
        run = functools.partial(launch, kernel, grid, block, *args, shared_bytes=shared)
        # Filling all of the array leaves only its end in L2.
        return median_seconds(run, lambda: self.data.fill(0) if cold else None)

    def step(self, name: str, grid: int, block: int, *numbers: int, cold: bool = False) -> float:
        """Seconds for one step. The last number is the steps: doubling it cancels the launch."""
        *rest, steps = numbers
        short, long = (
            self.seconds(name, grid, block, *rest, n, cold=cold) for n in (steps, 2 * steps)
        )
        return (long - short) / steps

    def interrupted(self) -> bool:
        import cupy

        pause = np.zeros(1, np.int32)
        launch(cupy.RawKernel(self.source, "longest_pause"), 1, 1, pause, np.int32(_SPIN_CYCLES))
        return bool(pause[0] > _PREEMPTED_CYCLES)

    @functools.cached_property
    def clock(self) -> float:
        return undisturbed(self._clock, self.interrupted)

    def _clock(self) -> float:
        for _ in range(10):  # an idle card takes a moment to raise its clock
            self.seconds("spin", self.full, _BLOCK, 1_000_000)
        return 1 / self.step("spin", 1, 1, 1_000_000)

    def _busy(self, name: str, *numbers: int) -> float:
        warps = 2 * self.sizes["threads_per_sm"] / _WARP  # on each SM
        return self.step(name, 2 * self.full, _BLOCK, *numbers) * self.clock / warps

    def _waiting(self, name: str, block: int, *numbers: int, cold: bool = False) -> float:
        self.data.fill(0)
        return self.step(name, 1, block, *numbers, cold=cold) * self.clock

    def cycles(self) -> Measurements:
        def busy(*args: Any) -> Callable[[], float]:
            return functools.partial(self._busy, *args)

        found = {
            name: busy(f"{name}_throughput", 128 if "divide" in name else 1024)
            for name in OPERATIONS
        }
        if self.card.arch == "sm_90":
            found["wgmma"] = busy("wgmma_throughput", 2048)
        return found | {
            "wavefront": lambda: self._busy("load_shared", 32, 64) / _WARP,
            "l1_line": lambda: self._busy("load_l1", 33, 128) / _WARP,
            "shared_atomic_same": busy("add_shared_int", 0, 64),
            "shared_float_atomic_same": busy("add_shared_float", 0, 8),
            "block": lambda: self._block_cycles(_WARP, 0),
        }

    def _block_cycles(self, block: int, shared: int) -> float:
        each = 200
        short, long = (
            self.seconds("empty", n * self.card.multiprocessors, block, 0, shared=shared)
            for n in (each, 2 * each)
        )
        return (long - short) / each * self.clock

    def latency(self) -> Measurements:
        def waiting(*args: Any, cold: bool = False) -> Callable[[], float]:
            return functools.partial(self._waiting, *args, cold=cold)

        return {name: waiting(f"{name}_latency", _WARP, 4096) for name in OPERATIONS} | {
            "shared": waiting("chase_shared", 1, 4096),
            "l1": waiting("chase_l1", 1, 0, 4096),
            "l2": waiting("chase_past_l1", 1, _LINE // 4, 1024),
            "dram": waiting("chase_past_l1", 1, 33 * _LINE // 4, 1024, cold=True),
            "barrier": waiting("barrier", _BLOCK, 4096),
            "fence": waiting("fence", 1, 256),
            # With all of the shared memory each, an SM's blocks run one after another.
            "block": lambda: self._block_cycles(_BLOCK, self.card.shared_bytes),
            "launch": lambda: self.seconds("empty", 1, _WARP, 0) * self.clock,
        }

    def _stream(self, name: str, size: int) -> float:
        return size / self.step(name, self.full, _BLOCK, size // 16, max(1, _LARGE // size))

    def _scatter(self, name: str, shift: int, size: int, steps: int) -> float:
        """Groups of 2 ** `shift` lanes that are served in a second."""
        places = max(size // 4 >> shift, 1)
        seconds = self.step(name, self.full, _BLOCK, shift, places, steps)
        return (self.full * _BLOCK >> shift) / seconds

    def _copy(self) -> float:
        count = _LARGE // 32
        short, long = (self.seconds("copy", n * count // _BLOCK, _BLOCK, count, 0) for n in (1, 2))
        return _LARGE / (long - short)

    def per_second(self) -> Measurements:
        def scatter(*args: Any) -> Callable[[], float]:
            return functools.partial(self._scatter, *args)

        return {
            "cycles": lambda: self.clock,
            "dram_bytes": self._copy,
            "dram_scattered_reads": scatter("scatter_read", 0, _LARGE, 16),
            "dram_scattered_writes": scatter("scatter_write", 0, _LARGE, 16),
            "l2_read_bytes": lambda: self._stream("stream_read", self.cached),
            "l2_write_bytes": lambda: self._stream("stream_write", self.cached),
            "l2_scattered_reads": scatter("scatter_read", 0, self.cached, 64),
            "l2_scattered_writes": scatter("scatter_write", 0, self.cached, 64),
            "atomic_lines": scatter("scatter_add_float", 5, self.cached, 64),
            "atomic_scattered": scatter("scatter_add_int", 0, self.cached, 32),
            "atomics_on_one_line": scatter("scatter_add_float", 5, 0, 8),
            "atomics_on_one_int": scatter("scatter_add_int", 0, 0, 1),
            "atomics_on_one_float": scatter("scatter_add_float", 0, 0, 1),
        }


def undisturbed(measure: Callable[[], float], interrupted: Callable[[], bool]) -> float:
    """A figure from a moment when the card was ours alone. Sharing it can make one 70 times off."""
    for _ in range(_TRIES):
        if not interrupted() and (figure := measure()) > 0 and not interrupted():
            return float(f"{figure:.4g}")
    raise LabError(
        "Another program is using the GPU, so its figures would be wrong, and no profile was "
        "written: stop that program, and calibrate again."
    )


def calibrate() -> Card:
    if (card := gpu()) is None:
        raise LabError(
            f"Calibrating measures a GPU, but {why_no_gpu()}: run it where there is one."
        )
    bench = Microbenchmarks(card)
    groups = {
        group.__name__: {
            name: undisturbed(measure, bench.interrupted) for name, measure in group().items()
        }
        for group in (bench.cycles, bench.latency, bench.per_second)
    }
    fields: dict[str, Any] = bench.sizes | groups
    return Card(card.name, "measured", card.arch, card.multiprocessors, **fields)
