"""What programs rely on when they use ATen's mkldnn tensors and ``torch.utils.mkldnn``."""

import copy
import gc
import io
import pickle
import subprocess
import sys
import weakref

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close
from torch.utils import mkldnn

import mkldnn_py as mk
from mkldnn_py.torch import aten, explain, load, report, to_mkldnn
from mkldnn_py.torch.dropin.tensor import packed_value


def small_net():
    layers = nn.Conv2d(4, 8, 3, padding=1, groups=2), nn.BatchNorm2d(8), nn.PReLU(8), nn.Conv2d(8, 8, 1, bias=False)
    model = nn.Sequential(nn.Sequential(*layers), nn.ReLU(), nn.Linear(6, 5)).eval()
    model[0][1].running_mean.normal_()
    return model, torch.randn(2, 4, 6, 6)


OPS = {
    "nothing": lambda x, w: x,
    "relu": lambda x, w: torch.relu(x),
    "in place": lambda x, w: torch.relu_(x.clone()),
    "gelu": lambda x, w: functional.gelu(x),
    "sum": lambda x, w: x + x * x,
    "pool": lambda x, w: functional.max_pool2d(x, 2),
    "mean": lambda x, w: functional.avg_pool2d(x, 2),
    "reshape": lambda x, w: x.reshape(2, -1),
    "conv": lambda x, w: functional.conv2d(x, w),
    "norm": lambda x, w: functional.batch_norm(x, None, None, w[0, :, 0, 0], training=True).sigmoid(),
}


@pytest.mark.parametrize("name", OPS)
def test_gradients_pass(name):
    x, w = torch.randn(2, 4, 6, 6, requires_grad=True), torch.randn(3, 4, 3, 3, requires_grad=True)

    def gradients(convert):
        loss = OPS[name](convert(x), w).to_dense().square().sum()
        return torch.autograd.grad(loss, (x, w), allow_unused=True)

    with torch.enable_grad():
        assert_close(gradients(aten.dense_to_mkldnn), gradients(torch.clone), atol=1e-3, rtol=1e-4)


def test_a_packed_leaf_gets_its_gradient():
    with torch.enable_grad():
        x = aten.dense_to_mkldnn(torch.randn(4, 5)).requires_grad_()
        (x.to_dense() * 3).sum().backward()
        assert x.grad.is_mkldnn
        assert_close(x.grad.to_dense(), torch.full((4, 5), 3.0))
        (x.to_dense() * 4).sum().backward()
        assert_close(x.grad.to_dense(), torch.full((4, 5), 7.0))
        x.grad.zero_()
        assert not x.grad.to_dense().any()
        assert_close(torch.autograd.grad((x * 2).to_dense().sum(), x)[0].to_dense(), torch.full((4, 5), 2.0))
        assert x.detach_() is x and not x.requires_grad


def test_gradients_pass_a_reordered_weight():
    x, legacy = torch.randn(1, 4, 6, 6, requires_grad=True), torch.randn(2, 3, 2, 3, 3, requires_grad=True)
    with torch.enable_grad():
        packed = aten.mkldnn_reorder_conv2d_weight(aten.dense_to_mkldnn(legacy), groups=2)
        ours, dense = (torch.conv2d(x, w, groups=2).square().sum() for w in (packed, legacy.flatten(0, 1)))
        assert packed_value(packed)._operators
        assert_close(*(torch.autograd.grad(loss, (x, legacy)) for loss in (ours, dense)), atol=1e-3, rtol=1e-4)


def test_copy_and_repr_are_as_in_torch():
    x, y = torch.randn(2, 3), torch.randn(2, 3)
    ours = aten.dense_to_mkldnn(x)
    for given in (x, x.bfloat16(), x.to(torch.int8), x.clone().requires_grad_()):
        assert repr(aten.dense_to_mkldnn(given)) == repr(given.to_mkldnn())
    for source in (aten.dense_to_mkldnn(y), (2 * y).to_mkldnn()):
        assert ours.copy_(source) is ours
        assert_close(ours.to_dense(), source.to_dense())


