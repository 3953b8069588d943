"""Run a partition as a network, on our own kernels."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mkldnn_py.compiler import weights
from mkldnn_py.compiler.passes.simplifying import simplified
from mkldnn_py.compiler.tracing import listing_for, programs_of
from mkldnn_py.graph.op import Op
from mkldnn_py.graph.partitions import Partition
from mkldnn_py.ir.model import Blueprint, Node, Port
from mkldnn_py.ir.ops.operation import F32, INT64, Form
from mkldnn_py.reorder import contiguous
from mkldnn_py.values import activations
from mkldnn_py.values.dtypes import FLOATS, Array


class _Translation:
    """Collects the nodes for the ops of a partition. Values of any float type are computed in float32."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.constants: dict[str, Any] = {}
        self.makers: dict[str, Node] = {}

    def __call__(self, op: str, *inputs: str | Array, **attributes: Any) -> str:
        """Add a node, and return its result. An array becomes a constant."""
        names = tuple(x if isinstance(x, str) else self.constant(x) for x in inputs)
        result = f"value {len(self.nodes)}"
        self.nodes.append(Node(op, op, names, (result,), attributes))
        self.makers[result] = self.nodes[-1]
        return result

    def constant(self, values: Array) -> str:
        self.constants[name := f"constant {len(self.constants)}"] = values
        return name


def _window(op: Op) -> dict[str, Any]:
    given = op.lowered
    return {"strides": given["strides"], "pads": (*given["pads_begin"], *given["pads_end"])}


def _convolution(add: _Translation, op: Op, x: str, *others: str) -> str:
    rank, given = len(op.output.shape), op.lowered
    geometry = {**_window(op), "dilations": given["dilations"], "group": given["groups"]}
    if op.kind == "conv_transpose":
        return add("ConvTranspose", x, *others, output_padding=given["output_padding"], **geometry)
    if given["data_format"] == "NCX":
        return add("Conv", x, *others, **geometry)
    result = add("Conv", add("Transpose", x, perm=(0, rank - 1, *range(1, rank - 1))), *others, **geometry)
    return add("Transpose", result, perm=(0, *range(2, rank), 1))


def _matmul(add: _Translation, op: Op, left: str, right: str, bias: str = "") -> str:
    def oriented(x: str, side: int) -> str:
        rank = len(op.inputs[side].shape)
        is_swapped = op.lowered[("transpose_a", "transpose_b")[side]]
        return add("Transpose", x, perm=(*range(rank - 2), rank - 1, rank - 2)) if is_swapped else x

    a, b = add.makers.get(left), add.makers.get(right)
    if a and b and all(x.op == "DequantizeLinear" and add.constants[x.inputs[1]].size == 1 for x in (a, b)):
        sums = add("MatMulInteger", oriented(a.inputs[0], 0), oriented(b.inputs[0], 1), a.inputs[2], b.inputs[2])
        product = add("Mul", add("Cast", sums, to=F32.name), add("Mul", a.inputs[1], b.inputs[1]))
    else:
        product = add("MatMul", oriented(left, 0), oriented(right, 1))
    return add("Add", product, bias) if bias else product


def _pool(add: _Translation, op: Op, x: str) -> str:
    if op.kind == "max_pool":
        return add("MaxPool", x, kernel_shape=op.lowered["kernel"], outputs=1, **_window(op))
    counts_padding = int(not op.lowered["exclude_pad"])
    return add("AveragePool", x, kernel_shape=op.lowered["kernel"], count_include_pad=counts_padding, **_window(op))


def _group_norm(add: _Translation, op: Op, x: str, *affine: str) -> str:
    channels = op.output.shape[1]
    given = affine or (np.ones(channels, F32), np.zeros(channels, F32))
    return add("GroupNormalization", x, *given, num_groups=op.lowered["groups"], epsilon=op.lowered["epsilon"])


def _interpolate(add: _Translation, op: Op, x: str) -> str:
    mode = "nearest" if op.lowered["mode"] == "nearest" else "linear"
    return add("Resize", x, "", "", np.array(op.output.shape, INT64), mode=mode, nearest_mode="round_prefer_ceil")


