import pickle

import numpy as np
import pytest
import torch
from support import assert_same_bits, normal

import mkldnn_py as mk


@pytest.mark.parametrize("name", ["qint8", "quint8", "qint32"])
@pytest.mark.parametrize("axis", [None, 0, 2])
def test_agrees_with_torch(rng, name, axis):
    x = normal(rng, 8, 500, 8) * 9
    if torch.backends.cpu.get_cpu_capability() != "DEFAULT":  # without AVX2, torch breaks ties in another way
        x[0, :200, 0] = (np.arange(-100, 100) + 0.5) * 0.1
    if axis is None:
        scale, zero_point = 0.1, 5
        theirs = torch.quantize_per_tensor(torch.tensor(x), scale, zero_point, getattr(torch, name))
    else:
        scale, zero_point = torch.tensor([0.1, *rng.uniform(0.01, 1, 7)]), torch.arange(8)
        theirs = torch.quantize_per_channel(torch.tensor(x), scale, zero_point, axis, getattr(torch, name))
    ours, taken = mk.quantize(x, scale, zero_point, name, axis=axis), mk.from_dense(theirs)
    assert ours.quantization == taken.quantization
    for q in (ours, taken):
        assert_same_bits(q.to_dense(), theirs.int_repr().numpy())
        assert_same_bits(mk.dequantize(q), theirs.dequantize().numpy())


@pytest.mark.parametrize(
    ("dtype", "reduce_range", "extremes"),
    [("s8", False, (-127, 127)), ("s8", True, (-63, 63)), ("u8", False, (0, 255)), ("u8", True, (0, 127))],
)
def test_fitted_scales_use_the_range(dtype, reduce_range, extremes):
    x = np.float32([[-3, 0.2, 1], [-0.001, 0.004, 0], [0, 0, 0]])
    q = mk.quantize(x, dtype=dtype, axis=0, reduce_range=reduce_range)
    assert (q.to_dense().min(), q.to_dense().max()) == extremes
    assert (np.abs(mk.dequantize(q) - x) <= np.ptp(x, 1, keepdims=True) / 120).all()


def test_scales_stay_with_a_tensor(rng, tmp_path):
    q = mk.quantize(normal(rng, 16, 4, 3, 3), dtype="u8", axis=0)
    packed = mk.reorder_conv2d_weight(q, groups=2)
    mk.save(tmp_path / "q", {"q": packed})
    for twin in (packed.to_layout("hwio"), pickle.loads(pickle.dumps(packed)), mk.load(tmp_path / "q")["q"]):
        assert twin.quantization == q.quantization
        assert_same_bits(mk.dequantize(twin), mk.dequantize(q))
    assert_same_bits(mk.from_dense(q, "f32").to_dense(), mk.dequantize(q))


@pytest.mark.parametrize("axis", range(5))
def test_the_legacy_squash_moves_the_scales(rng, axis):
    q = mk.quantize(normal(rng, 2, 3, 4, 2, 2), axis=axis)
    assert_same_bits(mk.dequantize(mk.reorder_conv2d_weight(q, groups=2)), mk.dequantize(q).reshape(6, 4, 2, 2))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": [np.nan]}, "NaN"),
        ({"x": [np.nan], "scale": 1}, "NaN"),
        ({"x": [np.inf]}, "infinity"),
        ({"scale": -1}, "positive"),
        ({"scale": [1, 2]}, "no axis"),
        ({"scale": [1, 2, 3], "axis": 0}, "2 values"),
        ({"scale": 1, "zero_point": 0.5}, "integers"),
        ({"scale": 1, "zero_point": 128}, "fit s8"),
        ({"zero_point": 0, "dtype": "u8"}, "no room"),
        ({"axis": 1}, "axis"),
        ({"dtype": "f16"}, "s8, u8 or s32"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(mk.Error, match=message):
        mk.quantize(**{"x": [1.0, -2.0], **arguments})
