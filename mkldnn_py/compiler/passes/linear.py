"""Make linear layers of the products that have a constant matrix, and one layer of those that share an input."""

import collections
from collections.abc import Hashable

import numpy as np

from mkldnn_py.compiler.passes.rewriting import Rewriter, either_order
from mkldnn_py.ir.model import Node
from mkldnn_py.ir.ops.operation import F32
from mkldnn_py.values.blocked import PANEL

JOINED = " + "  # stands between the names of layers that run as one
_LAYERS = ("Linear", "BlockedLinear")


def recognise(rewriter: Rewriter, node: Node) -> list[Node] | None:
    """Replace a MatMul, or a Gemm that adds no more than a bias, by a Linear."""
    matrix = rewriter.values.known.get(node.input(1)) if node.op in ("MatMul", "Gemm") else None
    if matrix is None or matrix.ndim != 2 or matrix.dtype != F32:
        return None
    x, given = node.inputs[0], node.attributes
    weight = node.inputs[1] if given.get("transB") else rewriter.transposed(node.inputs[1])
    if node.op == "MatMul":
        return [Node("Linear", node.name, (x, weight), node.outputs, {})]
    term, beta = rewriter.values.known.get(node.input(2)), given.get("beta", 1.0)
    outputs = len(rewriter.values.known[weight])
    is_bias = term is not None and term.dtype == F32 and term.shape in ((), (1,), (outputs,), (1, 1), (1, outputs))
    if given.get("transA") or given.get("alpha", 1.0) != 1 or (node.input(2) and not is_bias):
        return None
    bias = () if term is None or not beta else (rewriter.new_constant(node.inputs[2], np.resize(term * beta, outputs)),)
    return [Node("Linear", node.name, (x, weight, *bias), node.outputs, {})]


def join_siblings(rewriter: Rewriter) -> None:
    """Run the linear layers that read one value, as q, k and v or a gate and its partner do, as one and a Split."""
    rewriter.forget_unread()
    known, followed = rewriter.values.known, _followed(rewriter)
    groups = collections.defaultdict(list)
    for node in rewriter.nodes:
        if node.outputs[0] not in followed and (kind := _kind_of(rewriter, node)):
            groups[node.inputs[0], kind].append(node)
    siblings = {node.outputs[0]: group for group in groups.values() if len(group) > 1 for node in group}

    def rule(rewriter: Rewriter, node: Node) -> list[Node] | None:
        if (group := siblings.get(node.outputs[0])) is None:
            return None
        if node.outputs != group[0].outputs:
            return []
        shapes = [each.attributes.get("shape") or known[each.inputs[1]].shape for each in group]
        inputs, sizes = [*node.inputs[:2], node.input(2), *node.inputs[3:]], [shape[0] for shape in shapes]
        for k in range(1, len(inputs)):  # only a bias can be absent
            parts = [known.get(each.input(k), np.zeros(size, F32)) for each, size in zip(group, sizes, strict=True)]
            inputs[k] = rewriter.new_constant(node.inputs[1], np.concatenate(parts))
        for each in group:
            rewriter.forget(each.inputs[1])
        attributes = node.attributes and {**node.attributes, "shape": (sum(sizes), shapes[0][1])}
        whole, listed = rewriter.new_name(node.outputs[0]), rewriter.new_constant("sizes", np.array(sizes))
        outputs = tuple(each.outputs[0] for each in group)
        return [
            Node(node.op, JOINED.join(each.name for each in group), tuple(inputs), (whole,), attributes),
            Node("Split", node.name, (whole, listed), outputs, {"axis": -1, "outputs": len(group)}),
        ]

    rewriter.rewrite(rule)


def _followed(rewriter: Rewriter) -> set[str]:
    """Return the values whose layers would lose a fused activation. One that gates a sibling is not among them."""
    sources = {node.outputs[0]: node.inputs[0] for node in rewriter.nodes if node.op in _LAYERS}
    activated = {node.outputs[0]: node.inputs[0] for node in rewriter.nodes if node.op == "Activation"}
    gates = {
        activated[gate]
        for node in rewriter.nodes
        for gate, other in (either_order(node) if node.op == "Mul" else ())
        if other in sources and sources.get(activated.get(gate, "")) == sources[other]
    }
    return set(activated.values()) - gates


def _kind_of(rewriter: Rewriter, node: Node) -> Hashable:
    """Return what layers must share to be joined, if a node is one that can be."""
    known = rewriter.values.known
    if (
        node.op not in _LAYERS
        or rewriter.readers[node.inputs[1]] > 1
        or not all(x in known for x in node.inputs[1:] if x)
    ):
        return None
    count, length = node.attributes.get("shape") or known[node.inputs[1]].shape
    parts = tuple((known[name].shape[1:], known[name].dtype) for name in (node.inputs[1], *node.inputs[3:]))
    is_whole = node.op == "Linear" or count % PANEL == 0
    return is_whole and (length, parts, node.attributes.get("bits"), node.attributes.get("rounds"))