def _conversion(add: _Translation, op: Op, x: str) -> str:
    name, integers = ("QuantizeLinear", op.output) if op.kind == "quantize" else ("DequantizeLinear", op.inputs[0])
    scales, zeros = np.array(op.lowered["scales"], F32), np.array(op.lowered["zps"], integers.dtype)
    return add(name, x, scales, zeros, axis=op.lowered.get("axis", 0))


def _activation(add: _Translation, op: Op, x: str) -> str:
    step = activations.recognise("graph", op.kind, **op.lowered)
    assert step is not None
    return add("Activation", x, function=step.name, alpha=step.alpha, beta=step.beta)


def _reduction(add: _Translation, op: Op, x: str) -> str:
    name = op.kind.title().replace("_", "")
    return add(name, x, np.array(op.lowered["axes"], INT64), keepdims=int(op.lowered["keep_dims"]))


def _as(name: str, *attributes: str) -> Callable[..., str]:
    """Return the rule for an op that has the inputs and these attributes of one of a network."""
    return lambda add, op, *inputs: add(name, *inputs, **{key: op.lowered[key] for key in attributes})


_RULES: dict[str, Callable[..., str]] = {
    **{spelling.name: _activation for _, spelling in activations.spellings("graph")},
    **{f"reduce_{name}": _reduction for name in ("sum", "mean", "max", "min", "prod")},
    **{kind: _as(kind[:3].title()) for kind in ("add", "subtract", "multiply", "divide", "maximum", "minimum")},
    **dict.fromkeys(("conv", "conv_transpose"), _convolution),
    **dict.fromkeys(("max_pool", "avg_pool"), _pool),
    **dict.fromkeys(("quantize", "dequantize"), _conversion),
    **dict.fromkeys(("reorder", "cast"), _as("Identity")),
    "matmul": _matmul,
    "batch_norm": _as("BatchNormalization", "epsilon"),
    "layer_norm": _as("LayerNormalization", "epsilon"),
    "group_norm": _group_norm,
    "softmax": _as("Softmax", "axis"),
    "log_softmax": _as("LogSoftmax", "axis"),
    "concat": _as("Concat", "axis"),
    "interpolate": _interpolate,
    "reshape": lambda add, op, x: add("Reshape", x, np.array(op.output.shape, INT64)),
    "transpose": lambda add, op, x: add("Transpose", x, perm=op.attributes["order"]),
}


def _blueprint(partition: Partition, inputs: Sequence[Port]) -> Blueprint:
    add = _Translation()
    names = {key: add.constant(values) for key, values in partition.constants.items()}
    names |= {int(port.name): port.name for port in inputs}
    for x in partition.inputs:
        if x.data_type in FLOATS and x.dtype != F32:
            names[x.id] = add("Cast", names[x.id], to=F32.name)
    for op in partition.ops:
        result = _RULES[op.kind](add, op, *[names[x.id] for x in op.inputs])
        if op.kind == "cast":  # which still rounds
            result = add("Cast", add("Cast", result, to=op.output.dtype.name), to=F32.name)
        names[op.output.id] = result
    results = [
        add("Cast", names[x.id], to=x.dtype.name) if x.data_type in FLOATS else names[x.id] for x in partition.outputs
    ]
    ports = tuple(Port(name, x.dtype, x.shape) for name, x in zip(results, partition.outputs, strict=True))
    return weights.packed(simplified(Blueprint(tuple(inputs), ports, tuple(results), add.nodes, add.constants, {})))


def on_own_kernels(partition: Partition) -> Callable[[Sequence[Array]], list[Array]]:
    """Return a function from the variable inputs of a partition to its outputs."""
    ports = [Port(str(x.id), x.dtype, x.shape) for x in partition.inputs if not x.constant]
    programs = programs_of(blueprint := _blueprint(partition, ports))
    programs.add(listing_for(blueprint, [Form(x.shape, x.dtype) for x in partition.inputs if not x.constant], ()))
    return lambda inputs: programs.run(list(map(contiguous, inputs)))
