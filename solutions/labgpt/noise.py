"""Random numbers with no state: number `index` of a stream is a hash of the index and a key.

Any thread can compute any of them, so a dropout mask needs no memory: the backward pass makes it
again. Python, NumPy and the kernels (noise.cuh) all get the same numbers from the same key.
"""

import itertools
from collections.abc import Iterator
from typing import TypeVar

import numpy as np

Index = TypeVar("Index", int, np.ndarray)

LOW_32 = 0xFFFFFFFF


def random_bits(key: int, index: Index) -> Index:
    """32 random bits for an int, or for each element of a uint32 array."""
    bits = (index * 0x9E3779B1 + key) & LOW_32
    # Each round lets the high bits stir the low ones, then the low the high (MurmurHash3's mixer).
    bits = ((bits ^ (bits >> 16)) * 0x85EBCA6B) & LOW_32
    bits = ((bits ^ (bits >> 13)) * 0xC2B2AE35) & LOW_32
    return bits ^ (bits >> 16)


def derive_key(*numbers: int) -> int:
    """One key from several numbers, such as a seed, a step and a layer."""
    key = 0
    for number in numbers:
        key = random_bits(key, number + 1)
    return key


def derive_keys(seed: int) -> Iterator[int]:
    """derive_key(seed, 0), derive_key(seed, 1) and so on, hashed by NumPy many at a time."""
    key, numbers = derive_key(seed), np.arange(256, dtype=np.uint32)
    for first in itertools.count(1, len(numbers)):
        yield from random_bits(key, first + numbers).tolist()


def drop_below(rate: float) -> int:
    """Dropout zeroes an element whose random bits are less than this."""
    return int(rate * 2**32)


def dropout_mask(shape: tuple[int, ...], rate: float, key: int) -> np.ndarray:
    """True for each element that dropout keeps."""
    index = np.arange(np.prod(shape), dtype=np.uint32).reshape(shape)
    return random_bits(key, index) >= drop_below(rate)


def gumbel(count: int, key: int) -> np.ndarray:
    """Noise such that argmax(logits + noise) is a fair draw from softmax(logits)."""
    uniform = ((random_bits(key, np.arange(count, dtype=np.uint32)) >> 9) + 0.5) / 2**23
    return -np.log(-np.log(uniform))
