"""What could make a compiled model slower, or larger, than the eager one."""

import gc
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
import transformers
from compiling import assert_same, compiled, fresh_dynamo  # noqa: F401
from nets import ready
from torch import nn

import mkldnn_py as mk
from mkldnn_py.compiler import weights
from mkldnn_py.torch import explain
from mkldnn_py.torch.backend import lowering, program


def counter(monkeypatch, owner, name):
    seen, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: seen.append(1) or original(*arguments))
    return seen


@pytest.fixture
def packs(monkeypatch):
    return counter(monkeypatch, weights, "packed_for")


@pytest.fixture
def native_runs(monkeypatch):
    return counter(monkeypatch, program._Route, "run")


def small_net():
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.LeakyReLU(0.1), nn.Conv2d(8, 8, 3)
    return ready(nn.Sequential(*layers)).requires_grad_(False)


def test_shapes_and_graphs_share_one_packed_copy(packs, native_runs):
    model = small_net()
    for fast in (compiled(model), compiled(lambda x: model(x.sin()).cos()), compiled(model, dynamic=True)):
        for size in range(8, 30):
            fast(torch.randn(1, 3, size, 9))
    assert (len(packs), len(native_runs) >= 66) == (2, True)


def test_dynamic_shapes_leave_it_in_one_piece(native_runs):
    model, x = small_net(), torch.randn(2, 3, 9, 10)
    fast = compiled(model, dynamic=True)
    fast(x), native_runs.clear()
    assert_same(fast(x), model(x))
    assert len(native_runs) == 1
    model[2].negative_slope = 0.5
    assert_same(fast(x), model(x))


def test_generating_packs_each_weight_once(packs):
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=99, n_embd=32, n_layer=2, n_head=2)).eval()
    options = {"max_new_tokens": 6, "do_sample": False, "pad_token_id": 0}
    expected = model.generate(prompt := torch.tensor([[4, 3, 9]]), **options)
    model.forward = compiled(model.forward)
    assert_same(model.generate(prompt, **options), expected)
    assert len(packs) == 9


def test_threads_with_new_shapes(native_runs):
    model = small_net()
    fast = compiled(model, dynamic=True)
    inputs = [torch.randn(1, 3, 20, 21 + k) for k in range(40)]
    with torch.enable_grad():  # as in a new thread
        fast(inputs[0])
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(fast, inputs)), list(map(model, inputs)))
    assert len(native_runs) > 40


def test_many_modules_may_share_a_graph(packs, native_runs):
    def apply(layer, x):
        return layer(x).relu()

    layers, x, fast = [nn.Conv2d(4, 4, 1) for _ in range(40)], torch.randn(1, 4, 3, 3), compiled(apply)
    for _ in range(3):
        native_runs.clear()
        assert_same([fast(layer, x) for layer in layers], [apply(layer, x) for layer in layers])
    assert (len(packs), len(native_runs)) == (40, 40)


def test_weights_that_always_change_are_not_packed_again(packs):
    conv, x = nn.Conv2d(4, 4, 1), torch.randn(1, 4, 3, 3)
    fast = compiled(conv)
    for _ in range(5):
        conv.weight.add_(1)
        assert_same(fast(x), conv(x))
    assert len(packs) == 1


def test_a_weight_that_changes_inside_the_graph():
    first, second, x = nn.Conv2d(4, 4, 1), nn.Conv2d(4, 4, 1), torch.randn(1, 4, 3, 3)

    def function(x):
        y = first(x)
        first.weight.neg_(), second.weight.data.neg_()
        y = second(first(y))
        first.weight.neg_(), second.weight.data.neg_()
        return second(y)

    fast = compiled(function)
    for _ in range(3):
        assert_same(fast(x), function(x))


def test_the_packed_copy_goes_with_its_weight():
    fast, x = compiled(lambda weight, x: F.linear(x, weight)), torch.randn(2, 1024)
    before = mk.stats()["live_bytes"]
    fast(weight := nn.Parameter(torch.randn(1024, 1024)), x)
    assert mk.stats()["live_bytes"] > before + 4e6
    del weight
    gc.collect()
    assert mk.stats()["live_bytes"] < before + 1e6


def test_small_layers_stay_in_torch(monkeypatch):
    monkeypatch.undo()
    assert explain(nn.Linear(8, 8), torch.randn(2, 8)).left == [("linear", "its layers are too small to gain")]
    assert explain(nn.Linear(8, 8), torch.randn(lowering.WORTH_A_CALL // 64, 8)).partitions == [["linear"]]


def test_a_step_without_a_native_kernel_stays_in_torch(monkeypatch):
    from mkldnn_py.compiler import lowering as network_lowering

    monkeypatch.delitem(network_lowering.RULES, "MaxPool")
    found = explain(nn.Sequential(nn.Conv2d(4, 4, 1), nn.MaxPool2d(2)), torch.randn(1, 4, 4, 4))
    assert "no native kernel for its MaxPool" in dict(found.left)["convolution"]


def test_autocast_and_transforms_keep_their_meaning():
    conv, x = nn.Conv2d(4, 4, 1), torch.randn(2, 1, 4, 3, 3)
    with torch.autocast("cpu"):
        assert_same(compiled(conv)(x[0]), conv(x[0]))
    assert_same(compiled(torch.vmap(conv))(x), torch.vmap(conv)(x))
    with torch.inference_mode():
        assert_same(compiled(conv)(x[0].clone()), conv(x[0]))
