"""An exported model is the model's own function at every size that it accepts."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from building import assert_near
from torch import nn

import mkldnn_py as mk
from mkldnn_py.torch import export

FREE = ({0: "batch", 2: "height", 3: "width"},)


class Function(nn.Module):
    def __init__(self, *steps):
        super().__init__()
        self.steps = steps

    def forward(self, x):
        for step in self.steps:
            x = step(x)
        return x


def exported(folder, function, example, dynamic_shapes=FREE):
    model = function if isinstance(function, nn.Module) else Function(function)
    export(model.eval(), example, folder / "net", dynamic_shapes=dynamic_shapes)
    return mk.Network(folder / "net")


def random_step(rng):
    """Return a function that keeps three channels."""
    a, b, size = int(rng.integers(1, 4)), int(rng.integers(1, 4)), int(rng.integers(2, 30))
    factor, tiny, flag = float(rng.choice([0.5, 0.7, 1.3, 2, 3])), 10.0 ** -int(rng.integers(6, 13)), bool(a % 2)
    weight, mode = torch.tensor(rng.standard_normal((3, 3, a, b), np.float32)), rng.choice(["constant", "replicate"])
    steps = [
        lambda x: F.conv2d(x, weight, stride=b, padding=a // 2),
        lambda x: F.max_pool2d(x, a + 1, b, ceil_mode=flag),
        lambda x: F.avg_pool2d(x, a + 1, b, (a + 1) // 2, ceil_mode=flag, count_include_pad=b > 1),
        lambda x: F.adaptive_avg_pool2d(x, (a + 2, b + 3)),
        lambda x: F.adaptive_max_pool2d(x, (a + 3, b + 2)),
        lambda x: F.pad(x, (a, 0, 1, b), str(mode)),
        lambda x: F.pad(x, (0, -x.shape[3] % (a + 1), 0, -x.shape[2] % (b + 1))),
        lambda x: x[:, :, a:, ::b],
        lambda x: x[:, :, -size:, : x.shape[3] // 2 + 1],
        lambda x: x.chunk(a + 1, 2)[0],
        lambda x: F.interpolate(x, scale_factor=factor),
        lambda x: F.interpolate(x, (size, x.shape[3] + a), mode="nearest-exact" if flag else "nearest"),
        lambda x: F.interpolate(x, scale_factor=factor, mode="bilinear", align_corners=flag),
        lambda x: x * 2 if x.shape[2] > size else x - 1,
        lambda x: x + 1 if x.shape[3] % (a + 1) else x.flip(3),
        lambda x: x.relu() if x.shape[0] == 1 else x,
        lambda x: x / x.shape[2] ** 0.5,
        lambda x: (x * 0 + tiny).log() + x,
    ]
    return steps[rng.integers(len(steps))]


@pytest.mark.parametrize("seed", [pytest.param(seed, marks=[pytest.mark.large] * (seed >= 6)) for seed in range(16)])
def test_a_random_module_matches_or_raises(tmp_path, seed):
    rng = np.random.default_rng(seed)
    model, example = Function(*[random_step(rng) for _ in range(4)]), torch.randn(2, 3, 40, 36)
    try:
        network = exported(tmp_path, model, example)
    except mk.UnsupportedError as error:
        assert len(str(error)) < 700
        return
    assert_near(network(example), model(example).numpy(), 1e-4)
    for batch, height, width in rng.integers(1, [4, 90, 90], (40, 3)).tolist():
        x = torch.randn(batch, 3, height, width)
        try:
            expected, result = model(x).numpy(), network(x)
        except (mk.Error, RuntimeError):
            continue
        assert_near(result, expected, 1e-4)


def test_pools_and_resizes_are_right_at_every_size(tmp_path):
    def function(x):
        pooled = F.adaptive_avg_pool2d(x, (7, 3)), F.adaptive_max_pool2d(x, (2, 5))
        return *pooled, F.interpolate(x, (46, 22)), *x.split([1, 2], 1)

    network = exported(tmp_path, function, torch.randn(2, 3, 14, 15))
    for shape in [(1, 3, 14, 26), (3, 3, 5, 2), (17, 3, 31, 40), (1, 3, 1, 1)]:
        x = torch.randn(shape)
        for result, expected in zip(network(x), function(x), strict=True):
            assert_near(result, expected.numpy())


def test_a_call_on_the_other_side_of_a_branch_is_refused(tmp_path):
    network = exported(tmp_path, lambda x: x + 1 if x.shape[2] < 500 else x, torch.randn(2, 3, 8, 8))
    assert (network(np.zeros((1, 3, 499, 1), np.float32)) == 1).all()
    mk.compile_network(network.path, tmp_path / "again")
    for each in (network, mk.Network(tmp_path / "again")):
        with pytest.raises(ValueError, match="height < 500, but height is 500"):
            each(np.zeros((1, 3, 500, 1), np.float32))


def test_a_range_that_the_caller_gave_holds(tmp_path):
    network = exported(tmp_path, torch.neg, torch.randn(4), ({0: torch.export.Dim("length", min=3, max=9)},))
    assert network([1.0] * 9).tolist() == [-1] * 9
    for length in (2, 10):
        with pytest.raises(ValueError, match=f"length is {length}"):
            network([1.0] * length)


def test_small_constants_and_small_results_keep_their_digits(tmp_path):
    def function(x):
        return x / (x.abs() + 1e-8), x * (1 + 1e-6), x.log1p(), x.expm1(), F.logsigmoid(x * 1e12 - 200), x % 0.3

    x = torch.tensor([0, 1e-9, -3e-12, 0.5])
    for result, expected in zip(exported(tmp_path, function, torch.rand(4), None)(x), function(x), strict=True):
        np.testing.assert_allclose(result, expected, rtol=5e-7, atol=1e-37)


@pytest.mark.parametrize("function", [lambda x: x if x.sum() > 0 else -x, lambda x: torch.linalg.svdvals(x)])
def test_a_failure_is_short_and_names_the_line(tmp_path, capfd, function):
    with pytest.raises(mk.UnsupportedError, match=f"{__file__}, line [0-9]+") as caught:
        exported(tmp_path, function, torch.randn(3, 3), None)
    assert len(str(caught.value)) < 700 and "to_mkldnn" in str(caught.value)
    assert capfd.readouterr() == ("", "")


def test_arguments_that_are_dicts_and_flags(tmp_path):
    class Model(nn.Module):
        def forward(self, negate, parts):
            return parts["a"] - parts["b"] if negate else parts["a"]

    example = True, {"a": torch.ones(3), "b": torch.ones(3)}
    network = exported(tmp_path, Model(), example, (None, {"a": {0: "length"}, "b": {0: "length"}}))
    assert [port.shape for port in network.inputs] == [("length",)] * 2
    assert network([5.0], [2.0]).tolist() == [3]


TABLE = torch.arange(28.0).reshape(7, 4)
WRAPPING = [
    lambda i: TABLE[i],
    lambda i: TABLE.index_fill(0, i, 2.0),
    lambda i: TABLE.t().index_fill(-1, i, TABLE[1, 1]),
]
REFUSING = [
    lambda i: F.embedding(i.int(), TABLE),
    lambda i: F.embedding_bag(i[None], TABLE),
    lambda i: F.one_hot(i, 7),
    lambda i: TABLE.index_select(0, i),
    lambda i: TABLE[:, 0].gather(0, i),
    lambda i: TABLE[:, 0].scatter(0, i, i.float()),
    lambda i: TABLE[:, 0].scatter(0, i, 2.0),
    lambda i: TABLE[:, 0].scatter_add(0, i, i.float()),
    lambda i: TABLE[:, 0].scatter_reduce(0, i, i.float(), "sum"),
    lambda i: TABLE.t().index_add(-1, i, TABLE[i].t(), alpha=3),
    lambda i: TABLE.index_copy(0, i, -TABLE[i]),
]


def test_a_negative_index_is_refused_where_torch_refuses_it(tmp_path):
    functions = [*WRAPPING, *REFUSING]
    example = torch.tensor([[1, 2, 4]] * len(functions))
    net = exported(tmp_path, lambda x: [f(i) for f, i in zip(functions, x, strict=True)], example, ({1: "count"},))

    indices = torch.tensor([[6, 0, 3, 2]] * len(functions))
    indices[: len(WRAPPING), 0] = -1
    for result, function, own in zip(net(indices), functions, indices, strict=True):
        np.testing.assert_allclose(result, function(own), 1e-6)
    for row in range(len(WRAPPING), len(functions)):
        for bad in (-1, 7):
            wrong = indices.clone()
            wrong[row, 0] = bad
            with pytest.raises((IndexError, RuntimeError)):
                functions[row](wrong[row])
            with pytest.raises(IndexError):
                net(wrong)


def test_the_length_of_a_table_of_positions_is_named(tmp_path):
    net = exported(tmp_path, lambda x: x + TABLE[: x.shape[0]], torch.ones(3, 4), ({0: "tokens"},))
    assert_near(net(np.zeros((7, 4), np.float32)), TABLE.numpy())
    with pytest.raises(ValueError, match="tokens <= 7, but tokens is 8"):
        net(np.zeros((8, 4), np.float32))
