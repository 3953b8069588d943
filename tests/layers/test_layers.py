import copy
import pickle
import warnings

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from reference import assert_close, f64
from safetensors.numpy import save_file
from support import BF16, normal

import mkldnn_py as mk


def ones(*shape):
    return np.ones(shape, np.float32)


def test_a_strided_bias():
    conv = mk.Conv(ones(2, 1, 1), np.float32([1, 2, 3, 4])[::2])
    assert conv(0 * ones(1, 1, 1)).ravel().tolist() == [1, 3]


def test_string_padding():
    x = np.float32([[1, 2, 3]])
    assert mk.Conv(ones(1, 1, 2), padding="same")(x).tolist() == [[3, 5, 3]]
    assert mk.Conv(ones(1, 1, 2), padding="valid")(x).tolist() == [[3, 5]]
    assert mk.Conv(ones(1, 1, 2), padding="same_upper", stride=2)(x).tolist() == [[3, 3]]
    assert mk.Conv(ones(1, 1, 2), padding="same_lower", stride=2)(x).tolist() == [[1, 5]]
    assert mk.ConvTranspose(ones(1, 1, 3), padding="same")(x).tolist() == [[3, 6, 5]]


def test_empty_operands():
    assert mk.Linear(ones(2, 0), np.float32([1, -2]))(ones(3, 0), mk.Attr().eltwise("relu")).tolist() == [[1, 0]] * 3
    assert mk.Linear(ones(0, 2))(ones(3, 2)).shape == (3, 0)
    assert mk.Conv(ones(4, 2, 3, 3))(ones(0, 2, 5, 5)).shape == (0, 4, 3, 3)


def test_a_transposed_weight_unpacks_in_its_own_order(rng):
    weight = normal(rng, 4, 3, 1, 1)
    packed = mk.reorder_conv_transpose_weight(weight)
    assert (packed.shape, packed.desc.shape) == ((4, 3, 1, 1), (3, 4, 1, 1))
    assert (packed.to_dense() == weight).all()


def test_the_result_is_channels_last():
    y = mk.Conv(ones(4, 2, 3, 3))(ones(2, 2, 5, 6))
    assert (type(y), y.shape) == (np.ndarray, (2, 4, 3, 4))
    assert y.transpose(0, 2, 3, 1).flags.carray


def test_guessed_geometry_is_never_taken(tmp_path):
    save_file({"w": ones(8, 8, 3, 3)}, tmp_path / "source")
    mk.pack(tmp_path / "source", tmp_path / "packed")
    weight = mk.load(tmp_path / "packed")["w"]
    with pytest.raises(ValueError, match="guessed.*pass padding, groups"):
        mk.Conv(weight, stride=1)
    assert mk.Conv(weight, stride=2, padding=0, groups=1)(ones(8, 5, 5)).tolist() == [[[72] * 2] * 2] * 8


@pytest.mark.filterwarnings("ignore::mkldnn_py.RepackWarning")
def test_any_layer_takes_any_tensor_of_the_right_shape(rng):
    weight, x = normal(rng, 16, 16, 3, 3), normal(rng, 1, 16, 6, 6)
    plain, transposed = mk.reorder_conv2d_weight(weight), mk.reorder_conv_transpose_weight(weight)
    assert_close(mk.ConvTranspose(plain)(x), F.conv_transpose2d(f64(x), f64(weight)))
    assert_close(mk.Conv(transposed)(x), F.conv2d(f64(x), f64(weight)))
    assert_close(mk.Conv(mk.reorder_conv2d_weight(weight, groups=4), groups=1)(x), F.conv2d(f64(x), f64(weight)))


@pytest.mark.parametrize("twin", [lambda layer: pickle.loads(pickle.dumps(layer)), copy.deepcopy])
def test_layers_pickle(rng, twin):
    layers = {
        (1, 4, 9): mk.Conv(normal(rng, 6, 2, 3), normal(rng, 6), stride=2, padding=((1, 2),), groups=2),
        (4, 5, 5): mk.ConvTranspose(normal(rng, 4, 2, 3, 3), stride=2, output_padding=1),
        (2, 4): mk.Linear(normal(rng, 3, 4).astype(BF16), normal(rng, 3)),
    }
    for shape, layer in layers.items():
        x = normal(rng, *shape)
        with warnings.catch_warnings(action="ignore"):
            assert (layer(x) == twin(layer)(x)).all()


