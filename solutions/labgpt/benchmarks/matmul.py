"""Both matmul ladders at 4096³: fp32 on the ordinary cores, and bf16 on the tensor cores."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import torch

import gpulab
from labgpt.benchmarks import matmul_fp32
from labgpt.benchmarks.report import Row, teraflops
from labgpt.benchmarks.torch_tools import (
    bench_in_a_row,
    bits_of,
    random_bf16,
    tensor_core_paths,
    with_torch,
)
from labgpt.kernels.cuda.tensor.matmul import matmul, matmul_wmma

Kernel: TypeAlias = Callable[[Any, Any, Any], None]  # out = a @ b, given (a, b, out)

SIZE = 4096
ROUNDS = 4
# M, N and K: GPT-2's QKV and MLP, a larger model's MLP, and a larger cube.
OTHER_SHAPES = [
    (32768, 2304, 768),
    (32768, 3072, 768),
    (32768, 768, 3072),
    (16384, 8192, 2048),
    (8192, 8192, 8192),
]


def beside_cublas(kernels: Mapping[str, Kernel], M: int, N: int, K: int) -> list[Row]:
    # With one set of matrices, a launch would find in L2 what the launch before had left.
    sets = [(random_bf16(M, K), random_bf16(K, N), random_bf16(M, N)) for _ in range(2)]
    launches: dict[str, list[Callable[[], object]]] = {
        "cuBLAS, bf16": [partial(torch.matmul, a, b, out=out) for a, b, out in sets]
    }
    for name, kernel in kernels.items():
        launches[f"bf16, {name}"] = [partial(kernel, *map(bits_of, each)) for each in sets]

    a, b, out = sets[0]
    # A larger output is sampled. An odd stride lands on every row position within a tile.
    checked = slice(None, None, (M * N // SIZE**2) | 1)
    expected = a[checked].double() @ b.double()
    timings: dict[str, gpulab.Timing] = {}
    # The card is faster after lighter work, so each round reverses the order of the last.
    for round_number in range(ROUNDS):
        for name in reversed(launches) if round_number % 2 else launches:
            if name in timings:
                runs = timings[name].runs + bench_in_a_row(launches[name], name).runs
                timings[name] = replace(timings[name], runs=runs)
            else:
                out.fill_(torch.nan)
                check = {"expected": expected, "result": lambda: out[checked]}
                timings[name] = bench_in_a_row(launches[name], name, **check)
    cublas = timings["cuBLAS, bf16"].median
    return [
        Row(t.name, t, teraflops(2 * M * N * K, t), f"{cublas / t.median:.0%} of cuBLAS")
        for t in timings.values()
    ]


def rows() -> list[Row]:
    found, card = matmul_fp32.rows(SIZE), gpulab.gpu()
    if card and card.arch != "sm_75":
        kernels: dict[str, Kernel] = {"WMMA": matmul_wmma}
        for name, hopper in reversed(tensor_core_paths().items()):
            kernels[name] = partial(matmul, hopper=hopper)
        found += beside_cublas(kernels, SIZE, SIZE, SIZE)
    return found


def rows_of_other_shapes() -> list[Row]:
    name, hopper = next(iter(tensor_core_paths().items()))
    return [
        replace(row, note=f"{M:,} × {N:,} × {K:,}, {row.note}")
        for M, N, K in OTHER_SHAPES
        for row in beside_cublas({name: partial(matmul, hopper=hopper)}, M, N, K)
    ]


BENCHMARKS = {"matmul": with_torch(rows), "matmul-shapes": with_torch(rows_of_other_shapes)}
