"""Plan where the parts of a concatenation of channels are made, so that joining them takes no copy."""

import itertools
from typing import NamedTuple

from mkldnn_py.compiler.passes.rewriting import Rewriter
from mkldnn_py.ir.ops import PACKED
from mkldnn_py.ir.ops.operation import F32
from mkldnn_py.ir.ops.quantized import U8


class Home(NamedTuple):
    """Some of the channels of a larger value, which lies channels-last."""

    whole: str
    first_channel: int


def plan_homes(rewriter: Rewriter) -> tuple[dict[str, Home], dict[str, Home]]:
    """Return the homes that values must be put in, and where each concatenation then finds its result.

    Later ones are planned first. So one that joins a run of a later one's parts, as in a DenseNet, is a view of it.
    """
    forms, makers = rewriter.values.forms, {node.outputs[0]: node.op for node in rewriter.nodes}
    homes: dict[str, Home] = {}
    joined: dict[str, Home] = {}
    for node in reversed(rewriter.nodes):
        name, parts = node.outputs[0], node.inputs
        if node.op != "Concat" or forms[name].dtype not in (F32, U8) or not 3 <= forms[name].ndim <= 5:
            continue
        if node.attributes["axis"] % forms[name].ndim != 1 or len(set(parts)) < len(parts):
            continue
        if not all(part in makers and all(forms[part].shape) for part in parts) or not any(
            makers[part] in PACKED for part in parts
        ):
            continue
        whole, start = homes.get(parts[0]) or homes.get(name) or Home(name, 0)
        starts = itertools.accumulate([forms[part].shape[1] for part in parts], initial=start)
        wanted = {part: Home(whole, first) for part, first in zip(parts, starts, strict=False)}
        if homes.keys().isdisjoint(parts) or wanted.items() <= homes.items():
            homes |= wanted
            joined[name] = Home(whole, start)
    return homes, joined
