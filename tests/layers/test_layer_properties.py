"""Random layers against torch in float64, and int8 against integer arithmetic."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, note
from reference import assert_close, f64, random_case, random_weight
from support import BF16, assert_same_bits, normal, restride, seeds

import mkldnn_py as mk

pytestmark = [pytest.mark.isa, pytest.mark.filterwarnings("ignore::mkldnn_py.RepackWarning")]

# Continuous steps only: a jump would turn a rounding error into a large one.
ELTWISE = [
    (("relu",), F.relu),
    (("relu", 0.2, None, -2), lambda y: -2 * F.leaky_relu(y, 0.2)),
    (("sigmoid",), torch.sigmoid),
    (("gelu",), F.gelu),
    (("gelu_tanh",), lambda y: F.gelu(y, approximate="tanh")),
    (("mish",), F.mish),
    (("linear", 0.5, 1), lambda y: 0.5 * y + 1),
    (("silu",), F.silu),
    (("tanh",), torch.tanh),
    (("abs",), torch.abs),
    (("hardswish",), F.hardswish),
    (("hardsigmoid",), F.hardsigmoid),
    (("softplus",), F.softplus),
    (("elu",), F.elu),
    (("clamp", -1, 0.5), lambda y: y.clamp(-1, 0.5)),
]
BINARY = {"add": torch.add, "sub": torch.sub, "mul": torch.mul, "div": torch.div, "min": torch.min, "max": torch.max}


def random_chain(rng, case, y):
    attr = mk.Attr()
    for _ in range(rng.integers(1, 5)):
        choice, vector = rng.integers(8), normal(rng, case.outputs)
        if choice < 3:
            arguments, function = ELTWISE[rng.integers(len(ELTWISE))]
            attr, y = attr.eltwise(*arguments), function(y)
        elif choice < 6:
            some = tuple(size if rng.random() < 0.5 else 1 for size in y.shape)
            shape = [(), y.shape, y.shape, case.per_channel(vector).shape, some][rng.integers(5)]
            operand = np.asarray(rng.uniform(0.5, 2, shape) * rng.choice([-1, 1], shape), np.float32)
            name, scale = str(rng.choice(list(BINARY))), rng.choice([1, 0.75])
            attr, y = attr.binary(name, restride(rng, operand), scale), BINARY[name](y, f64(operand) * scale)
        elif choice == 6:
            operand = rng.integers(0, 9, y.shape, np.uint8)
            attr, y = (
                attr.sum(operand, 0.25, 4).bias(vector),
                y + (f64(operand) - 4) / 4 + case.per_channel(f64(vector)),
            )
        else:
            attr, y = attr.prelu(restride(rng, vector)), torch.where(y > 0, y, y * case.per_channel(f64(vector)))
    return attr, y


def make(rng, case, weight, bias):
    mk.set_num_threads(int(rng.integers(1, 4)))
    mode = rng.integers(3)
    note(f"{case}, mode {mode}, {mk.get_num_threads()} threads")
    return case.layer(weight if mode == 0 else case.pack(weight, tuned=mode == 1), bias)


@given(seeds)
def test_geometry(rng):
    case = random_case(rng)
    x, weight, bias = normal(rng, *case.input), random_weight(rng, case), normal(rng, case.outputs)
    layer = make(rng, case, restride(rng, weight), restride(rng, bias))
    note(layer.explain(x.shape))
    assert_close(layer(restride(rng, x)), case.expected(x, weight, bias), 1e-5)
    assert_same_bits(layer.weight.to_dense(), weight)
    assert layer.weight.role.input_size is None or layer.explain(x.shape).repack is None


@given(seeds)
def test_chains(rng):
    case = random_case(rng)
    x, weight = normal(rng, *case.input), random_weight(rng, case)
    bias = normal(rng, case.outputs) if rng.random() < 0.5 else None
    layer = make(rng, case, weight, bias)
    attr, expected = random_chain(rng, case, case.expected(x, weight, bias))
    note(f"{attr} {layer.explain(x.shape, attr)}")
    assert_close(layer(x, attr), expected)


@given(seeds)
def test_a_residual_in_place(rng):
    case = random_case(rng)
    x, weight, bias = normal(rng, *case.input), random_weight(rng, case), normal(rng, case.outputs)
    layer = make(rng, case, weight, bias)
    residual = layer(-2 * x)
    expected = (case.expected(x, weight, bias) + f64(residual)).relu()
    assert layer(x, mk.Attr().sum(residual).eltwise("relu"), out=residual) is residual
    assert_close(residual, expected)


@given(seeds)
def test_narrow_floats(rng):
    case = random_case(rng)
    narrow = [BF16, np.dtype(np.float16)][rng.integers(2)]
    x = normal(rng, *case.input).astype([narrow, np.float32][rng.integers(2)])
    weight, bias = random_weight(rng, case).astype(narrow), normal(rng, case.outputs).astype(narrow)
    attr, expected = random_chain(rng, case, case.expected(x, weight, bias))
    layer = make(rng, case, weight, bias)
    note(f"{x.dtype} {narrow} {attr} {layer.explain(x.shape, attr, x.dtype)}")
    y = layer(x, attr)
    assert y.dtype == x.dtype
    assert_close(y, expected, 1e-4 if x.dtype == np.float32 else 2**-7)


def random_integers(rng, shape, dtype):
    """Full-range values, 7-bit ones, or the extremes alone."""
    low, high, mode = np.iinfo(dtype).min, np.iinfo(dtype).max, rng.integers(3)
    if mode == 2:
        return rng.choice([low, high], shape).astype(dtype)
    return rng.integers(low >> mode, high >> mode, shape, dtype, endpoint=True)


@given(seeds)
def test_integer_sums_are_exact(rng):
    case = random_case(rng, ("conv", "conv", "linear"))
    x = random_integers(rng, case.input, [np.uint8, np.int8][rng.integers(2)])
    weight, bias = random_integers(rng, case.weight, np.int8), rng.integers(-(2**28), 2**28, case.outputs, np.int32)
    layer = make(rng, case, weight, bias)
    note(f"{x.dtype} {layer.explain(x.shape, None, x.dtype)}")
    expected = case.expected(x, weight, bias).numpy().astype(np.int32)  # float64 holds these integers exactly
    np.testing.assert_array_equal(layer(restride(rng, x)), expected, strict=True)


@given(seeds)
def test_quantized_layers(rng):
    case = random_case(rng)
    axis = [None, 0][rng.integers(2)]
    weight = mk.quantize(random_weight(rng, case), axis=axis, reduce_range=rng.random() < 0.5)
    x = mk.quantize(normal(rng, *case.input), 0.02, int(rng.integers(0, 127)), ["u8", "s8"][rng.integers(2)])
    bias = normal(rng, case.outputs)
    attr, expected = random_chain(rng, case, case.expected(mk.dequantize(x), mk.dequantize(weight), bias))
    layer = make(rng, case, weight, bias)
    note(f"{attr} {layer.explain(x.shape, attr, x.dtype)}")
    assert_close(layer(x, attr), expected)
    assert_close(layer(mk.dequantize(x), attr), expected)
