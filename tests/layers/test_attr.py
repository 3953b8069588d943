import numpy as np
import pytest
import torch
import torch.nn.functional as F
from reference import assert_close, f64
from support import normal, up_to_avx2

import mkldnn_py as mk

pytestmark = pytest.mark.isa
IDENTITY = np.eye(16, dtype=np.float32).reshape(16, 16, 1, 1)
GRID = (np.arange(-96, 96, dtype=np.float32) / 8).reshape(1, 16, 3, 4)
# A broadcast that no kernel fuses, so that what follows it runs after the kernel.
UNFUSED = mk.Attr().binary("add", np.zeros((1, 16, 3, 1), np.float32))
both_routes = pytest.mark.parametrize("start", [mk.Attr(), UNFUSED], ids=["fused", "after"])


@both_routes
@pytest.mark.parametrize(
    ("arguments", "function"),
    [
        *[((name,), getattr(F, name)) for name in ["relu", "sigmoid", "gelu", "mish", "silu", "tanh", "softplus"]],
        *[((name,), getattr(F, name)) for name in ("hardswish", "hardsigmoid", "elu")],
        *[((name,), getattr(torch, name)) for name in ["sqrt", "square", "abs", "exp", "log", "round"]],
        (("gelu_erf",), F.gelu),
        (("gelu_tanh",), lambda y: F.gelu(y, approximate="tanh")),
        (("relu", 0.1), lambda y: F.leaky_relu(y, 0.1)),
        (("linear", 2, 3), lambda y: 2 * y + 3),
        (("swish", 2), lambda y: y * torch.sigmoid(2 * y)),
        (("soft_relu", 2), lambda y: F.softplus(y, 2)),
        (("elu", 0.5), lambda y: F.elu(y, 0.5)),
        (("pow", 2, 3), lambda y: 2 * y**3),
        (("clip", 0, 6), F.relu6),
        (("clamp", None, 1), lambda y: y.clamp(max=1)),
    ],
    ids=lambda value: value[0] if isinstance(value, tuple) else "",
)
def test_eltwise(start, arguments, function):
    y = mk.Conv(IDENTITY)(GRID, start.eltwise(*arguments, scale=3))
    np.testing.assert_allclose(y, 3 * function(f64(GRID)), rtol=1e-5, atol=1e-5)


@both_routes
@pytest.mark.parametrize("name", ["eq", "ne", "ge", "gt", "le", "lt"])
@pytest.mark.parametrize("shape", [(), (16, 1, 1), GRID.shape, (4,)])
def test_comparisons(rng, start, name, shape):
    x, operand = (np.float32(rng.integers(-1, 2, size)) for size in (GRID.shape, shape))
    assert (
        mk.Conv(IDENTITY)(x, start.binary(name, operand)) == getattr(torch, name)(f64(x), f64(operand)).numpy()
    ).all()


def test_operands_may_be_blocked_or_quantized(rng):
    other = normal(rng, *GRID.shape)
    theirs = torch.quantize_per_tensor(torch.tensor(other), 0.1, 3, torch.qint8)
    operands = [(mk.from_dense(other, layout="nChw8c"), other), (theirs, theirs.dequantize())]
    for operand, values in [*operands, (mk.from_dense(theirs), theirs.dequantize())]:
        assert_close(mk.Conv(IDENTITY)(GRID, mk.Attr().binary("add", operand, 2)), f64(GRID) + 2 * f64(values))


def test_a_chain_longer_than_onednn_takes():
    attr = mk.Attr()
    for _ in range(40):
        attr = attr.binary("add", 1)
    assert (mk.Conv(IDENTITY)(GRID, attr) == GRID + 40).all()


@up_to_avx2
def test_what_is_fused_is_reported():
    conv = mk.Conv(IDENTITY)
    assert conv.explain(GRID.shape, mk.Attr().sum(GRID).binary("mul", 2).eltwise("relu")).unfused == ("relu",)
    assert conv.explain(GRID.shape, UNFUSED.eltwise("relu")).unfused == ("add", "relu")


@pytest.mark.parametrize(("dtype", "low", "high"), [("u8", 0, 255), ("s8", -128, 127)])
def test_a_quantized_result(dtype, low, high):
    q = mk.Conv(IDENTITY)(GRID, mk.Attr(0.25, 7, dtype).eltwise("linear", 5))
    assert (q.data_type.name, q.quantization) == (dtype, (0.25, 7, None))
    assert (q.to_dense() == np.clip(np.rint(GRID * 20) + 7, low, high)).all()


def test_it_is_immutable():
    first = mk.Attr().eltwise("relu")
    first.eltwise("exp")
    assert (mk.Conv(IDENTITY)(GRID, first) == np.maximum(GRID, 0)).all()


def test_nan_passes_through_a_layer_and_a_leaky_relu():
    y = mk.Conv(IDENTITY)(np.full_like(GRID, np.nan), mk.Attr().sum(GRID).eltwise("relu", 0.1))
    assert np.isnan(y).all()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: mk.Attr().eltwise("relu7"), "not one of"),
        (lambda: mk.Attr().eltwise("tanh", 2), "no alpha"),
        (lambda: mk.Attr().eltwise("relu", 0, 6), "no beta"),
        (lambda: mk.Attr().eltwise("clip", 6, 0), "alpha <= beta"),
        (lambda: mk.Attr().eltwise("relu", "0.1"), "alpha"),
        (lambda: mk.Attr().binary("xor", 1), "not one of"),
        (lambda: mk.Attr().binary("add", None), "operand"),
        (lambda: mk.Attr(zero_point=3), "q_scale"),
        (lambda: mk.Attr(0), "scale"),
        (lambda: mk.Attr(1, 300), "zero_point"),
        (lambda: mk.Attr(1, 0, "f32"), "dtype"),
    ],
)
def test_bad_steps(make, message):
    with pytest.raises(mk.Error, match=message):
        make()