@pytest.mark.parametrize("channels_last", [True, False])
def test_out_may_overlap_any_input(rng, channels_last):
    weight, values = normal(rng, 16, 16, 3, 3), normal(rng, 1, 16, 20, 20)
    x = np.ascontiguousarray(values.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2) if channels_last else values.copy()
    conv, expected = mk.Conv(weight, padding=1), F.conv2d(f64(values), f64(weight), padding=1)
    other = np.empty_like(x)
    assert conv(x, mk.Attr().sum(x), out=other) is other
    assert (x == values).all()
    assert_close(other, expected + f64(values))
    assert_close(conv(x, mk.Attr().binary("sub", other), out=other), -values)
    assert_close(conv(x, out=x), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda conv: conv(np.ones((1, 2, 5, 5), np.uint8)), "uint8 input"),
        (lambda conv: conv(np.ones((1, 2, 5, 5))), "float64"),
        (lambda conv: conv(ones(1, 3, 5, 5)), "3 channels"),
        (lambda conv: conv(ones(5, 5)), "4 axes"),
        (lambda conv: conv(ones(1, 2, 2, 5)), "too small"),
        (lambda conv: conv(ones(1, 2, 5, 5), "relu"), "must be an Attr"),
        (lambda conv: conv(ones(1, 2, 5, 5), out=ones(1, 4, 3)), "out must"),
        (lambda conv: conv(ones(1, 2, 5, 5), out=np.ones((1, 4, 3, 3))), "out must"),
        (lambda conv: conv(ones(1, 2, 5, 5), mk.Attr().binary("add", ones(4))), "does not broadcast"),
        (lambda conv: conv(ones(1, 2, 5, 5), mk.Attr().binary("add", ones(2, 4, 3, 3))), "does not broadcast"),
        (lambda conv: conv(ones(1, 2, 5, 5), mk.Attr().bias(ones(3))), "bias"),
        (lambda conv: conv(ones(1, 2, 5, 5), mk.Attr().prelu(ones(2, 2))), "slope"),
        (lambda conv: mk.Conv(conv.weight, ones(3)), "bias"),
        (lambda conv: mk.ConvTranspose(conv.weight, output_padding=1), "output_padding"),
        (lambda conv: mk.Linear(conv.weight), "2 axes"),
        (lambda conv: mk.Linear(ones(2, 3))(ones(2)), "3 features"),
    ],
)
def test_bad_calls(call, message):
    with pytest.raises(mk.Error, match=message):
        call(mk.Conv(ones(4, 2, 3, 3)))


def test_torch_input():
    assert mk.Linear(torch.ones(1, 2), torch.ones(1))(torch.tensor([1.0, 2.0])).tolist() == [4]


@pytest.mark.isa
def test_windows_that_lie_wholly_in_the_padding(rng):
    weight, x = normal(rng, 9, 3, 1, 1), normal(rng, 1, 9, 2, 2)
    geometry = {"stride": (1, 3), "padding": 1, "dilation": (2, 3), "groups": 3}
    assert_close(mk.Conv(weight, **geometry)(x), F.conv2d(f64(x), f64(weight), **geometry))


@pytest.mark.isa
@pytest.mark.parametrize(("channels", "groups", "kernel"), [(6, 6, 3), (8, 8, 3), (6, 1, 3), (8, 1, 3), (8, 1, 1)])
@pytest.mark.parametrize("offset", [0, 1])
def test_arrays_at_any_alignment(rng, channels, groups, kernel, offset):
    x, y, out = (
        normal(rng, offset + 56 * channels)[offset:].reshape(2, 4, 7, channels).transpose(0, 3, 1, 2) for _ in range(3)
    )
    weight = normal(rng, channels, channels // groups, kernel, kernel)
    conv = mk.Conv(weight, padding=kernel // 2, groups=groups)
    expected = F.conv2d(f64(x), f64(weight), padding=kernel // 2, groups=groups) + f64(y)
    assert_close(conv(x, mk.Attr().sum(y), out=out), expected)
    assert_close(conv(x, mk.Attr().sum(y), out=y), expected)
