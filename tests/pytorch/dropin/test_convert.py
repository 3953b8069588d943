import copy
import pickle
import threading
import types

import pytest
import torch
import torch.nn.functional as F
from nets import NETS, Lambda, ready
from support import not_sanitized
from torch import nn
from torch.autograd import forward_ad
from torch.utils._pytree import tree_map

import mkldnn_py as mk
import mkldnn_py.torch as mkt
from mkldnn_py.layers.operator import Operator
from mkldnn_py.torch import PackedLayer, report, to_mkldnn

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def actions(fast, action):
    return {line.name: line.detail for line in report(fast) if line.action == action}


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4, check_stride=True)


def ones(layer):
    nn.init.ones_(layer.weight)
    return layer


@pytest.mark.parametrize("name", NETS)
@pytest.mark.parametrize("fuse", [False, True])
def test_values_and_formats_match_dense(name, fuse):
    make, shape = NETS[name]
    model, x = ready(make()), torch.randn(shape)
    before = copy.deepcopy(model.state_dict())
    fast = to_mkldnn(model, example_inputs=(x,) if fuse else None)
    assert bool(actions(fast, "fused")) == fuse
    other = torch.randn(3, shape[1], *[2 * size for size in shape[2:]])
    for value in (x, other, other.movedim(1, -1).contiguous().movedim(-1, 1)):
        assert_same(fast(value), model(value))
    assert any("batch_norm" in steps for steps in actions(fast, "fused").values())
    assert_same(tree_map(torch.Tensor.to_dense, fast(x.to_mkldnn())), model(x))
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)
    assert not any(isinstance(module, PackedLayer) for module in model.modules())


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"padding_mode": "zeros"}, [3, 6, 5]),
        ({"padding_mode": "reflect"}, [5, 6, 7]),
        ({"padding_mode": "replicate"}, [4, 6, 8]),
        ({"padding_mode": "circular"}, [6, 6, 6]),
        ({"padding": "same", "kernel_size": 2}, [3, 5, 3]),
    ],
)
def test_padding(options, expected):
    fast = to_mkldnn(ones(nn.Conv1d(1, 1, **{"kernel_size": 3, "padding": 1, "bias": False, **options})))
    assert isinstance(fast, PackedLayer)
    assert fast(torch.tensor([[1.0, 2, 3]])).tolist() == [expected]


def test_no_weight_is_reordered_at_run_time():
    fast, before = to_mkldnn(nn.Conv2d(256, 256, 3, padding=1)), mk.stats()["weight_repacks"]
    fast(torch.randn(1, 256, 14, 14))
    assert (mk.stats()["weight_repacks"], fast.layer.layout) == (before, fast.layer.weight.layout)


def test_output_size_channels_last_weights_and_big_linears():
    up, x = nn.ConvTranspose2d(4, 4, 3, 2).to(memory_format=torch.channels_last), torch.randn(1, 4, 5, 5)
    assert_same(to_mkldnn(up)(x, output_size=(12, 11)), up(x, output_size=(12, 11)))
    mlp, x = nn.Sequential(nn.Linear(500, 600), nn.GELU(), nn.Linear(600, 3)).eval(), torch.randn(2, 80, 500)
    fast = to_mkldnn(mlp, example_inputs=(x,))
    assert_same(fast(x), mlp(x))
    assert actions(fast, "fused") == {"0": "gelu"}
    assert set(actions(fast, "converted")) == {"0", "2"}


class PlusTen(nn.Linear):
    def forward(self, x):
        return super().forward(x) + 10


def test_a_subclass_keeps_its_forward():
    assert to_mkldnn(ones(PlusTen(2, 1, bias=False)))(torch.tensor([1.0, 2])).item() == 13


def patched(conv):
    conv.forward = lambda x: x
    return conv


