"""Map ATen ops to ops of oneDNN Graph. An op is mapped only if every one of its arguments is."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import fx

from mkldnn_py.graph import Graph, LogicalTensor
from mkldnn_py.onednn import activations

aten = torch.ops.aten
_POOLED_POSITIONS = 1024  # pooling adds them one by one in f32, so its error grows with their number


class Unmapped(Exception):
    """The op stays in torch, for this reason."""


class Lowering:
    """Adds the ops for one node to a graph."""

    def __init__(self, graph: Graph, tensor_of: Callable[[fx.Node], LogicalTensor], name: str) -> None:
        self.graph, self.tensor_of, self.name = graph, tensor_of, name

    def __call__(self, kind: str, *inputs: Any, **attributes: Any) -> LogicalTensor:
        tensors = [self._tensor(value) for value in inputs if value is not None]
        return self.graph.op(kind, *tensors, name=self.name, **attributes)

    def _tensor(self, value: Any) -> LogicalTensor:
        if isinstance(value, fx.Node):
            return self.tensor_of(value)
        if isinstance(value, LogicalTensor):
            return value
        return self.graph.constant(value if isinstance(value, torch.Tensor) else np.asarray(value, np.float32))


def shape_of(node: fx.Node) -> tuple[int, ...]:
    """Return the shape of the tensor that `node` gives."""
    return tuple(node.meta["val"].shape)


def _need(condition: object, what: str) -> None:
    if not condition:
        raise Unmapped(f"{what} is not mapped")


def convolution(op: Lowering, x: Any, weight: Any, bias: Any, *geometry: Any) -> LogicalTensor:
    """Add the op for the arguments of ``aten.convolution``."""
    stride, padding, dilation, transposed, output_padding, groups = geometry
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    if transposed:
        return op("conv_transpose", x, weight, bias, output_padding=output_padding, **options)
    return op("conv", x, weight, bias, **options)


def _matmul(op: Lowering, a: fx.Node, b: fx.Node, bias: Any = None) -> LogicalTensor:
    swapped = b.target is aten.t.default and len(shape_of(b)) == 2
    return op("matmul", a, b.args[0] if swapped else b, bias, transpose_b=swapped)


def _addmm(op: Lowering, bias: Any, a: Any, b: Any, beta: Any, alpha: Any) -> LogicalTensor:
    _need(beta == alpha == 1 and shape_of(bias) == shape_of(b)[1:], "a scaled or broadcast term")
    return _matmul(op, a, b, bias)


def _or_default(value: Any, default: float, count: int) -> Any:
    return np.full(count, default) if value is None else value


def _trains(rest: Sequence[Any]) -> bool:
    """Read the arguments that follow a batch norm's tensors: [training], momentum and epsilon."""
    return len(rest) == 3 and bool(rest[0])


def _batch_norm(op: Lowering, x: Any, weight: Any, bias: Any, mean: Any, variance: Any, *rest: Any) -> LogicalTensor:
    _need(not _trains(rest), "training mode")
    count = shape_of(x)[1]
    return op(
        "batch_norm", x, _or_default(weight, 1, count), _or_default(bias, 0, count), mean, variance, epsilon=rest[-1]
    )


def _layer_norm(op: Lowering, x: Any, shape: Any, weight: Any, bias: Any, eps: float) -> LogicalTensor:
    _need(len(shape) == 1, "a norm over several axes")
    return op("layer_norm", x, _or_default(weight, 1, shape[0]), _or_default(bias, 0, shape[0]), epsilon=eps)


def _group_norm(
    op: Lowering, x: Any, weight: Any, bias: Any, _n: int, count: int, _hw: int, *rest: Any
) -> LogicalTensor:
    return op(
        "group_norm", x, _or_default(weight, 1, count), _or_default(bias, 0, count), groups=rest[0], epsilon=rest[1]
    )


