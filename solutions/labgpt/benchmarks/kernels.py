"""Where a GPT-2 step goes, kernel by kernel, and how near each comes to its roofline.

The ceilings are measured in the same run: a large copy, and a large cuBLAS matmul.
"""

from collections import defaultdict

import numpy as np
import torch

import gpulab
from labgpt.adamw import AdamW
from labgpt.benchmarks.report import Row
from labgpt.benchmarks.torch_tools import bench_in_a_row, random_bf16, tensor_core_paths, with_torch
from labgpt.capstone.fused_scorecard import seconds_by_launch
from labgpt.kernels.cuda.tensor.matmul import warp_tile_columns
from labgpt.kernels.grid import ceil_div
from labgpt.model.config import GPT2, initial_weights, parameter_count
from labgpt.model.fused.model import FusedGPT
from labgpt.model.fused.parameters import padded_vocabulary

BATCH, STEPS, WARM_UPS = 32, 12, 4


def necessary_work(hopper: bool) -> dict[str, tuple[float, float]]:
    """The operations and the bytes of global memory that each kernel needs in a step."""
    rows, C, V, L = BATCH * GPT2.context, GPT2.width, padded_vocabulary(GPT2), GPT2.layers
    square, classifier = 2 * rows * C * C * L, 2 * rows * C * V  # operations
    causal = rows * GPT2.context * C * L  # operations of one of attention's matmuls
    tensor, logits, weights = 2 * rows * C, 2 * rows * V, 4 * parameter_count(GPT2)  # bytes
    attention_by_wgmma = {
        "attention_forward_wgmma": (2 * causal, 4 * tensor * L),
        "attention_deltas": (0, 2 * tensor * L),
        "attention_backward_wgmma": (5 * causal, 7 * tensor * L),
    }
    attention_by_mma = {
        "attention_forward": (2 * causal, 4 * tensor * L),
        "attention_backward_queries": (3 * causal, 6 * tensor * L),
        "attention_backward_keys": (4 * causal, 6 * tensor * L),
    }
    return {
        "embed": (0, 3 * tensor),
        "layernorm": (0, 2 * tensor * (2 * L + 1)),
        "matmul, plain": (11 * square, 15 * tensor * L),
        "matmul, residual": (5 * square, 9 * tensor * L),
        "matmul, gelu": (4 * square, 9 * tensor * L),
        "find_target_logits": (0, 2 * tensor),
        "matmul, exp_logits": (classifier, logits),
        "finish_losses": (0, 4 * rows * ceil_div(V, warp_tile_columns(V, hopper))),
        "divide_by_row_sums": (0, 2 * tensor),
        "matmul, scale_rows": (classifier, logits),
        "matmul, accumulate": (12 * square + classifier, 16 * tensor * L + logits),
        "layernorm_backward": (0, 4 * tensor * (2 * L + 1)),
        "matmul, gelu_backward": (4 * square, 9 * tensor * L),
        **(attention_by_wgmma if hopper else attention_by_mma),
        "embed_backward": (0, 5 * tensor),
        "sum_squares": (0, weights),
        "adamw": (0, 8.5 * weights),
    }


def rows() -> list[Row]:
    hopper = next(iter(tensor_core_paths().values()))
    operations_a_second, bytes_a_second = _ceilings()
    model = FusedGPT(GPT2, initial_weights(GPT2), hopper)
    batch = np.random.default_rng(0).integers(GPT2.vocab_size, size=(2, BATCH, GPT2.context))
    steps = [_seconds_by_kernel(model, *batch) for _ in range(STEPS)]
    found = []
    for name, (operations, moved) in necessary_work(hopper).items():
        runs = tuple(step[name] for step in steps)
        timing = gpulab.Timing(name, runs[WARM_UPS:], runs[0], gpulab.hardware(on_gpu=True))
        computing, moving = operations / operations_a_second, moved / bytes_a_second
        amount, unit = (operations, "TFLOP/s") if computing > moving else (moved, "TB/s")
        ceiling = operations_a_second if computing > moving else bytes_a_second
        share = f"{max(computing, moving) / timing.median:.0%} of {ceiling / 1e12:.3g}"
        found.append(Row(name, timing, f"{amount / timing.median / 1e12:.3g} {unit}", share))
    return found


def _ceilings() -> tuple[float, float]:
    size = 8192
    a, b, source = random_bf16(size, size), random_bf16(size, size), random_bf16(2**28)
    result, copy = torch.empty_like(a), torch.empty_like(source)
    multiplying = bench_in_a_row([lambda: torch.matmul(a, b, out=result)], "cuBLAS")
    copying = bench_in_a_row([lambda: copy.copy_(source)], "copy")
    return 2 * size**3 / multiplying.median, 2 * source.nbytes / copying.median


def _seconds_by_kernel(
    model: FusedGPT, tokens: np.ndarray, targets: np.ndarray
) -> dict[str, float]:
    def step() -> None:
        model.backward(tokens, targets)
        model.update(AdamW(1, learning_rate=1e-4))

    seconds: dict[str, float] = defaultdict(float)
    for launch, taken in seconds_by_launch(step):
        epilogue = str(launch.kernel.defines.get("EPILOGUE", "")).lower()
        seconds[f"matmul, {epilogue}" if epilogue else launch.kernel.name] += taken
    return seconds


BENCHMARKS = {"kernels": with_torch(rows)}