def hooked(conv):
    conv.register_forward_hook(lambda module, args, y: y + 1)
    return conv


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("customise", [patched, hooked, nn.utils.weight_norm, nn.utils.parametrizations.weight_norm])
def test_only_computed_weights_are_left(customise):
    model = ready(nn.Sequential(customise(nn.Conv2d(4, 4, 1)), nn.BatchNorm2d(4), nn.Conv2d(4, 4, 1)))
    x = torch.randn(1, 4, 3, 3)
    for fast in (to_mkldnn(model), to_mkldnn(model, example_inputs=(x,))):
        assert_same(fast(x), model(x))
        assert list(actions(fast, "left")) == ([] if customise in (patched, hooked) else ["0"])


def test_a_failure_leaves_the_model_and_the_example_untouched():
    model, x = nn.Sequential(nn.ReLU(inplace=True), nn.BatchNorm2d(3), nn.Conv2d(5, 5, 1)), -torch.ones(2, 3, 2, 2)
    with pytest.raises(RuntimeError, match="channels"):
        to_mkldnn(model, example_inputs=(x,))
    assert (model[1].num_batches_tracked, x.max(), type(model[2])) == (0, -1, nn.Conv2d)


def test_sharing():
    conv, twin, embedding, head = nn.Conv2d(4, 4, 1), nn.Conv2d(4, 4, 1), nn.Embedding(600, 600), nn.Linear(600, 600)
    twin.weight, head.weight = conv.weight, embedding.weight
    fast = pickle.loads(pickle.dumps(to_mkldnn(nn.ModuleList([conv, conv, twin, embedding, head]))))
    assert fast[0] is fast[1]
    assert fast[4].weight is fast[3].weight
    fast[0].weight = torch.zeros(4, 4, 1, 1)
    assert fast[2].layer.weight is fast[0].layer.weight
    assert torch.equal(fast[2](torch.ones(4, 1, 1)).flatten(), twin.bias)


def test_attributes_and_parents_that_read_weights():
    conv = nn.Conv2d(4, 6, 3, 2)
    fast = to_mkldnn(conv)
    assert (fast.stride, fast.out_channels) == ((2, 2), 6)
    assert torch.equal(fast.weight, conv.weight)
    assert torch.equal(fast.bias, conv.bias)
    model, x = nn.TransformerEncoderLayer(256, 4, 512, batch_first=True).eval(), torch.randn(1, 9, 256)
    fast = to_mkldnn(model)
    assert_same(fast(x), model(x))
    assert "reads its weight" in actions(fast, "left")["linear1"]


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("fuse", [False, True])
def test_a_gradient_is_refused(fuse):
    x = torch.randn(1, 4, 3, 3)
    model = Lambda(lambda self, x: self.conv(x).relu_() + x, conv=nn.Conv2d(4, 4, 1)).eval()
    fast = to_mkldnn(model, example_inputs=(x,) if fuse else None)
    assert not fast(x).requires_grad
    with pytest.raises(RuntimeError, match="for inference"):
        fast(x.clone().requires_grad_()).sum().backward()
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="for inference"):
        fast(forward_ad.make_dual(x, x))


@pytest.mark.filterwarnings("ignore::mkldnn_py.RepackWarning")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_narrow_weights(dtype):
    model, x = nn.Sequential(nn.Conv2d(8, 8, 3), nn.Flatten(), nn.Linear(72, 2)), torch.randn(1, 8, 5, 5)
    for fast in (to_mkldnn(model, dtype), to_mkldnn(model).to(dtype)):
        assert fast[0].layer.weight.data_type is mk.to_data_type(dtype)
        torch.testing.assert_close(fast(x.to(dtype)), model(x).to(dtype), atol=0.03, rtol=0)


@pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore::torch.jit.TracerWarning")
def test_tracers_and_autocast_see_the_real_function():
    model, (x, other) = nn.Sequential(nn.Conv2d(4, 4, 1), nn.ReLU()).eval(), torch.randn(2, 1, 4, 3, 3)
    fast = to_mkldnn(model, example_inputs=(x,))
    for wrapped in (torch.jit.trace(fast, x), torch.compile(fast, backend="eager")):
        assert_same(wrapped(other), model(other))
    with torch.autocast("cpu"):
        assert_same(fast(x), model(x))


def mutates_input(self, x):
    x += self.a(x)
    return self.b(x)


def mutates_between(self, x):
    y = self.a(x)
    x.mul_(2)
    return y + x


def mutates_alias(self, x):
    y = self.a(x)
    flat = y.view(-1)
    y += self.b(x)
    return flat


def reads_before_relu(self, x):
    y = self.a(x)
    return y * 2, F.relu(y, inplace=True), y


def accumulates(self, x):
    total = torch.zeros(1, 4, 3, 3)
    total += self.a(x)
    return total


def counts(self, x):
    self.count = getattr(self, "count", 0) + 1
    return self.a(x) * self.count


@pytest.mark.parametrize(
    "function",
    [
        *(mutates_input, mutates_between, mutates_alias, reads_before_relu, accumulates, counts),
        lambda self, x: self.a(x) if isinstance(x, torch.Tensor) else self.b(x),
        lambda self, x: self.a(x) if x.sum() > 0 else self.b(x),
        lambda self, x: self.a(x) + torch.randn(3),
        lambda self, x: self.norm(self.a(x)) + self.a(x),
        lambda self, x: self.norm(self.a(x)) + self.norm(self.b(x)),
        lambda self, x: self.norm(y := self.a(x)) + y,
        lambda self, x: self.norm(self.a(x)) * self.norm.weight.sum(),
        lambda self, x: self.a(x.mean((2, 3), keepdim=True)) + x,
        lambda self, x: torch.add(self.a(x), x, alpha=3) + x.size(1),
        lambda self, x: self.a(x) + x.double(),
        lambda self, x: self.b(y := self.a(x)) + y,
        lambda self, x: (self.b(x) + (y := self.a(x)), y),
        lambda self, x: self.b(x) + self.a(x.mean(3, keepdim=True)),
        lambda self, x: F.leaky_relu(self.a(x), 0.3).view(4, 9)[:, 1:],
        lambda self, x: F.hardtanh(self.a(x) + self.b(x) + x, -0.5, max_val=0.25),
    ],
)
def test_fusion_keeps_the_meaning(function):
    model = ready(Lambda(function, a=nn.Conv2d(4, 4, 1), b=nn.Conv2d(4, 4, 3, padding=1), norm=nn.BatchNorm2d(4)))
    x = torch.randn(1, 4, 3, 3)
    fast = to_mkldnn(model, example_inputs=(x,))
    assert len(actions(fast, "converted")) == 2
    for seed, sign in enumerate((1, -1, 1)):
        results = []
        for runner in (fast, model):
            torch.manual_seed(seed)
            with torch.no_grad():
                results.append((runner(given := sign * x), given))
        assert_same(*results)


class OwnConv3d(nn.Conv3d):
    def __init__(self):
        super().__init__(4, 4, 3, padding=1, bias=False)


def norm_and_activation(self, x):
    return F.silu(F.batch_norm(x, self.mean, self.variance, training=False), inplace=True)


def frozen_norm(self, x):
    scale = self.variance.reshape(1, -1, 1, 1, 1).rsqrt()
    return x * scale + (1 - self.mean.reshape(1, -1, 1, 1, 1) * scale)


@pytest.mark.parametrize(("norm", "steps"), [(norm_and_activation, "batch_norm, silu"), (frozen_norm, "mul, add")])
def test_subclasses_and_norms_by_hand_are_fused(norm, steps):
    model = nn.Sequential(OwnConv3d(), Lambda(norm, mean=torch.randn(4), variance=torch.rand(4) + 1))
    fast, x = to_mkldnn(model), torch.randn(1, 4, 3, 3, 3)
    assert_same(fast(x), model(x))
    assert (type(fast[0]), actions(fast, "fused")) == (OwnConv3d, {"0": steps})


