"""What makes a blueprint valid, whether it comes from ONNX or from a file of ours."""

import inspect
import math
from collections.abc import Iterator, Mapping, Sequence

from mkldnn_py.ir.model import Blueprint, Node, Port
from mkldnn_py.ir.ops import OPS
from mkldnn_py.ir.ops.elementwise import COMPARISONS
from mkldnn_py.ir.ops.operation import Formed, is_float
from mkldnn_py.values import cache, limits


def call_mistake(node: Node) -> str | None:
    """Say what is wrong with a node's op, the number of its inputs or the names of its attributes."""
    return _call_mistake(node.op, tuple(map(bool, node.inputs)), tuple(node.attributes))


@cache.memoized(256)
def _call_mistake(op: str, present: tuple[bool, ...], attributes: tuple[str, ...]) -> str | None:
    if op not in OPS:
        return "there is no such op here"
    parameters = inspect.signature(OPS[op].meaning).parameters.values()
    named = {each.name: each.default is each.empty for each in parameters if each.kind is each.KEYWORD_ONLY}
    required = [each.default is each.empty for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
    if any(each.kind is each.VAR_POSITIONAL for each in parameters):
        required += [True] * (len(present) - len(required))
    if unknown := [name for name in attributes if name not in named and name not in OPS[op].passed_on]:
        return f"its attribute {unknown[0]!r} is not known here"
    if missing := [name for name, is_required in named.items() if is_required and name not in attributes]:
        return f"it lacks its attribute {missing[0]!r}"
    given = [*present, *[False] * (len(required) - len(present))]
    if len(given) > len(required) or any(needs and not has for needs, has in zip(required, given, strict=True)):
        return "it has the wrong number of inputs"
    return None


def dataflow_mistakes(blueprint: Blueprint) -> Iterator[str]:
    """Yield what is wrong with the way in which values are made and read."""
    made: set[str] = set()
    sources = Node("", "", (), (*[port.name for port in blueprint.inputs], *blueprint.constants), {})
    if "" in sources.outputs:
        yield "an input or a constant has no name"
    for node in (sources, *blueprint.nodes):
        yield from (f"{node} reads {name!r} before it is made" for name in node.inputs if name and name not in made)
        for name in filter(None, node.outputs):
            if name in made:
                yield f"the value {name!r} is made twice"
            made.add(name)
    yield from (f"nothing makes the output {name!r}" for name in blueprint.results if name not in made)


def is_setting(port: Port) -> bool:
    """Tell whether an input is so small that its values may decide shapes, as a Resize's sizes do."""
    sizes = [size if isinstance(size, int) else math.inf for size in port.shape or ()]
    return port.shape is not None and len(sizes) <= 1 and math.prod(sizes) <= limits.SETTING_ELEMENTS


def deciding(nodes: Sequence[Node]) -> set[str]:
    """Return the values whose elements decide shapes."""
    found: set[str] = set()
    for node in reversed(nodes):
        found.update(filter(None, map(node.input, OPS[node.op].shaping)))
        if not found.isdisjoint(node.outputs):
            found.update(read_for_values(node))
    return found


def settings_of(blueprint: Blueprint) -> set[str]:
    """Return the small inputs whose values decide shapes."""
    return {port.name for port in blueprint.inputs if is_setting(port)} & deciding(blueprint.nodes)


def needs_stages(blueprint: Blueprint) -> bool:
    """Tell whether a network takes more than one program for a call: it has loops, or sizes that follow from data."""
    from_data = {port.name for port in blueprint.inputs if not is_setting(port)}
    for node in blueprint.nodes:
        if OPS[node.op].form is None or not from_data.isdisjoint(map(node.input, OPS[node.op].shaping)):
            return True
        if not from_data.isdisjoint(read_for_values(node)):
            from_data.update(filter(None, node.outputs))
    return False


def read_for_values(node: Node) -> list[str]:
    """Return the inputs of which a node needs more than the shape and the type."""
    return [name for position, name in enumerate(node.inputs) if name and position not in OPS[node.op].measured]


def looks_for_nan(nodes: Sequence[Node], forms: Mapping[str, Formed]) -> bool:
    """Tell whether a model deals with NaN itself: it tests for one, or chooses values by comparing floats."""
    compared: set[str] = set()
    for node in nodes:
        compares = node.op in COMPARISONS and is_float(forms[node.inputs[0]].dtype)
        if node.op in ("IsNaN", "IsInf") or (compares and node.inputs[0] == node.inputs[1]):
            return True
        if node.op == "Where" and node.inputs[0] in compared:
            return True
        if compares or not compared.isdisjoint(node.inputs):
            compared.update(node.outputs)
    return False
