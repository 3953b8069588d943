"""`MkldnnTensor`, where a program written for ATen's conversions would use torch's mkldnn tensors."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import mkldnn_py as mk
from mkldnn_py.torch import MkldnnTensor, aten, mkldnn_to_dense, to_mkldnn
from mkldnn_py.torch.dropin._floats import normalizing
from mkldnn_py.values.batch_norm import BatchNorm

ONES = [1, 1]


@pytest.mark.parametrize("given", [torch.clone, torch.Tensor.to_mkldnn, aten.dense_to_mkldnn])
@pytest.mark.parametrize("shape", [(32, 8, 3, 3), (2, 16, 8, 3, 3)])
def test_a_reordered_weight_works_where_atens_does(given, shape):
    weight, bias, x = torch.randn(32, 8, 3, 3) / 9, torch.randn(32), torch.randn(2, 16, 5, 5)
    packed = aten.mkldnn_reorder_conv2d_weight(given(weight.view(shape)), ONES, ONES, ONES, 2)
    assert (packed.size(), packed.numel(), packed.dtype, packed.is_mkldnn) == (weight.shape, 2304, torch.float32, True)
    assert type(packed.to_dense()) is torch.Tensor
    assert torch.equal(packed.to_dense(), weight)
    expected, before = F.conv2d(x, weight, bias, padding=1, groups=2), mk.stats()["weight_repacks"]
    assert_close(torch.conv2d(x, packed, bias, padding=1, groups=2), expected)
    y = torch.mkldnn_convolution(x.to_mkldnn(), packed, bias.to_mkldnn(), ONES, ONES, ONES, 2)
    assert y.is_mkldnn
    for total in (y + expected.to_mkldnn(), expected.to_mkldnn() + y, expected.to_mkldnn().add_(y)):
        assert_close(total.to_dense(), 2 * expected)
    assert_close(F.max_pool2d(y.relu_(), 2).to_dense(), F.max_pool2d(expected.relu(), 2))
    assert mk.stats()["weight_repacks"] == before
    assert all(operator.last for operator in packed._value._operators.values() or [None])


def test_the_other_kinds_of_weight():
    matrix, cube, x = torch.randn(7, 5), torch.randn(4, 4, 2, 2, 2), torch.randn(1, 4, 3, 3, 5)
    for packed in (aten._reorder_linear_weight(matrix), aten.dense_to_mkldnn(matrix)):
        assert_close(F.linear(x, packed), F.linear(x, matrix))
    for reorder in (aten.mkldnn_reorder_conv3d_weight, aten._reorder_convolution_weight):
        assert_close(F.conv3d(x, reorder(cube)), F.conv3d(x, cube))
    assert_close(F.conv_transpose3d(x, aten._reorder_convolution_transpose_weight(cube)), F.conv_transpose3d(x, cube))
    assert torch.equal(mkldnn_to_dense(matrix), mkldnn_to_dense(matrix.to_mkldnn()))


@pytest.mark.filterwarnings("ignore:torch.quantize_per")
@pytest.mark.parametrize("dtype", [torch.qint8, torch.quint8])
def test_quantized_weights_keep_their_type_and_scales(dtype):
    weight = torch.quantize_per_tensor(torch.randn(8, 4, 3, 3), 0.1, 3, dtype)
    packed = aten.mkldnn_reorder_conv2d_weight(aten.dense_to_mkldnn(weight))
    assert packed.dtype is dtype
    assert torch.equal(packed.to_dense(), weight)


def through_torch_load(value):
    torch.save({"w": value}, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))["w"]


@pytest.mark.parametrize("route", [copy.deepcopy, through_torch_load, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_it_is_stored_packed(route, dtype):
    packed = MkldnnTensor(tensor := mk.reorder_conv2d_weight(torch.randn(32, 32, 3, 3, dtype=dtype)))
    twin = route(packed)
    assert (packed.tensor is tensor, type(twin), twin.tensor.layout) == (True, MkldnnTensor, tensor.layout)
    assert torch.equal(twin.to_dense(), packed.to_dense())


def assigned(value):
    holder = torch.zeros(1)
    holder.data = value
    return holder


def test_a_weight_has_no_use_that_crashes():
    conv = nn.Conv2d(4, 4, 3)
    weight = to_mkldnn(conv).weight
    for use in (torch.from_dlpack, np.asarray, torch.Tensor.numpy, torch.Tensor.tolist, lambda x: assigned(x.data)):
        assert torch.equal(torch.as_tensor(use(weight)), conv.weight)
    for use in (assigned, torch.utils.dlpack.to_dlpack):
        with pytest.raises(RuntimeError, match="memory|data pointer"):
            use(weight)
    assert weight.tensor.layout == "Acdb16a"


def test_the_native_scale_and_shift_is_the_folding_one(rng):
    values = rng.uniform(0.5, 2, (4, 37)).astype(np.float32)
    for given in (values, (None, None, *values[2:])):
        tensors = [x if x is None else torch.from_numpy(x) for x in given]
        np.testing.assert_allclose(normalizing(*tensors, 1e-3, 37), BatchNorm(*given, 1e-3).scale_and_shift(), 1e-6)
    for other in (None, torch.ones(36), torch.ones(74)[::2], torch.ones(37).double(), torch.ones(37, device="meta")):
        assert normalizing(*tensors[:3], other, 1e-3, 37) is None
    misaligned = torch.frombuffer(bytearray(149), dtype=torch.float32, offset=1)
    assert normalizing(*tensors[:3], misaligned, 1e-3, 37) is None