def test_an_example_finds_a_weight_that_a_function_uses():
    weight, bias = nn.Parameter(torch.randn(512, 600) / 20), nn.Parameter(torch.randn(600))
    model, x = Lambda(lambda self, x: torch.addmm(self.b, x, self.w).tanh(), w=weight, b=bias), torch.randn(3, 512)
    fast = to_mkldnn(model, example_inputs={"x": x})
    assert_same(fast(x), model(x))
    assert (list(actions(fast, "converted")), actions(fast, "fused")) == (["w"], {"w": "tanh"})
    assert torch.equal(fast.w, weight)


def test_a_hook_that_holds_the_original_needs_inplace():
    model, x = Lambda(lambda self, x: self.conv(x) * self.seen, conv=nn.Conv2d(4, 4, 1), seen=0), torch.randn(4, 3, 3)
    model.conv.register_forward_hook(lambda module, args, y: setattr(model, "seen", y))
    expected = model(x)
    with pytest.warns(UserWarning, match="inplace=True"):
        to_mkldnn(model)
    assert to_mkldnn(model, inplace=True) is model
    assert_same(model(x), expected)
    assert (type(model.seen), isinstance(model.conv, PackedLayer)) == (torch.Tensor, True)


def test_a_lock_and_a_file_are_shared(tmp_path):
    with open(tmp_path / "log", "w") as file:
        model = Lambda(None, conv=nn.Conv1d(1, 1, 1), lock=threading.Lock(), files=[file])
        fast = to_mkldnn(model)
    assert (fast.lock, fast.files, fast.files is model.files) == (model.lock, [file], False)


@pytest.mark.parametrize("tune", [None, False])
@not_sanitized
def test_no_input_size_repacks_a_weight(tune):
    model, before = nn.Sequential(nn.Conv2d(64, 256, 3), nn.Conv2d(256, 64, 1)), mk.stats()["weight_repacks"]
    fast = to_mkldnn(model, example_inputs=torch.randn(1, 64, 9, 9), tune=tune)
    for size in range(3, 60, 6):
        fast(torch.randn(1, 64, size, size))
    assert mk.stats()["weight_repacks"] == before


@pytest.mark.filterwarnings("ignore::mkldnn_py.RepackWarning")
@pytest.mark.parametrize("options", [{}, {"tune": True}, {"dtype": torch.bfloat16}])
@pytest.mark.parametrize("activation", [nn.ReLU(), nn.ReLU6(), nn.Hardswish(), nn.Hardsigmoid(), nn.MaxPool2d(2)])
def test_nan_stays(options, activation):
    model, x = ready(nn.Sequential(nn.Conv2d(16, 16, 1), nn.BatchNorm2d(16), activation)), torch.randn(1, 16, 4, 4)
    fast = to_mkldnn(model, example_inputs=x, **options)
    x[0, 3, 1, 2] = torch.nan
    assert torch.equal(fast(x).isnan(), model(x).isnan())


def test_a_layer_runs_once_for_a_value_that_is_used_twice(monkeypatch):
    runs, run = [], Operator.run
    monkeypatch.setattr(Operator, "run", lambda *arguments: runs.append(run(*arguments)))
    model, x = (
        Lambda(lambda self, x: (y := self.conv(x)) * y.sigmoid() + y.relu(), conv=nn.Conv2d(4, 4, 1)),
        torch.randn(1, 4, 3, 3),
    )
    assert_same(to_mkldnn(model)(x), model(x))
    assert len(runs) == 1


