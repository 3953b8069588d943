"""Check a compiled partition against torch before it is trusted."""

from collections import ChainMap
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import fx

from mkldnn_py.torch.backend import lowering
from mkldnn_py.torch.backend.schedule import PartitionCall
from mkldnn_py.torch.tensors import agree, borrow

_TOLERANCE = 1e-3  # of the largest magnitude


def fault(call: PartitionCall, leaving: Collection[fx.Node], reference: dict[fx.Node, Any]) -> str | None:
    """Return what is wrong with a call, given torch's value for every node, and the results that torch will read.

    It runs on the first input, and again on random ones: a first input is often zeros, which hide most faults.
    """
    if any(layout.layout != "strided" for layout in call.kernel.outputs):
        return "oneDNN chose a layout in which its result cannot be checked"
    for node, layout in zip(call.outputs, call.kernel.outputs, strict=True):
        axes = zip(layout.shape, layout.strides or (), reference[node].stride(), strict=True)
        if node in leaving and any(size > 1 and ours != theirs for size, ours, theirs in axes):
            return "oneDNN cannot give its result the strides that torch does"
    if not _agrees(call, reference):
        return "oneDNN's result for the first input differed from torch's"
    if not _agrees(call, _on_random_inputs(call, reference)):
        return "oneDNN's result for a random input differed from torch's"
    return None


def _agrees(call: PartitionCall, values: Mapping[fx.Node, Any]) -> bool:
    results = call.kernel(*[borrow(values[node]) for node in call.inputs])
    return agree(list(map(torch.from_numpy, results)), [values[node] for node in call.outputs], _TOLERANCE)


def _on_random_inputs(call: PartitionCall, reference: dict[fx.Node, Any]) -> Mapping[fx.Node, Any]:
    """Return torch's values inside a call for positive inputs, which suit any op."""
    generator = torch.Generator().manual_seed(0)
    values: ChainMap[fx.Node, Any] = ChainMap({}, reference)
    for node in call.inputs:
        values[node] = 0.25 + torch.rand(reference[node].shape, generator=generator, dtype=torch.float32, device="cpu")
    # A matmul reads past the transpose of its operand, so that one is neither an input nor a member.
    passed = {source for node in call.nodes for source in node.all_input_nodes if source.op == "call_function"}
    for node in sorted(passed.union(call.nodes).difference(call.inputs)):
        values[node] = lowering.run(node, values)
    return values
