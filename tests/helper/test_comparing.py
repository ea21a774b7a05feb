import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis.extra.numpy import array_shapes, arrays, from_dtype

from gpulab import compare

FINITE = from_dtype(np.dtype("float32"), allow_nan=False, allow_infinity=False)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(arrays(np.float32, array_shapes(min_side=1), elements=FINITE))
def test_an_array_agrees_with_itself_until_it_holds_nan(x):
    assert compare(x, x.copy())
    spoiled = x.copy()
    spoiled.flat[-1] = np.nan
    assert not compare(spoiled, x) and not compare(spoiled, spoiled)


@pytest.mark.parametrize(
    ("dtype", "fine", "wrong"),
    [(torch.float64, 1e-11, 1e-7), (torch.float32, 1e-5, 1e-3), (torch.bfloat16, 8e-3, 0.1)],
)
def test_the_tolerance_goes_by_dtype(dtype, fine, wrong):
    x = torch.linspace(1, 2, 9, dtype=torch.float64)
    assert compare((x * (1 + fine)).to(dtype), x.numpy())
    assert not compare((x * (1 + wrong)).to(dtype), x.numpy())


def test_one_huge_element_excuses_no_other():
    assert not compare(np.float32([1e9, 1, 1, 2]), np.float32([1e9, 1, 1, 1]))


def test_it_shows_where():
    wrong = np.zeros((2, 4))
    wrong[1, 3] = 5
    assert compare(wrong, 0 * wrong).difference.endswith("[1, 3]: expected 0, got 5")
    assert "Where" not in compare(wrong + 1, wrong).difference
    wrong[0, :3] = 5
    text = compare({"w": [wrong]}, {"w": [np.zeros((2, 4))]}).difference
    assert text.startswith("At ['w'][0]: 4 of 8") and "[0, 2]: expected 0, got 5" in text
    assert text.endswith("xxx·\n···x")


@pytest.mark.parametrize(
    ("actual", "expected", "agrees"),
    [
        (1, 1 - 1e-15, True),
        (0.1, np.float32(0.1), True),
        ([-np.inf], [-np.inf], True),
        (np.array([2**60 + 1]), np.array([2**60]), False),
        (np.array([np.inf]), np.array([1e308]), False),
        (np.array([1.0]), np.array([np.inf]), False),
        (np.ones((1, 3)), np.ones(3), False),
        ([1, 2], [1], False),
        ({1: 2}, {2: 2}, False),
        ("1.0", 1.0, False),
        ([[1], [1, 2]], np.ones(2), False),
        (np.empty(0), np.empty(0), True),
    ],
)
def test_edges(actual, expected, agrees):
    assert bool(compare(actual, expected)) is agrees


def test_an_absolute_allowance_holds_alone_but_never_for_integers():
    assert compare(np.ones(2), np.full(2, 1.001), tolerance=0, absolute=0.01)
    assert not compare(np.ones(2), np.full(2, 1.02), tolerance=0, absolute=0.01)
    assert not compare(np.array([1]), np.array([2]), absolute=1)