def _max_pool(op: Lowering, x: Any, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil: bool) -> LogicalTensor:
    _need(not ceil and set(dilation) == {1} and len(shape_of(x)) == 4, "ceil_mode, dilation or an unbatched input")
    return op("max_pool", x, kernel=kernel, stride=stride or None, padding=padding)


def _avg_pool(op: Lowering, x: Any, kernel: Any, stride: Any, padding: Any, *rest: Any) -> LogicalTensor:
    ceil, count_padding, divisor = rest
    _need(not ceil and divisor is None and len(shape_of(x)) == 4, "ceil_mode, a divisor or an unbatched input")
    return op("avg_pool", x, kernel=kernel, stride=stride or None, padding=padding, exclude_pad=not count_padding)


def _upsample(mode: str) -> Callable[..., LogicalTensor]:
    def lower(op: Lowering, x: Any, sizes: Any, *rest: Any) -> LogicalTensor:
        # For whole factors, torch's ways of placing a sample agree with oneDNN's half-pixel one.
        factors = [new / old for new, old in zip(sizes, shape_of(x)[2:], strict=True)]
        whole = all(
            factor.is_integer() and given in (None, factor) for factor, given in zip(factors, rest[-2:], strict=True)
        )
        _need(whole and not any(rest[:-2]), "align_corners or a fractional factor")
        return op("interpolate", x, sizes=sizes, mode=mode)

    return lower


def _binary(kind: str) -> Callable[..., LogicalTensor]:
    def lower(op: Lowering, a: Any, b: Any, alpha: Any = 1) -> LogicalTensor:
        _need(alpha == 1, "alpha")
        return op(kind, a, b)

    return lower


def _reduce(kind: str) -> Callable[..., LogicalTensor]:
    def lower(op: Lowering, x: Any, axes: Any, keep: bool, dtype: Any = None) -> LogicalTensor:
        _need(axes and dtype is None, "a reduction of everything, or to another type")
        return op(kind, x, axes=axes, keep_dims=keep)

    return lower


def _mean(op: Lowering, x: Any, axes: Any, keep: bool, dtype: Any = None) -> LogicalTensor:
    """Map a mean over a small image to pooling, which reads a convolution's result as it lies."""
    shape = shape_of(x)
    whole_image = len(shape) == 4 and sorted(axis % 4 for axis in axes or ()) == [2, 3]
    if whole_image and keep and dtype is None and shape[2] * shape[3] <= _POOLED_POSITIONS:
        return op("avg_pool", x, kernel=shape[2:])
    return _reduce("reduce_mean")(op, x, axes, keep, dtype)


def _activation(function: str) -> Callable[..., LogicalTensor]:
    def lower(op: Lowering, x: Any, *arguments: Any) -> LogicalTensor:
        step = activations.recognise("torch", function, *arguments)
        found = step and activations.graph_op(step)
        if not found:
            raise Unmapped(f"{function} with {', '.join(map(repr, arguments))} is not mapped")
        kind, attributes = found
        return op(kind, x, **attributes)

    return lower


def _simple(kind: str, *names: str) -> Callable[..., LogicalTensor]:
    return lambda op, x, *values: op(kind, x, **dict(zip(names, values, strict=False)))


