import ctypes

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import DTYPES, assert_same_bits, blocked_bytes, normal, random_bits, restride, seeds, up_to_avx2

import mkldnn_py as mk

pytestmark = pytest.mark.isa
REORDER = {1: mk.reorder_conv1d_weight, 2: mk.reorder_conv2d_weight, 3: mk.reorder_conv3d_weight}
channels = st.sampled_from([1, 2, 3, 4, 8, 13, 16, 40])


@given(st.integers(1, 3), st.sampled_from([1, 1, 2, 9]), channels, channels, st.sampled_from(DTYPES), seeds)
def test_stored_bytes_follow_the_descriptor(rank, groups, outputs, inputs, dtype, rng):
    weight = random_bits(rng, (groups * outputs, inputs, *rng.integers(1, 4, rank)), dtype)
    size = (int(rng.integers(1, 4)), groups * inputs, *rng.integers(5, 20, rank)) if rng.random() < 0.5 else None
    padding, stride, dilation = rng.integers(0, 3, (rank, 2)), rng.integers(1, 3, rank), rng.integers(1, 3, rank)
    packed = REORDER[rank](restride(rng, weight), padding, stride, dilation, groups, size)
    seen = weight.reshape(groups, outputs, *weight.shape[1:]) if groups > 1 else weight
    assert (packed.shape, packed.desc.shape) == (weight.shape, seen.shape)
    assert len({bytes(packed.raw), blocked_bytes(seen, packed.desc.strides, packed.desc.blocks)}) == 1
    assert_same_bits(packed.to_dense(), weight)
    assert_same_bits(REORDER[rank](packed).to_dense(), weight)
    assert_same_bits(np.asarray(packed.to_layout("abcde"[: rank + 2])), weight)


@up_to_avx2
def test_the_general_layout_is_blocked_by_eight():
    packed = mk.reorder_conv2d_weight(np.ones((64, 64, 3, 3), np.float32), padding=1)
    assert packed.desc == mk.MemoryDesc((64, 64, 3, 3), "f32", "OIhw8i8o")


@pytest.mark.skipif(not mk.info()["onednn"].startswith("3.12."), reason="torch 2.13 holds oneDNN 3.12")
@pytest.mark.parametrize(
    ("shape", "groups", "stride", "size"),
    [
        ((64, 3, 7, 7), 1, 2, (1, 3, 224, 224)),
        ((256, 256, 3, 3), 1, 1, (1, 256, 14, 14)),
        ((100, 30, 1, 1), 1, 1, (8, 30, 28, 28)),
        ((128, 4, 3, 3), 32, 1, (1, 128, 56, 56)),
        ((96, 24, 3, 3), 2, 2, (2, 48, 27, 27)),
        ((100, 1, 5, 5), 100, 1, (1, 100, 28, 28)),
        ((32, 24, 3, 3, 3), 1, 1, (1, 24, 8, 16, 16)),
        ((32, 8, 3, 3, 3), 2, 1, (1, 16, 8, 16, 16)),
    ],
)
def test_tuned_bytes_equal_torch(rng, shape, groups, stride, size):
    weight, rank = torch.from_numpy(normal(rng, *shape)), len(shape) - 2
    arguments = (weight, [shape[-1] // 2] * rank, [stride] * rank, [1] * rank, groups, list(size))
    theirs = torch.ops.mkldnn._reorder_convolution_weight(*arguments)
    expected = ctypes.string_at(torch.ops.mkldnn.data_ptr(theirs), torch.ops.mkldnn._nbytes(theirs))
    assert len({bytes(REORDER[rank](*arguments).raw), expected}) == 1


def test_parameters_may_be_scalars_or_lists():
    weight = np.ones((4, 2, 3, 3), np.float32)
    roles = {mk.mkldnn_reorder_conv2d_weight(weight, p, s).role for p, s in [(1, 2), ([1], [2]), ((1, 1), [2, 2])]}
    assert [(role.padding, role.stride, role.origin) for role in roles] == [(((1, 1), (1, 1)), (2, 2), "given")]
    assert mk.reorder_conv2d_weight(weight, ((1, 2), 0)).role.padding == ((1, 2), (0, 0))
    assert mk.reorder_conv1d_weight(np.ones((1, 1, 4), np.float32), "same").role.padding == ((1, 2),)


def test_a_legacy_weight_is_squashed(rng):
    legacy = normal(rng, 2, 3, 4, 2, 2)
    for source in (legacy, np.asfortranarray(legacy), mk.from_dense(legacy, layout="gOIhw8i8o")):
        assert_same_bits(mk.reorder_conv2d_weight(source, groups=2).to_dense(), legacy.reshape(6, 4, 2, 2))


@pytest.mark.parametrize("shape", [(0, 3, 3, 3), (3, 0, 3, 3)])
def test_no_channels(shape):
    assert mk.reorder_conv2d_weight(np.ones(shape, np.float32)).to_dense().shape == shape


@pytest.mark.parametrize(
    ("shape", "arguments", "message"),
    [
        ((4, 2, 3, 3), {"stride": 0}, "stride"),
        ((4, 2, 3, 3), {"stride": 1.5}, "stride"),
        ((4, 2, 3, 3), {"stride": 2**70}, "stride"),
        ((4, 2, 3, 3), {"dilation": 0}, "dilation"),
        ((4, 2, 3, 3), {"dilation": (1, 1, 1)}, "dilation"),
        ((4, 2, 3, 3), {"padding": -1}, "padding"),
        ((4, 2, 3, 3), {"padding": (1, 2, 0, 0)}, "nested"),
        ((4, 2, 3, 3), {"padding": "full"}, "padding"),
        ((4, 2, 3, 3), {"padding": "same", "stride": 2}, "stride 1"),
        ((4, 2, 3, 3), {"groups": 0}, "groups"),
        ((4, 2, 3, 3), {"groups": True}, "groups"),
        ((4, 2, 3, 3), {"input_size": (8, 8)}, "input_size"),
        ((4, 2, 3, 3), {"input_size": (1, 3, 8, 8)}, "input_size.*3 channels"),
        ((4, 2, 3, 3), {"input_size": (1, 2, 2, 2)}, "input_size.*too small"),
        ((4, 2, 3, 3), {"input_size": (0, 2, 8, 8)}, "input_size"),
        ((4, 2, 3, 3), {"input_size": (1, 2, 2**20, 2**20)}, "2 GiB"),
        ((4, 2, 3, 3), {"dtype": "s8"}, "quantize"),
        ((4, 2, 0, 3), {}, "empty kernel"),
        ((1, 1, 1, 2**15), {}, "past the limit"),
        ((4, 2, 3), {}, "weight must have 4 axes"),
        ((3, 1, 1, 1), {"groups": 2}, "3 output channels cannot be split into groups=2"),
        ((4, 2, 3, 3, 3), {}, "reorder_conv3d_weight"),
    ],
)
def test_bad_arguments(shape, arguments, message):
    with pytest.raises(mk.Error, match=message):
        mk.reorder_conv2d_weight(np.full(shape, 0.25, np.float32), **arguments)
