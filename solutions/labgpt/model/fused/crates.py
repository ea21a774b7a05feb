"""The weights as the decoding kernel wants them: for each block, in the order of their use."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from labgpt.kernels.bf16 import to_bf16
from labgpt.kernels.grid import ceil_div
from labgpt.model.config import Config, Weights

CRATE_ROWS, PATCH_COLUMNS = 8, 32  # as in persistent/conveyor.cuh
_NORM_BEFORE = {"attn.c_attn": "ln_1", "attn.c_proj": "", "mlp.c_fc": "ln_2", "mlp.c_proj": ""}


class Linear(NamedTuple):
    matrix: np.ndarray  # a row for each output, which is the other way round from training
    biases: np.ndarray


class Packed(NamedTuple):
    crates: np.ndarray
    first_crates: np.ndarray  # of each block, and then their total
    layer_biases: np.ndarray
    classifier_biases: np.ndarray


def pack(config: Config, weights: Weights, blocks: int) -> Packed:
    shares, biases = [], []
    for linear in _linears_in_order(config, weights):
        shares.append(_crates_by_block(linear.matrix, config.width, blocks))
        biases.append(linear.biases.astype(np.float32))
    crates = [np.concatenate(of_block) for of_block in zip(*shares, strict=True)]
    first_crates = np.cumsum([0, *map(len, crates)], dtype=np.int32)
    return Packed(np.concatenate(crates), first_crates, np.concatenate(biases[:-1]), biases[-1])


def with_norm_folded_in(linear: Linear, gain: np.ndarray, shift: np.ndarray) -> Linear:
    """A LayerNorm is linear but for one division. Its gain scales the columns, its shift adds to
    the biases, and to centre each row is the same as to centre the input."""
    scaled = linear.matrix * gain
    centred = scaled - scaled.mean(axis=1, keepdims=True)
    return Linear(centred, linear.biases + linear.matrix @ shift)


def _linears_in_order(config: Config, weights: Weights) -> Iterator[Linear]:
    def pair(name: str) -> tuple[np.ndarray, np.ndarray]:
        return weights[f"{name}.weight"], weights[f"{name}.bias"]

    for i in range(config.layers):
        for name, norm in _NORM_BEFORE.items():
            matrix, biases = pair(f"h.{i}.{name}")
            linear = Linear(matrix.T, biases)
            yield with_norm_folded_in(linear, *pair(f"h.{i}.{norm}")) if norm else linear
    classifier = Linear(weights["wte.weight"], np.zeros(config.vocab_size, np.float32))
    yield with_norm_folded_in(classifier, *pair("ln_f"))


def _crates_by_block(matrix: np.ndarray, width: int, blocks: int) -> list[np.ndarray]:
    """Each block's rows, as persistent/matvec.cuh shares them out."""
    rows = np.pad(to_bf16(matrix), ((0, -len(matrix) % CRATE_ROWS), (0, 0)))
    packs = rows.reshape(-1, 2, 2, 2).swapaxes(1, 2)  # mma takes a pack's pairs as 0, 2, 1, 3
    bands = packs.reshape(len(rows) // CRATE_ROWS, CRATE_ROWS, -1, PATCH_COLUMNS).swapaxes(1, 2)
    each = ceil_div(len(bands), blocks)
    shares = (bands[block * each : (block + 1) * each] for block in range(blocks))
    return [share.reshape(-1, CRATE_ROWS * width) for share in shares]