def test_an_error_in_the_model_closes_the_scope():
    def fails(self, x):
        self.kept = self.conv(x)
        raise KeyError

    fast, x = to_mkldnn(Lambda(fails, conv=nn.Conv2d(4, 4, 1))), torch.randn(1, 4, 3, 3)
    with pytest.raises(KeyError):
        fast(x)
    assert type(fast.kept) is type(fast.conv(x)) is torch.Tensor


@pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore::torch.jit.TracerWarning")
def test_whole_graph_tracers(tmp_path):
    model, (x, other) = (
        ready(nn.Sequential(nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4), nn.ReLU())),
        torch.randn(2, 1, 4, 3, 3),
    )
    fast = to_mkldnn(model)
    for wrapped in (torch.export.export(fast, (x,)).module(), torch.compile(fast, fullgraph=True, backend="aot_eager")):
        assert_same(wrapped(other), model(other))
    torch.jit.save(torch.jit.trace(fast, x), tmp_path / "model")
    assert_same(torch.jit.load(tmp_path / "model")(other), model(other))


def test_changes_after_fusion_are_noticed():
    model, x = ready(nn.Sequential(nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4), nn.LeakyReLU())), torch.randn(1, 4, 3, 3)
    fast = to_mkldnn(model, example_inputs=(x,))
    for change in (
        lambda m: setattr(m[2], "negative_slope", -2),
        lambda m: hooked(m[2]),
        lambda m: m.append(nn.Tanh().eval()),
    ):
        change(model)
        change(fast)
        assert_same(fast(x - 9), model(x - 9))
    for runner in (fast, model):
        runner[1].running_mean.numpy()[:] = 3
        runner[0].weight.data.mul_(2)
        runner[0].weight.detach().numpy()[0] = 1
    assert_same(fast(x), model(x))
    assert_same(fast.train()(x), model.train()(x))
    assert_same(fast.state_dict(), model.state_dict())


def test_nested_settings_and_type_checks():
    def function(self, x):
        y = self.norm(features := self.conv(x)) * self.config.gains["y"]
        return features if self.config.features else y

    config, x = types.SimpleNamespace(features=False, gains={"y": 1}), torch.randn(1, 4, 3, 3)
    model = ready(Lambda(function, conv=nn.Conv2d(4, 4, 1), norm=nn.BatchNorm2d(4), config=config))
    fast = to_mkldnn(model, example_inputs=(x,))
    fast(x)
    fast.config.gains["y"] = 5
    assert_same(fast(x), 5 * model(x))
    fast.config.features = True
    assert_same(fast(x), model.conv(x))
    model.function = lambda self, x: self.conv(x) + x if torch.is_tensor(x) else self.conv(x)
    assert_same(to_mkldnn(model, example_inputs=(0 * x,))(x), model(x))
    assert_same(torch.vmap(to_mkldnn(model.conv))(x), torch.vmap(model.conv)(x))


def test_tensor_functions():
    weight = torch.randn(8, 4, 3, 3)
    assert torch.equal(mkt.mkldnn_to_dense(mkt.dense_to_mkldnn(weight, torch.bfloat16)), weight.bfloat16())
    per_channel = torch.quantize_per_channel(weight, torch.rand(8) + 0.1, torch.arange(8), 0, torch.quint8)
    for value in (weight, torch.quantize_per_tensor(weight, 0.1, 3, torch.qint8), per_channel):
        packed = mkt.mkldnn_reorder_conv2d_weight(value, [1, 1], [1, 1], [1, 1], 2)
        assert mkt.mkldnn_to_dense(packed).dtype is value.dtype
        assert torch.equal(mkt.mkldnn_to_dense(packed, torch.float32), value.dequantize())
    assert [mkt.to_torch_dtype(mk.DataType[name], quantized=True) for name in ("s8", "u8")] == [
        torch.qint8,
        torch.quint8,
    ]
    assert mkt.to_torch_dtype(mk.DataType.s8) is torch.int8
    with pytest.raises(TypeError, match="undef"):
        mkt.to_torch_dtype(mk.DataType.undef)
