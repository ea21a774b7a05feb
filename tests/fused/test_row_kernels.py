import numpy as np
import pytest
import torch
import torch.nn.functional as F

from fused.bf16_cases import (
    assert_near,
    dropout_of,
    large,
    memory,
    poisoned,
    random_bf16,
    random_fp32,
)
from labgpt.kernels.cuda.fused import launchers as fused

FP32 = 0.02  # in bf16 roundings


@pytest.mark.parametrize("B, T, C", [(3, 5, 64), large(7, 333, 832)])
def test_embedding(B, T, C):
    rng = np.random.default_rng(0)
    TOKENS = rng.integers(4, size=(B, T), dtype=np.int32)
    (words, WORDS), (places, PLACES) = random_fp32(rng, 5, C), random_fp32(rng, T + 2, C)
    tokens, out, (dropout, factors) = (
        memory.upload(TOKENS),
        poisoned(B, T, C),
        dropout_of(0.5, (B, T, C)),
    )
    fused.embed(tokens, words, places, out, dropout)
    assert_near(out, (WORDS[TOKENS] + PLACES[:T]) * factors)

    d_out, D_OUT = random_bf16(rng, B, T, C)
    fused.embed_backward(tokens, d_out, words, places)
    np.add.at(WORDS, TOKENS, D_OUT)
    PLACES[:T] += D_OUT.sum(0)
    assert_near(words, WORDS, FP32)
    assert_near(places, PLACES, FP32)


@pytest.mark.parametrize("accumulate, rate", [(False, 0.0), (True, 0.25)])
@pytest.mark.parametrize("rows, C", [(37, 320), large(5001, 768), large(3, 1600)])
def test_layernorm(rows, C, accumulate, rate):
    rng = np.random.default_rng(0)
    (x, X), (d_out, D_OUT), (d_stream, D_STREAM) = (random_bf16(rng, rows, C) for _ in range(3))
    (gain, GAIN), (bias, BIAS) = random_fp32(rng, C), random_fp32(rng, C)
    inputs = [torch.tensor(values, requires_grad=True) for values in (X, GAIN, BIAS)]
    OUT = F.layer_norm(inputs[0], (C,), *inputs[1:])
    D_X, D_GAIN, D_BIAS = (g.numpy() for g in torch.autograd.grad(OUT, inputs, torch.tensor(D_OUT)))

    out, statistics = poisoned(rows, C), poisoned(rows, 2, dtype=np.float32)
    fused.layernorm(x, gain, bias, out, statistics)
    assert_near(out, OUT.detach().numpy())

    sums, SUMS = zip(*(random_fp32(rng, C) for _ in range(3)), strict=True)
    d_branch, (dropout, factors) = poisoned(rows, C), dropout_of(rate, (rows, C))
    branch = {"d_branch": d_branch, "d_branch_bias": sums[2], "dropout": dropout}
    fused.layernorm_backward(
        d_out, x, statistics, gain, d_stream, *sums[:2], accumulate=accumulate, **branch
    )
    total = D_X + accumulate * D_STREAM
    assert_near(d_stream, total)
    assert_near(d_branch if rate else d_stream, total * factors)
    added = (D_GAIN, D_BIAS, (total * factors).sum(0))
    for array, before, more in zip(sums, SUMS, added, strict=True):
        assert_near(array, before + more, FP32)
