"""Results that rounding could ruin: very small ones, very long sums, and positions on a boundary."""

from fractions import Fraction

import numpy as np
import pytest
from building import Model, compiled

import mkldnn_py as mk

TAIL = np.linspace(-87.3, -60, 999, dtype=np.float32)
LONG = 3_000_000


def run(op, expected, x, *constants, **attributes):
    m = Model()
    return compiled(m.proto(m.known(op, expected.astype(np.float32), m.input(x), *constants, **attributes)))(x)


@pytest.mark.parametrize("op", ["Exp", "Sigmoid", "Softplus"])
def test_exp_and_its_kin_reach_the_smallest_normal_float(op):
    expected = np.exp(TAIL.astype(np.float64))
    np.testing.assert_allclose(run(op, expected, TAIL), expected, rtol=1e-5)


def test_exp_reaches_the_largest_float():
    x = np.float32([88, 88.72, 88.73, np.inf, -np.inf, np.nan])
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(run("Exp", x, x), np.exp(x), rtol=1e-5)


@pytest.mark.parametrize("axis", [0, 1])
def test_softmax_keeps_its_smallest_shares(axis):
    x = np.stack([TAIL, np.zeros_like(TAIL)], axis)
    np.testing.assert_allclose(run("Softmax", x, x, axis=axis), np.exp(x.astype(np.float64)), rtol=1e-5)


def test_attention_keeps_a_tiny_share_of_a_huge_value():
    m = Model()
    q, k, v = (m.input(np.float32(x).reshape(1, 1, -1, 1)) for x in ([1], [0, -86], [0, 1e37]))
    m.check(m.MatMul(m.Softmax(m.MatMul(q, m.Transpose(k, perm=[0, 1, 3, 2]))), v))


@pytest.mark.parametrize("is_constant", [True, False])
def test_a_long_product(rng, is_constant):
    x, weight = rng.random((2, LONG), np.float32), rng.random((LONG, 3), np.float32)
    m = Model()
    y = m.known(
        "MatMul",
        expected := np.float32(x.astype(np.float64) @ weight),
        m.input(x),
        weight if is_constant else m.input(weight),
    )
    np.testing.assert_allclose(compiled(m.proto(y)).run(None, m.feed)[0], expected, rtol=1e-5)


def test_a_long_product_in_a_layer(rng):
    x, weight = rng.random((2, LONG), np.float32), rng.random((3, LONG), np.float32)
    np.testing.assert_allclose(mk.Linear(weight)(x), x.astype(np.float64) @ weight.T, rtol=1e-4)


@pytest.mark.parametrize(
    ("op", "shape", "constants", "attributes", "divisor"),
    [
        ("ReduceSum", (LONG,), [], {}, 1),
        ("ReduceMean", (LONG, 1), [[0]], {}, LONG),
        ("GlobalAveragePool", (1, 1, 1500, 2000), [], {}, LONG),
        ("AveragePool", (1, 1, 1500, 2000), [], {"kernel_shape": [1500, 2000]}, LONG),
        ("Conv", (1, 30_000, 10, 10), [np.ones((1, 30_000, 10, 10))], {}, 1),
        ("CumSum", (LONG,), [0], {}, 1),
    ],
)
def test_a_long_sum(op, shape, constants, attributes, divisor):
    x = np.full(shape, 0.7, np.float32)
    result = run(op, x, x, *constants, **attributes)
    np.testing.assert_allclose(result.ravel()[-1], 0.7 * LONG / divisor, rtol=5e-5)


@pytest.mark.parametrize(("old", "new"), [(14, 46), (26, 22), (6, 74), (2, 82), (49, 7), (1000, 999)])
def test_resize_finds_positions_exactly(old, new):
    x = np.arange(old, dtype=np.float32)
    result = run("Resize", x, x, "", "", [new], coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    assert result.tolist() == [int(index * Fraction(old, new)) for index in range(new)]


@pytest.mark.parametrize(("op", "constant"), [("Add", 1e-12), ("Sub", 1e-9), ("Mul", 1 + 1e-6), ("Div", 1 - 1e-6)])
def test_a_constant_near_zero_or_one_stays(op, constant):
    m = Model()
    m.check(m.node(op, m.input(np.float32([0, 1e-9])), constant), tolerance=0)


def test_a_formula_near_an_activation_is_not_taken_for_it():
    m = Model()
    x = m.input(np.linspace(-3, 3, 32, dtype=np.float32))
    _, steps = m.check(m.Mul(m.Mul(x, 0.50003), m.Add(m.Erf(m.Div(x, 1.4143)), 1.0)), tolerance=1e-6)
    assert "gelu" not in str(steps)
