"""Make linear layers of the products that have a constant matrix, and one layer of those that share an input."""

import collections

import numpy as np

from mkldnn_py.compiler.passes.rewriting import Rewriter
from mkldnn_py.ir.model import Node
from mkldnn_py.ir.ops.operation import F32

JOINED = " + "  # stands between the names of layers that run as one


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
    """Run the linear layers that read one value, as attention's q, k and v do, as one layer and a Split."""
    rewriter.forget_unread()
    known = rewriter.values.known
    followed = {node.inputs[0] for node in rewriter.nodes if node.op == "Activation"}  # these would lose a fused step
    groups = collections.defaultdict(list)
    for node in rewriter.nodes:
        if node.op == "Linear" and node.outputs[0] not in followed and rewriter.readers[node.inputs[1]] == 1:
            groups[node.inputs[0], known[node.inputs[1]].shape[1]].append(node)
    siblings = {node.outputs[0]: group for group in groups.values() if len(group) > 1 for node in group}

    def rule(rewriter: Rewriter, node: Node) -> list[Node] | None:
        if (group := siblings.get(node.outputs[0])) is None:
            return None
        if node.outputs != group[0].outputs:
            return []
        weights = [known[each.inputs[1]] for each in group]
        biases = [
            known.get(each.input(2), np.zeros(len(weight), F32)) for each, weight in zip(group, weights, strict=True)
        ]
        joined = [rewriter.new_constant(node.inputs[1], np.concatenate(parts)) for parts in (weights, biases)]
        sizes, whole = (
            rewriter.new_constant("sizes", np.array(list(map(len, weights)))),
            rewriter.new_name(node.outputs[0]),
        )
        for each in group:
            rewriter.forget(each.inputs[1])
        outputs = tuple(each.outputs[0] for each in group)
        return [
            Node("Linear", JOINED.join(each.name for each in group), (node.inputs[0], *joined), (whole,), {}),
            Node("Split", node.name, (whole, sizes), outputs, {"axis": -1, "outputs": len(group)}),
        ]

    rewriter.rewrite(rule)
