"""What the benchmarks with a PyTorch peer share."""

import functools
import gc
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import cupy
import torch

import gpulab
from gpulab import LabError
from labgpt.benchmarks.report import Row
from labgpt.kernels.bf16 import BF16


def tensor_core_paths() -> dict[str, bool]:
    """The value of `hopper` for each way that this card can multiply bf16, the fastest first."""
    card = gpulab.gpu()
    assert card is not None
    if card.capability < (8, 0):
        raise LabError(f"This needs bf16, which the {card.name} lacks: use sm_80 or newer.")
    return ({"wgmma": True} if card.arch == "sm_90" else {}) | {"mma.sync": False}


def with_torch(benchmark: Callable[[], list[Row]]) -> Callable[[], list[Row]]:
    """Wrap a benchmark, so that it reports what it lacks and gives its memory back."""

    @functools.wraps(benchmark)
    def wrapped() -> list[Row]:
        if not torch.cuda.is_available():
            raise LabError("This PyTorch has no CUDA: run `python3 course.py setup`.")
        try:
            return benchmark()
        except (torch.OutOfMemoryError, MemoryError):
            raise LabError("The GPU has too little free memory: use a larger one.") from None
        finally:
            free_memory()

    return wrapped


def free_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()
    cupy.get_default_memory_pool().free_all_blocks()


def graphed(work: Callable[[], Any], warm_ups: int = 2) -> Callable[[], Any]:
    """`work` as a CUDA graph, so that the peer is not held up by Python."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(warm_ups):
            work()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = work()

    def replay() -> Any:
        graph.replay()
        return result

    return replay


def random_bf16(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def bits_of(tensor: torch.Tensor) -> Any:
    """The same memory as a bf16 tensor, as our kernels take it."""
    return cupy.from_dlpack(tensor.detach().view(torch.int16)).view(BF16)


def bench_in_a_row(
    launches: Sequence[Callable[[], object]], name: str, **check: Any
) -> gpulab.Timing:
    """Time one short launch as a twentieth of twenty, so that Python's share of it is hidden."""
    count = 20
    queue = list(itertools.islice(itertools.cycle(launches), count))
    timing = gpulab.bench(lambda: [launch() for launch in queue], name=name, events=True, **check)
    return replace(timing, runs=tuple(run / count for run in timing.runs))