def test_a_transpose_is_a_copy_and_a_reshape_a_view():
    x = torch.randn(3, 3)
    ours, theirs = aten.dense_to_mkldnn(x), x.to_mkldnn()
    for each in (ours, theirs):
        assert each.transpose(0, 1).mul_(2).is_mkldnn
        each.reshape(9).mul_(3)
    assert_close(ours.to_dense(), theirs.to_dense())


@pytest.mark.parametrize(
    "attempt",
    [
        lambda convert, reorder: convert(torch.ones(2, dtype=torch.float64)),
        lambda convert, reorder: convert(torch.ones(2), torch.int64),
        lambda convert, reorder: convert(torch.ones(2, 2).to_sparse()),
        lambda convert, reorder: convert(torch.ones(4, 10)).copy_(convert(torch.ones(4, 5))),
        lambda convert, reorder: reorder(convert(torch.ones(6, 4))),
        lambda convert, reorder: reorder(convert(torch.ones(6, 4, 3, 3)), [0, 0, 0]),
    ],
)
def test_a_refusal_is_a_runtime_error_as_in_torch(attempt):
    with pytest.raises(RuntimeError):
        attempt(torch.Tensor.to_mkldnn, torch._C._nn.mkldnn_reorder_conv2d_weight)
    with pytest.raises(RuntimeError):
        attempt(aten.dense_to_mkldnn, aten.mkldnn_reorder_conv2d_weight)


@pytest.mark.parametrize("scripts", [True, False])
def test_plain_torch_runs_a_saved_script(tmp_path, scripts):
    model, x = small_net()
    fast = pickle.loads(pickle.dumps(copy.deepcopy(to_mkldnn(model))))
    torch.jit.save(torch.jit.script(fast) if scripts else fast, tmp_path / "model")
    assert packed_value(fast[0][0].weight) is not None
    loaded = torch.jit.load(tmp_path / "model")
    assert_close(loaded(x), model(x))
    assert_close(loaded(x.to_mkldnn()).to_dense(), model(x))
    if scripts:
        code = "import sys, torch; torch.jit.load(sys.argv[1])(torch.ones(1, 4, 6, 6))"
        code += "; assert 'mkldnn_py' not in sys.modules"
        subprocess.run([sys.executable, "-c", code, tmp_path / "model"], check=True)


def test_one_layer_is_saved_and_a_model_is_freed_at_once():
    (model, x), file = small_net(), io.BytesIO()
    fast = to_mkldnn(model)
    torch.jit.save(fast[0][0], file)
    assert_close(torch.jit.load(io.BytesIO(file.getvalue()))(x), model[0][0](x))
    reference = weakref.ref(fast)
    gc.disable()
    try:
        del fast
        assert reference() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("convert", [torch.Tensor.to_mkldnn, aten.dense_to_mkldnn])
def test_a_trace_takes_an_mkldnn_input(convert):
    model, x = small_net()
    traced = torch.jit.trace(to_mkldnn(model), (convert(x),))
    assert_close(traced(convert(-x)).to_dense(), model(-x))


@pytest.mark.parametrize("converts_inside", [False, True])
@pytest.mark.parametrize(
    "op", [*OPS.values(), lambda x, w: x.detach().transpose(0, 1), lambda x, w: x.clone().mul_(2) + x]
)
def test_a_trace_follows_our_tensors(op, converts_inside):
    x, other, w = torch.randn(2, 4, 6, 6), torch.randn(2, 4, 6, 6), torch.randn(3, 4, 3, 3)
    inside, outside = (aten.dense_to_mkldnn, torch.clone)[:: 1 if converts_inside else -1]
    traced = torch.jit.trace(lambda x: op(inside(x), w).to_dense(), (outside(x),))
    assert_close(traced(outside(other)).to_dense(), op(other, w))


