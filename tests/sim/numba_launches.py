"""Numba kernels, each with expected values worked out in NumPy."""

import math

import numpy as np
from numba import cuda, float32, int32

from gpulab.sim.benchmark import TILE, tiled_matmul
from sim.launches import Launch, blank, floats, ints, listed

WEIGHTS = np.array([1, 0, -3, 2], np.int32)


@cuda.jit(device=True)
def warp_sum(value):
    for distance in (16, 8, 4, 2, 1):
        value += cuda.shfl_xor_sync(0xFFFFFFFF, value, distance)
    return value


@cuda.jit
def softmax_rows(x, out):
    row, lane = x[cuda.blockIdx.x], cuda.laneid
    total = float32(0)
    for i in range(lane, len(row), 32):
        total += math.exp(row[i])
    total = warp_sum(total)
    for i in range(lane, len(row), 32):
        out[cuda.blockIdx.x, i] = math.exp(row[i]) / total


@cuda.jit(fastmath=True)
def gelu(x, scale, out):
    k, j, i = cuda.grid(3)
    if i < x.shape[0] and j < x.shape[1] and k < x.shape[2]:
        v = x[i, j, k] * scale
        out[i, j, k] = 0.5 * v * (1 + math.tanh(0.7978845608 * (v + 0.044715 * v**3)))


@cuda.jit
def count_pairs(ids, counts, best):
    for i in range(cuda.grid(1), len(ids) - 1, cuda.gridsize(1)):
        cuda.atomic.add(counts, (ids[i], ids[i + 1]), 1)
        cuda.atomic.max(best, 0, float32(ids[i]) / 2)


@cuda.jit
def scan(x):
    staged = cuda.shared.array(0, int32)
    t, distance = cuda.threadIdx.x, 1
    staged[t] = x[t]
    while distance < cuda.blockDim.x:
        cuda.syncthreads()
        before = staged[t - distance] if t >= distance else 0
        cuda.syncthreads()
        staged[t] += before
        distance *= 2
    x[t] = staged[t]


@cuda.jit
def python_integers(x, shifts, flip, out):
    weights, digits = cuda.const.array_like(WEIGHTS), cuda.local.array(4, int32)
    t = cuda.threadIdx.x
    for k in range(4):
        digits[k] = x[t] // shifts[k % 2] % (k + 3)
    out[t] = digits[t % 4] * weights[t % 4] + (x[-1 - t] if flip else 0)


@cuda.jit("int32(int32)", device=True)
def halved(value):
    return value // 2


@cuda.jit("void(float32[:], float32, int32[::1])")
def declared(x, scale, out):
    t = cuda.threadIdx.x
    out[t] = halved(x[t] * scale)


@cuda.jit
def in_float16(x, out):
    t = cuda.threadIdx.x
    out[t] = cuda.fp16.hfma(x[t], x[t], x[t]) - x[0]


@cuda.jit
def best_of_eight(x, out):
    """Lanes 4 to 7 shuffle in rubbish and compare with it, but only lane 0 is heard."""
    place = int32(cuda.threadIdx.x)
    if place >= 8:
        return
    best = x[place]
    for distance in (4, 2, 1):
        other = cuda.shfl_down_sync(0xFF, best, distance)
        other_place = cuda.shfl_down_sync(0xFF, place, distance)
        if other > best or (other == best and other_place < place):
            best, place = other, other_place
    if cuda.threadIdx.x == 0:
        out[0] = place


@listed
def numba_signatures(rng):
    # 180 × 0.7 is 126 in float32, but a little less in float64.
    x = np.arange(40, dtype=np.float32) * 10
    wanted = (x * np.float32(0.7)).astype(np.int32) // 2
    return Launch(declared, 1, 40, (x, 0.7, blank(40)), {2: wanted})


@listed
def numba_float16(rng):
    x = ints(rng, 0, 40, 40).astype(np.float16)
    return Launch(in_float16, 1, 40, (x, 0 * x), {1: x * x + x - x[0]})


@listed
def numba_argmax_in_part_of_a_warp(rng):
    x = floats(rng, 8)
    return Launch(best_of_eight, 1, 32, (x, blank(1)), {1: [x.argmax()]})


@listed
def numba_matmul(rng):
    a, b = floats(rng, 19, 37), floats(rng, 37, 21)
    return Launch(tiled_matmul, (2, 2), (TILE, TILE), (a, b, blank((19, 21), "f4")), {2: a @ b})


@listed
def numba_softmax(rng):
    x = floats(rng, 3, 71)
    wanted = np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)
    return Launch(softmax_rows, 3, 32, (x, 0 * x), {1: wanted})


@listed
def numba_gelu(rng):
    x = floats(rng, 3, 5, 9)
    wanted = x * (1 + np.tanh(0.7978845608 * (2 * x + 0.044715 * (2 * x) ** 3)))
    return Launch(gelu, (2, 2, 2), (8, 3, 2), (x, 2.0, 0 * x), {2: wanted})


@listed
def numba_atomics(rng):
    ids, wanted = ints(rng, 0, 6, 500), np.zeros((6, 6), np.int32)
    np.add.at(wanted, (ids[:-1], ids[1:]), 1)
    return Launch(count_pairs, 2, 70, (ids, 0 * wanted, np.zeros(1, "f4")), {1: wanted, 2: [2.5]})


@listed
def numba_scan(rng):
    x = ints(rng, 0, 99, 90)
    return Launch(scan, 1, 90, (x,), {0: x.cumsum()}, shared_bytes=360)


@listed
def numba_integers(rng):
    x, k = rng.integers(-999, 999, 40), np.arange(40) % 4
    wanted = x // np.array([7, -3])[k % 2] % (k + 3) * WEIGHTS[k] + x[::-1]
    return Launch(python_integers, 1, 40, (x, (7, -3), True, blank(40)), {3: wanted})
