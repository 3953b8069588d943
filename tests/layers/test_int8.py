import numpy as np
import pytest
import torch
from reference import assert_close

import mkldnn_py as mk

pytestmark = pytest.mark.isa


def test_pairs_of_products_do_not_saturate():
    assert mk.Linear(np.int8([[127, 127]]))(np.uint8([255, 255])).tolist() == [64770]
    assert mk.Conv(np.int8([[[127], [127]]]))(np.uint8([[255], [255]])).tolist() == [[64770]]


def test_signed_input_keeps_odd_weights():
    assert mk.Conv(np.int8([1, 3]).reshape(2, 1, 1, 1))(np.int8([[[10]]])).ravel().tolist() == [10, 30]


@pytest.mark.parametrize("features", [5_000, 60_000])
def test_sums_past_the_precision_of_a_float(rng, features):
    weight, x = rng.integers(40, 64, (16, features), np.int8), rng.integers(100, 256, (3, features), np.uint8)
    expected = x.astype(np.int64) @ weight.T
    assert expected.min() > 2**24
    assert (mk.Linear(weight)(x) == expected).all()
    assert (expected == mk.Conv(weight[..., None])(x.T).T).all()


def test_overflow_of_s32_is_an_error():
    with pytest.raises(ValueError, match="overflows"):
        mk.Linear(np.full((1, 70_000), 127, np.int8))(np.full(70_000, 255, np.uint8))


@pytest.mark.parametrize(("options", "message"), [({"zero_point": 3}, "zero point"), ({"axis": 1}, "axis 0")])
def test_weight_zero_points_and_axes_are_honoured_or_refused(rng, options, message):
    weight = mk.quantize(rng.standard_normal((4, 6)), **options)
    x = mk.quantize(rng.standard_normal((2, 6)), dtype="u8")
    with pytest.raises(mk.UnsupportedError, match=message):
        mk.Linear(weight)(x)
    assert_close(mk.Linear(weight)(mk.dequantize(x)), mk.dequantize(x) @ mk.dequantize(weight).T)


def test_torch_quantized_operands(rng):
    weight = torch.quantize_per_channel(
        torch.randn(4, 6), torch.rand(4) / 9 + 0.01, torch.zeros(4).long(), 0, torch.qint8
    )
    x = torch.quantize_per_tensor(torch.randn(2, 6), 0.05, 100, torch.quint8)
    assert_close(mk.Linear(weight)(x), x.dequantize() @ weight.dequantize().T)


def test_depthwise_scales_reach_the_last_channels():
    weight = mk.quantize(np.arange(1, 21).reshape(20, 1, 1, 1), axis=0)
    y = mk.Conv(weight, groups=20)(np.ones((20, 14, 3), np.uint8))
    assert_close(y, np.broadcast_to(np.arange(1.0, 21).reshape(20, 1, 1), y.shape))


def test_odd_groups_do_not_fall_to_the_reference_kernel():
    conv = mk.Conv(mk.quantize(np.full((9, 3, 3, 3), 63.5), 0.5), groups=3)
    assert (conv(np.full((9, 5, 5), 255, np.uint8)) == 27 * 255 * 63.5).all()
    assert "ref" not in conv.kernel


def test_padding_stands_for_zero_where_integers_run_as_floats():
    conv = mk.Conv(np.ones((3, 3, 1), np.int8), padding=((0, 2),), groups=3)
    assert conv(np.full((9, 1), -5, np.int8)).tolist() == [[-15, 0, 0]] * 3
