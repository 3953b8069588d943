"""What programs do to any torch model must do the same to a converted one."""

import concurrent.futures
import copy
import io
import sys

import pytest
import torch
import torch.utils.mkldnn
from nets import Lambda, ready
from random_modules import assert_same
from torch import nn
from torch.testing import assert_close

from mkldnn_py.torch import MkldnnTensor, aten, to_mkldnn

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore::mkldnn_py.RepackWarning")


def make(bias=True):
    return ready(
        nn.Sequential(nn.Conv2d(4, 4, 3, padding=1, bias=bias), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 4, 1))
    )


def image():
    return torch.randn(1, 4, 5, 5)


def swap_and_restore(model):
    kept, model[0].weight = model[0].weight, nn.Parameter(torch.zeros(4, 4, 3, 3))
    model[0].weight = kept


@pytest.mark.parametrize(
    "habit",
    [
        lambda m: m.to("cpu").float().cpu().share_memory(),
        lambda m: m.half().half().float(),
        lambda m: m.to(memory_format=torch.channels_last),
        lambda m: setattr(m[0], "weight", nn.Parameter(m[0].weight)),
        swap_and_restore,
        lambda m: m.state_dict()["0.weight"].data.fill_(0.5),
        lambda m: m[0].weight[0].data.zero_(),
        lambda m: m[0].weight.detach().data.mul_(2),
        lambda m: torch.from_dlpack(m[0].weight.detach()).zero_(),
        lambda m: m[0].weight.transpose_(2, 3),
        lambda m: m[0].weight.set_(torch.ones(4, 4, 3, 3)),
        lambda m: m[3].weight.copy_(torch.Tensor(m[0].weight)[..., :1, :1]),
        lambda m: m.load_state_dict(m.state_dict(), assign=True),
    ],
)
@torch.no_grad()
def test_habits_with_weights(habit):
    model, x = make(), image()
    fast = to_mkldnn(model)
    for each in (model, fast):
        habit(each)
    assert_same([fast(x), *fast.state_dict().values()], [model(x), *model.state_dict().values()])
    assert type(fast[0].weight) is MkldnnTensor
    assert isinstance(fast[0].weight, nn.Parameter)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_an_assigned_state_keeps_its_type(dtype):
    fast, other, x = to_mkldnn(make()), make().to(dtype), image().to(dtype)
    fast.load_state_dict(other.state_dict(), assign=True)
    assert {x.dtype for x in fast.parameters()} == {dtype}
    assert_close(fast(x), other(x), atol=0.05, rtol=0)


def test_a_traced_model_is_saved_with_its_weights():
    model, x = Lambda(lambda self, x: self.used(x), used=make(), unused=make()), image()
    torch.jit.save(torch.jit.trace(to_mkldnn(model), x), file := io.BytesIO())
    loaded = torch.jit.load(io.BytesIO(file.getvalue()))
    assert_close(loaded(x), model(x))
    assert_close(loaded.state_dict(), model.state_dict())


class Scaling(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.total = x.sum()
        return x * factor

    @staticmethod
    def backward(ctx, gradient):
        return None, ctx.total


class Passing(Scaling):
    @staticmethod
    def forward(ctx, x, factor):
        return x.relu()


def test_an_autograd_function_keeps_its_gradient_or_raises():
    factor, x, conv = torch.ones((), requires_grad=True), image(), nn.Conv2d(4, 4, 1)
    to_mkldnn(Lambda(lambda self, x: Scaling.apply(self.conv(x), factor), conv=conv))(x).sum().backward()
    assert_close(factor.grad, conv(x).sum())
    with pytest.raises(RuntimeError, match="for inference"):
        to_mkldnn(Lambda(lambda self, x: Passing.apply(self.conv(x), factor) + 1, conv=conv))(x)


def test_threads_inside_a_call():
    def function(self, x):
        y = self.conv(x).relu()
        return list(pool.map(lambda use: use(y), [self.conv, torch.sin, self.conv, torch.cos]))

    model, x, interval = (
        Lambda(function, conv=nn.Conv2d(4, 4, 1).requires_grad_(False)),
        image(),
        sys.getswitchinterval(),
    )
    fast = to_mkldnn(model)
    sys.setswitchinterval(1e-6)
    try:
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            for _ in range(100):
                assert_same(fast(x), model(x))
    finally:
        sys.setswitchinterval(interval)


class Marked(torch.Tensor):
    pass


def increment(y):
    return y.add_(1)


def test_no_wrapper_leaves_by_a_script_or_a_subclass():
    scripted = torch.jit.script(increment)
    model = Lambda(lambda self, x: [scripted(self.conv(x)), self.conv(x).as_subclass(Marked)], conv=nn.Conv2d(4, 4, 1))
    assert_same(to_mkldnn(model)(x := image()), model.requires_grad_(False)(x))


def test_an_interrupt_does_not_leak_wrappers_from_other_models():
    def interrupted(self, x):
        if x is not None:
            raise KeyboardInterrupt

    first = to_mkldnn(Lambda(interrupted))
    with pytest.raises(KeyboardInterrupt):
        first(1)
    assert type(to_mkldnn(make())(image())) is torch.Tensor
    first(None)


def test_a_folded_state_without_metadata_and_then_a_dense_one():
    model, x = make(bias=False), image()
    folded = nn.Sequential(nn.utils.fuse_conv_bn_eval(model[0], model[1]), nn.Identity(), *model[2:])
    fast = to_mkldnn(make(bias=False), example_inputs=x)
    for state in (folded.state_dict(), model.state_dict()):
        fast.load_state_dict(dict(state))
        assert_close(fast(x), model(x))


@pytest.mark.parametrize("bias", [False, True])
def test_a_state_that_only_lacks_its_norms_erases_none(bias):
    model, x = make(bias), image()
    fast = to_mkldnn(model, example_inputs=x)
    state = {name: value for name, value in model.state_dict().items() if not name.startswith("1.")}
    assert "1.weight" in fast.load_state_dict(state, strict=False).missing_keys
    with pytest.raises(RuntimeError, match="Missing key"):
        fast.load_state_dict(state)
    assert_close(fast(x), model(x))


def test_atens_own_functions_take_our_tensors():
    x, model = image(), make()
    ours = aten.dense_to_mkldnn(x)
    assert ours.layout is x.to_mkldnn().layout
    assert_close(torch.utils.mkldnn.to_mkldnn(copy.deepcopy(model))(ours).to_dense(), model(x))
    assert_close(torch.mkldnn_max_pool2d(ours, [2, 2]).to_dense(), torch.max_pool2d(x, 2))
    assert_close(torch.zeros_like(x).to_mkldnn().copy_(ours).to_dense(), x)
    assert ours.copy_((2 * x).to_mkldnn()) is ours
    assert_close(ours.to_dense(), 2 * x)


def test_native_code_that_only_reads_gets_an_error_too():
    with torch._C.DisableTorchFunctionSubclass(), pytest.raises(RuntimeError, match="Cannot access data pointer"):
        to_mkldnn(make())[0].weight.const_data_ptr()