def test_a_trace_follows_a_reordered_weight():
    def convolve(x, legacy):
        return torch.conv2d(x, aten.mkldnn_reorder_conv2d_weight(aten.dense_to_mkldnn(legacy), groups=2), groups=2)

    example, other = ((torch.randn(1, 4, 6, 6), torch.randn(2, 3, 2, 3, 3)) for _ in range(2))
    assert_close(torch.jit.trace(convolve, example)(*other), convolve(*other))


@pytest.mark.parametrize("inplace", [False, True])
def test_a_model_that_torch_has_converted(inplace):
    model, x = small_net()
    fast = to_mkldnn(mkldnn.to_mkldnn(copy.deepcopy(model)), inplace=inplace)
    assert packed_value(fast[0][0].weight) is not None
    assert_close(fast(x.to_mkldnn()).to_dense(), model(x))
    with pytest.raises(mk.UnsupportedError, match=r"mkldnn_py\.pack"):
        to_mkldnn(torch.jit.script(mkldnn.to_mkldnn(model)))


@pytest.mark.parametrize("kind", ["script", "trace", "converted", "legacy"])
def test_pack_reads_torchscript(tmp_path, kind):
    model, x = small_net()
    source = mkldnn.to_mkldnn(copy.deepcopy(model)) if kind in ("converted", "legacy") else model
    if kind == "legacy":
        source[0][0].weight = model[0][0].weight.detach().reshape(2, 4, 2, 3, 3).to_mkldnn()
    torch.jit.save(torch.jit.trace(source, x) if kind == "trace" else torch.jit.script(source), tmp_path / "script")
    mk.pack(tmp_path / "script", tmp_path / "packed")
    assert mk.load(tmp_path / "packed")["0.0.weight"].shape == (8, 2, 3, 3)
    with pytest.warns(mk.RepackWarning, match="1 of its weights"):  # a checkpoint does not name its groups
        loaded = load(tmp_path / "packed", model, strict=source is model)
    assert_close(loaded(x), model(x))


def test_a_layer_takes_a_legacy_weight():
    (model, x), weight = small_net(), torch.randn(2, 4, 2, 3, 3)
    fast = to_mkldnn(model)
    model[0][0].weight.data = weight.flatten(0, 1)
    for given in (weight, weight.to_mkldnn(), aten.dense_to_mkldnn(weight)):
        fast[0][0].weight = given
        assert packed_value(fast[0][0].weight) is not None
        assert_close(fast(x), model(x))


def test_packing_of_recurrent_and_quantized_weights():
    weights = [torch.randn(32, 5), torch.randn(32, 8)]
    packed = aten._reorder_mkldnn_rnn_layer_weight(*weights, 8, False, True, False)
    assert_close([each.to_dense() for each in packed], weights)
    with pytest.raises(ValueError, match="hidden_size 9"):
        aten._reorder_mkldnn_rnn_layer_weight(*weights, 9, False, True, False)
    integers, scales = torch.randint(-128, 128, (6, 4, 3, 3), dtype=torch.int8), torch.rand(6) + 0.1
    conv = aten.qconv_prepack(integers, scales, 0.1, 3, [1, 1], [0, 0], [1, 1], 1)
    assert_close(conv.to_dense().dequantize(), integers * scales.view(6, 1, 1, 1))
    assert_close(aten.qlinear_prepack(integers[:, :, 0, 0], [2, 4]).to_dense(), integers[:, :, 0, 0])


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
@pytest.mark.parametrize(
    "options", [{}, {"bias": False, "batch_first": True}, {"num_layers": 2, "bidirectional": True, "dropout": 0.5}]
)
def test_recurrent_layers_run_packed(tmp_path, kind, options):
    model, x = kind(13, 67, **options).eval(), torch.randn(5, 5, 13)
    fast = to_mkldnn(model)
    ragged = nn.utils.rnn.pack_padded_sequence(x, [2, 5, 1, 3, 3], enforce_sorted=False)
    with torch.no_grad():
        for arguments in ((x,), (x[0],), (x, model(x)[1])):
            assert_close(fast(*arguments), model(*arguments))
        (ours, our_state), (theirs, their_state) = fast(ragged), model(ragged)
        assert_close((ours.data, our_state), (theirs.data, their_state))
        assert not packed_value(fast.weight_hh_l0).keeps_copy, "torch has read the weight"
        assert_close(pickle.loads(pickle.dumps(fast))(x), model(x))
        assert_close(torch.jit.script(fast).forward__0(x), model(x))  # a scripted layer has only its overloads
        mk.torch.save(tmp_path / "saved", fast)
        assert_close(load(tmp_path / "saved", kind(13, 67, **options))(x), model(x))
    assert {line.action for line in report(fast)} == {"converted"}


