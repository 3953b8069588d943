"""Bring the activations of a quantized model into one form: u8, which stays u8 wherever it is only moved or mapped."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mkldnn_py.compiler.passes.affine import affine_of, unsigned_affine
from mkldnn_py.compiler.passes.rewriting import Rewriter
from mkldnn_py.ir.inference import evaluate, forms_of
from mkldnn_py.ir.model import Node
from mkldnn_py.ir.ops.operation import F32, MISTAKES
from mkldnn_py.ir.ops.quantized import BYTES, DQ, S8, U8, Q
from mkldnn_py.values.dtypes import Array

Rule = Callable[[Rewriter, Node], list[Node] | str | None]

# Each result of these is one of the values of the first input, whichever increasing function is applied to those.
_PICKING = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Gather", "Expand", "MaxPool")
_MAPPING = (Q, DQ, "Activation", "Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Clip", "Erf", "Neg")
_EVERY_BYTE = np.arange(256, dtype=U8)


def _picks(node: Node | None) -> bool:
    return node is not None and node.op in _PICKING and node.attributes.get("outputs", 1) == 1


def with_first(node: Node, x: str, result: str) -> Node:
    """Return `node` with another first input and another result."""
    return node._replace(inputs=(x, *node.inputs[1:]), outputs=(result,))


def expand(rewriter: Rewriter, node: Node) -> list[Node] | None:
    """Write a QLinearConv or a QLinearMatMul as the float op between its conversions, and name a zero point of 0."""
    known = rewriter.values.known
    if (
        node.op == Q
        and not node.input(2)
        and (dtype := node.attributes.get("output_dtype", U8.name)) in ("uint8", "int8")
    ):
        zero = rewriter.new_constant("zero", np.zeros((), dtype))
        is_single = node.inputs[1] in known and known[node.inputs[1]].size == 1
        others = {name: value for name, value in node.attributes.items() if name != "output_dtype"}
        return [node._replace(inputs=(*node.inputs[:2], zero), attributes=others)] if is_single else None
    if node.op == DQ and not node.input(2) and (maker := rewriter.maker(node.inputs[0], Q)):
        made, is_single = affine_of(rewriter, maker), node.inputs[1] in known and known[node.inputs[1]].size == 1
        zero = rewriter.new_constant("zero", np.zeros((), made.dtype)) if made and is_single else ""
        return [node._replace(inputs=(*node.inputs[:2], zero))] if zero else None
    if node.op not in ("QLinearConv", "QLinearMatMul"):
        return None
    scales = [known.get(node.inputs[position]) for position in (1, 4, 6)]
    if any(scale is None or scale.dtype != F32 or scale.ndim > 1 for scale in scales):
        return None
    x_scale, weight_scale, scale = (known[node.inputs[position]] for position in (1, 4, 6))
    bias, is_conv = known.get(node.input(8)), node.op == "QLinearConv"
    if (
        x_scale.size != 1
        or scale.size != 1
        or known.get(node.inputs[5], weight_scale).size not in (1, weight_scale.size)
        or (node.input(8) and (bias is None or weight_scale.size not in (1, bias.size)))
    ):
        return None
    x, weight, result = (rewriter.new_name(node.outputs[0]) for _ in range(3))
    added = (
        () if bias is None else (rewriter.new_constant(node.inputs[8], bias.astype(F32) * (x_scale * weight_scale)),)
    )
    return [
        Node(DQ, node.name, node.inputs[:3], (x,), {}),
        Node(DQ, node.name, node.inputs[3:6], (weight,), {"axis": 0 if is_conv else -1}),
        Node("Conv" if is_conv else "MatMul", node.name, (x, weight, *added), (result,), node.attributes),
        Node(Q, node.name, (result, *node.inputs[6:8]), node.outputs, {}),
    ]


def without_signs() -> Rule:
    """Return a rule that gives each s8 activation a twin in u8, which is read in its place where that can be."""
    twins: dict[str, str] = {}

    def shifted(rewriter: Rewriter, node: Node, x: str, result: str) -> Node:
        zero = rewriter.values.known[node.inputs[2]]
        inputs = (x, node.inputs[1], rewriter.new_constant("zero", (zero.astype(np.int16) + 128).astype(U8)))
        return node._replace(inputs=inputs, outputs=(result,))

    def rule(rewriter: Rewriter, node: Node) -> list[Node] | None:
        affine, x, result = affine_of(rewriter, node), node.input(0), node.outputs[0]
        is_signed = affine is not None and affine.dtype == S8
        if is_signed and node.op == DQ and x in twins:
            return [shifted(rewriter, node, twins[x], result)]
        if (is_signed and node.op == Q) or (_picks(node) and x in twins):
            twins[result] = twin = rewriter.new_name(result)
            return [node, shifted(rewriter, node, x, twin) if is_signed else with_first(node, twins[x], twin)]
        return None

    return rule


def dequantize_later(rewriter: Rewriter, node: Node) -> list[Node] | None:
    """Pick from the bytes, and dequantize what was picked."""
    maker = rewriter.maker(node.inputs[0], DQ) if _picks(node) else None
    if maker is None or affine_of(rewriter, maker) is None:
        return None
    picked = rewriter.new_name(node.outputs[0])
    return [with_first(node, maker.inputs[0], picked), with_first(maker, picked, node.outputs[0])]


def quantize_sooner(rewriter: Rewriter, node: Node) -> list[Node] | None:
    """Quantize before a maximum or a concatenation, where the step before may do it for nothing."""
    if node.op != Q or affine_of(rewriter, node) is None:
        return None
    maker = rewriter.private_maker(node.inputs[0], "MaxPool", "Concat")
    if maker is None or maker.attributes.get("outputs", 1) != 1:
        return None
    parts = [with_first(node, name, rewriter.new_name(name)) for name in maker.inputs]
    return [*parts, maker._replace(inputs=tuple(part.outputs[0] for part in parts), outputs=node.outputs)]


class _Table(NamedTuple):
    """A value as a function of the u8 value `source`."""

    source: str
    values: Array
    steps: tuple[str, ...]  # between the conversions


def as_tables() -> Rule:
    """Return a rule that makes one LookUp of any way from bytes to bytes that has only numbers for other inputs."""
    tables: dict[str, _Table] = {}

    def table_of(rewriter: Rewriter, node: Node) -> _Table | None:
        known = rewriter.values.known
        if node.op == DQ and node.inputs[0] not in tables and unsigned_affine(rewriter, node):
            tables[node.inputs[0]] = _Table(node.inputs[0], _EVERY_BYTE, ())
        given = [tables[name] for name in node.inputs if name in tables]
        others = [known.get(name) for name in node.inputs if name and name not in tables]
        if node.op not in _MAPPING or len({table.source for table in given}) != 1:
            return None
        if not (affine_of(rewriter, node) if node.op in (Q, DQ) else all(x is not None and not x.ndim for x in others)):
            return None
        inputs = [tables[name].values if name in tables else known.get(name) for name in node.inputs]
        try:
            [values] = evaluate(node.op, inputs, node.attributes, forms_of(node.op, inputs, node.attributes))
        except MISTAKES:
            return None
        own = () if node.op in (Q, DQ) else (str(node.attributes.get("function", node.op)),)
        steps = (*given[0].steps[:1], *own)
        return _Table(given[0].source, values, steps) if values.shape == _EVERY_BYTE.shape else None

    def rule(rewriter: Rewriter, node: Node) -> list[Node] | str | None:
        if (table := table_of(rewriter, node)) is None:
            return None
        is_finite = table.values.dtype in BYTES or np.isfinite(table.values).all()
        if is_finite:
            tables[node.outputs[0]] = table
        if node.op != Q:
            return None
        if table.values.dtype == U8 and (table.values == _EVERY_BYTE).all():
            return table.source
        if table.steps in (("relu",), ("Clip",)):  # the layer before does that in its registers
            del tables[node.outputs[0]]
            return None
        return [
            Node("LookUp", node.name, (table.source, rewriter.new_constant("table", table.values)), node.outputs, {})
        ]

    return rule
