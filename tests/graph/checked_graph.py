"""A graph builder that computes each op in torch, in float64, beside it."""

import numpy as np
import torch
import torch.nn.functional as F
from support import normal

from mkldnn_py.graph import Graph, LogicalTensor


def ranked(name):
    return lambda x, *inputs, **attributes: getattr(F, f"{name}{x.ndim - 2}d")(x, *inputs, **attributes)


def conv(x, *inputs, channels_last=False, **attributes):
    y = ranked("conv")(x.movedim(-1, 1) if channels_last else x, *inputs, **attributes)
    return y.movedim(1, -1) if channels_last else y


def along(values, x, axis):
    return torch.tensor(values, dtype=torch.float64).reshape([-1 if k == axis else 1 for k in range(x.ndim)])


def quantize(x, scale, zero_point=0, dtype="u8"):
    return (torch.round(x / scale) + zero_point).clamp(*{"u8": (0, 255), "s8": (-128, 127)}[dtype])


def interpolate(x, sizes, mode="nearest"):
    return F.interpolate(x, sizes, mode="nearest-exact" if mode == "nearest" else ["", "bi", "tri"][x.ndim - 3] + mode)


TORCH = {
    "conv": conv,
    "conv_transpose": ranked("conv_transpose"),
    "matmul": lambda a, b, bias=0, transpose_b=False: a @ (b.mT if transpose_b else b) + bias,
    "max_pool": lambda x, kernel, **options: ranked("max_pool")(x, kernel, **options),
    "avg_pool": lambda x, kernel, exclude_pad=False, **k: ranked("avg_pool")(
        x, kernel, count_include_pad=not exclude_pad, **k
    ),
    "batch_norm": lambda x, weight, bias, mean, variance: F.batch_norm(x, mean, variance, weight, bias),
    "layer_norm": lambda x, *affine: F.layer_norm(x, x.shape[-1:], *affine),
    "group_norm": lambda x, *affine, groups: F.group_norm(x, groups, *affine),
    "softmax": lambda x, axis=-1: x.softmax(axis),
    "log_softmax": lambda x, axis=-1: x.log_softmax(axis),
    "reduce_sum": lambda x, axes, keep_dims=False: x.sum(axes, keep_dims),
    "reduce_mean": lambda x, axes, keep_dims=False: x.mean(axes, keep_dims),
    "reduce_max": lambda x, axes, keep_dims=False: x.amax(axes, keep_dims),
    "reduce_min": lambda x, axes, keep_dims=False: x.amin(axes, keep_dims),
    "reduce_prod": lambda x, axes, keep_dims=False: x.prod(axes, keep_dims),
    "concat": lambda *inputs, axis: torch.cat(inputs, axis),
    "interpolate": interpolate,
    "reshape": lambda x, shape: x.reshape(shape),
    "transpose": lambda x, order: x.permute(order),
    "reorder": lambda x: x,
    "leaky_relu": lambda x, alpha=0.01: F.leaky_relu(x, alpha),
    "quantize": quantize,
    "dequantize": lambda q, scale, zero_point=0, axis=None: (q - zero_point) * along(scale, q, axis),
}


class Checked:
    def __init__(self, rng):
        self.rng, self.graph, self.values, self.arrays, self.outputs = rng, Graph(), {}, [], []

    def keep(self, tensor, value):
        self.values[tensor.id] = torch.as_tensor(value).double()
        return tensor

    def input(self, *shape, array=None):
        self.arrays.append(normal(self.rng, *shape) if array is None else array)
        return self.keep(self.graph.input(LogicalTensor.like(self.arrays[-1])), self.arrays[-1].copy())

    def constant(self, array):
        return self.keep(self.graph.constant(array), array)

    def weight(self, *shape):
        return self.constant(np.asarray(normal(self.rng, *shape) / np.float32(np.sqrt(np.prod(shape[1:])))))

    def positive(self, *shape):
        return self.constant(np.asarray(self.rng.uniform(0.5, 2, shape), np.float32))

    def __getattr__(self, kind):
        function = TORCH.get(kind) or getattr(F, kind, None) or getattr(torch, kind)

        def add(*inputs, **attributes):
            value = function(*[self.values[x.id] for x in inputs], **attributes)
            return self.keep(self.graph.op(kind, *inputs, **attributes), value)

        return add

    def output(self, *tensors):
        self.graph.output(*tensors)
        self.outputs += tensors

    def check(self, policy="fusion", tolerance=1e-4):
        run = self.graph.compile(policy)
        for _ in range(2):  # the second run reads the packed constants
            for actual, tensor in zip(run(*self.arrays), self.outputs, strict=True):
                expected = self.values[tensor.id].numpy()
                assert actual.shape == expected.shape
                np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max(initial=1))
        return run


class Scrambled(Checked):
    """Its inputs and outputs have their axes in any order in memory, and some of its inputs are constants."""

    def laid_out(self, array):
        order = self.rng.permutation(array.ndim)
        return array.transpose(order).copy().transpose(np.argsort(order))

    def input(self, *shape, array=None):
        array = self.laid_out(normal(self.rng, *shape) if array is None else array)
        return self.constant(array) if self.rng.random() < 0.2 else super().input(array=array)

    def output(self, *tensors):
        likes = [LogicalTensor.like(self.laid_out(np.empty(x.shape, x.dtype))) for x in tensors]
        super().output(*[x.with_layout(strides=like.strides) for x, like in zip(tensors, likes, strict=True)])
