import random

import pytest

from labgpt.model.autograd import (
    Value,
    backward,
    dot,
    exp,
    log,
    numerical_gradient,
    tanh,
    topological_order,
    total,
)


def everything(a, b, c):
    shared = a * b - 2 / c
    return (
        tanh(shared) * exp(-a)
        + log(c) / b
        + (1 - shared) ** 3
        + dot([a, b], [a, c])
        + total([a, a])
    )


@pytest.mark.parametrize("seed", range(5))
def test_gradients_match_finite_differences(seed):
    rng = random.Random(seed)
    point = [rng.uniform(0.5, 2) for _ in range(3)]
    inputs = [Value(x) for x in point]
    backward(everything(*inputs))
    expected = numerical_gradient(lambda xs: everything(*map(Value, xs)).data, point)
    assert [x.grad for x in inputs] == pytest.approx(expected, rel=1e-6)


def test_order_has_each_value_once_and_parents_first():
    order = topological_order(everything(Value(1.0), Value(2.0), Value(3.0)))
    assert len(set(order)) == len(order)
    assert all(parent in order[:i] for i, node in enumerate(order) for parent in node.parents)


def test_a_graph_deeper_than_the_recursion_limit():
    x = Value(1.0)
    backward(sum([x] * 5000))
    assert x.grad == 5000


def test_zero_to_the_power_zero_has_no_slope():
    x = Value(0.0)
    backward(x**0)
    assert x.grad == 0


def test_dot_refuses_unequal_lengths():
    with pytest.raises(ValueError, match="not 1 and 2"):
        dot([Value(1.0)], [Value(2.0), Value(3.0)])