_RULES: dict[Any, Callable[..., LogicalTensor]] = {
    **{getattr(aten, form.name).default: _activation(form.name) for _, form in activations.spellings("torch")},
    aten.gelu.default: _simple("gelu", "approximate"),  # the Graph op says why it lacks the approximation
    aten.silu.default: lambda op, x: op("multiply", x, op("sigmoid", x)),  # the pattern that oneDNN fuses
    aten.add.Tensor: _binary("add"),
    aten.sub.Tensor: _binary("subtract"),
    aten.mul.Tensor: _binary("multiply"),
    aten.div.Tensor: _binary("divide"),
    aten.maximum.default: _binary("maximum"),
    aten.minimum.default: _binary("minimum"),
    aten.convolution.default: convolution,
    aten.addmm.default: _addmm,
    aten.mm.default: _matmul,
    aten.bmm.default: _matmul,
    aten.avg_pool2d.default: _avg_pool,
    aten._softmax.default: _simple("softmax", "axis"),  # its last argument is for half inputs, which are not mapped
    aten._log_softmax.default: _simple("log_softmax", "axis"),
    aten.mean.dim: _mean,
    aten.sum.dim_IntList: _reduce("reduce_sum"),
    aten.amax.default: _reduce("reduce_max"),
    aten.amin.default: _reduce("reduce_min"),
    aten.cat.default: lambda op, tensors, axis: op("concat", *tensors, axis=axis),
    aten.upsample_nearest2d.default: _upsample("nearest"),
    aten.upsample_bilinear2d.default: _upsample("linear"),
}
# These return several tensors, and are mapped when only the first is used.
_FIRST_RESULT: dict[Any, Callable[..., LogicalTensor]] = {
    aten.native_batch_norm.default: _batch_norm,
    aten._native_batch_norm_legit_no_training.default: _batch_norm,
    aten.native_layer_norm.default: _layer_norm,
    aten.native_group_norm.default: _group_norm,
    aten.max_pool2d_with_indices.default: _max_pool,
}


def simplify(graph: fx.Graph) -> None:
    """Drop what tracing left unread, and make one node of an op with several results and the node that takes the first.

    Other unread ops stay, as they may raise or draw random numbers.
    """
    for node in reversed(graph.nodes):
        if not node.users and (is_view(node) or node.target in (operator.getitem, aten.empty.memory_format)):
            graph.erase_node(node)
    for node in [node for node in graph.nodes if node.target in _FIRST_RESULT]:
        if [(user.target, *user.args[1:]) for user in node.users] == [(operator.getitem, 0)]:
            [first] = node.users
            node.meta = {"val": first.meta["val"], "first_result": True}
            first.replace_all_uses_with(node)
            graph.erase_node(first)


def is_view(node: fx.Node) -> bool:
    """Tell whether `node` only looks at its input in another way."""
    return bool(getattr(node.target, "is_view", False))


def run(node: fx.Node, values: Mapping[fx.Node, Any]) -> Any:
    """Run a node in torch."""
    if node.op == "get_attr":
        return getattr(node.graph.owning_module, str(node.target))
    args, kwargs = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
    result = node.target(*args, **kwargs)  # type: ignore[operator]
    return result[0] if "first_result" in node.meta else result


def is_float(node: fx.Node) -> bool:
    """Tell whether the value of a node is an ordinary f32 tensor that oneDNN can describe."""
    value = node.meta.get("val")
    plain = isinstance(value, torch.Tensor) and value.is_cpu and value.layout is torch.strided
    return plain and value.dtype is torch.float32 and value.ndim <= 6 and value.numel() > 0  # type: ignore[union-attr]


def is_inference_norm(node: fx.Node) -> bool:
    """Tell whether `node` is a batch norm that uses its running statistics, and gives only its result."""
    is_norm = "first_result" in node.meta and _FIRST_RESULT[node.target] is _batch_norm
    return is_norm and not _trains(arguments(node)[5:])


def arguments(node: fx.Node) -> list[Any]:
    """Return all the arguments of an ATen op by position, with their defaults."""
    rest = node.target._schema.arguments[len(node.args) :]  # type: ignore[union-attr]
    return [*node.args, *(node.kwargs.get(argument.name, argument.default_value) for argument in rest)]


def lower(node: fx.Node, op: Lowering) -> LogicalTensor:
    """Add the ops that do what `node` does, or raise `Unmapped`."""
    rule = (_FIRST_RESULT if "first_result" in node.meta else _RULES).get(node.target)
    if rule is None:
        raise Unmapped("it is a view" if is_view(node) else "it has no mapping")
    if not all(map(is_float, (node, *node.all_input_nodes))):
        raise Unmapped("only non-empty f32 tensors on the CPU are mapped")
    return rule(op, *arguments(node))