def test_recurrent_layers_that_are_left_are_named():
    model = nn.ModuleDict({"plain": nn.RNN(4, 4), "cell": nn.LSTMCell(4, 4)})
    assert [line.action for line in report(to_mkldnn(model))] == ["left"] * 4
    assert "recurrent" in str(explain(nn.LSTM(4, 4), torch.randn(2, 1, 4)))


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize(
    "x", [torch.randn(7), torch.randn(7, 3).t(), torch.randn(2, 50, 7), torch.randn(1, 7).expand(4, 7)]
)
def test_a_small_product_runs_at_once(x, bias):
    model = nn.Linear(7, 5, bias).eval()
    fast = to_mkldnn(model)
    assert_close(fast(x), model(x))
    assert packed_value(fast.weight).plans_for_rows and not len(packed_value(fast.weight).plans)
    for each in (model, fast):
        each.weight.data.mul_(2)
    assert_close(fast(x), model(x))


@pytest.mark.parametrize(
    "x", [torch.randn(2, 6), torch.tensor(1.0), torch.randn(2, 7).double(), torch.ones(2, 7, dtype=torch.int32)]
)
def test_a_packed_linear_layer_refuses_what_torch_does(x):
    with pytest.raises(RuntimeError):
        to_mkldnn(nn.Linear(7, 5))(x)


@pytest.mark.parametrize("x", [torch.randn(0, 7), torch.eye(7).to_sparse(), torch._neg_view(torch.randn(2, 7))])
def test_a_packed_linear_layer_takes_what_torch_does(x):
    model = nn.Linear(7, 5).eval()
    assert_close(to_mkldnn(model)(x), model(x))


@pytest.mark.parametrize("has_example", [False, True])
def test_a_head_that_is_tied_to_an_embedding_is_packed(has_example):
    model, x = nn.Sequential(nn.Embedding(50, 12), nn.Linear(12, 50, False)).eval(), torch.tensor([[3, 49, 0]])
    model[1].weight = model[0].weight
    fast = to_mkldnn(model, example_inputs=(x,) if has_example else None)
    assert_close(fast(x), model(x))
    assert fast[0].weight is fast[1].weight and not packed_value(fast[0].weight).keeps_copy


def test_a_model_keeps_its_own_attribute_called_save():
    model, _ = small_net()
    model.save = [4, 6]
    fast = to_mkldnn(model)
    assert fast.save == fast.__prepare_scriptable__().save == [4, 6]


def round_trips(weight):
    packed = aten.mkldnn_reorder_conv2d_weight(aten.dense_to_mkldnn(weight), [1, 1], [1, 1], [1, 1], 1)
    return aten.mkldnn_to_dense(packed), aten.mkldnn_to_dense(aten._reorder_convolution_weight(weight))


def test_a_function_of_the_conversions_can_be_scripted():
    scripted, weight = torch.jit.script(round_trips), torch.randn(16, 8, 3, 3)
    assert "aten::mkldnn_reorder_conv2d_weight" in str(scripted.graph)
    for given in (weight, aten.dense_to_mkldnn(weight)):
        assert [torch.equal(result, weight) for result in scripted(given)] == [True, True]


def test_a_scripted_model_is_refused_with_advice():
    with pytest.raises(mk.UnsupportedError, match="the model is scripted.*convert the Python model"):
        to_mkldnn(torch.jit.script(nn.Sequential(nn.Conv2d(8, 16, 3)).eval()))
