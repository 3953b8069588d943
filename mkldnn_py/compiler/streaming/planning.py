"""Make the plan of a stream, and the networks that it runs."""

import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from mkldnn_py.compiler import tracing
from mkldnn_py.compiler.listing import Listing
from mkldnn_py.compiler.streaming import caches, preludes
from mkldnn_py.compiler.streaming.plan import EXTENT, Carried, StreamPlan
from mkldnn_py.ir import checks
from mkldnn_py.ir.conditions import Condition
from mkldnn_py.ir.model import Blueprint, Node, Port, pruned
from mkldnn_py.ir.ops.operation import BOOL, F32, Form, Formed, with_size
from mkldnn_py.values.sizes import example_of, same, simplest

_TOKENS = ("decoder_input_ids", "decoder_inputs_embeds", "input_ids", "inputs_embeds")
_OF_THE_ENCODER = ("encoder", "cross_attention")
_BATCH, _ADDED, _PAST, _OTHER = 2, 3, 8, 14  # the sizes of an example, of which no two are equal by chance
_TOTAL, _ROOM = "mkldnn_py.positions", "mkldnn_py.room"


class Planned(NamedTuple):
    """Without caches that grow in place, a stream runs the network itself."""

    plan: StreamPlan
    blueprints: dict[str, Blueprint]  # the "step", and the "prelude" if there is one
    listings: dict[str, Listing]  # the usual program of each


def planned(blueprint: Blueprint, pairs: Mapping[str, str]) -> Planned:
    """Plan a stream in which these outputs become these inputs."""
    plan = _by_names(blueprint, pairs)
    results = {port.name: result for port, result in zip(blueprint.outputs, blueprint.results, strict=True)}
    finder, ports = caches.CacheFinder(blueprint, bool(plan.has_cache)), {port.name: port for port in blueprint.inputs}
    growths = {name: found for output, name in pairs.items() if (found := finder.growth(name, results[output]))}
    axes = {name: _growing_axis(ports[name], finder.readers[name]) for name in pairs.values()}
    forms = _traced(blueprint, plan, axes)
    carried = []
    for output, name in pairs.items():
        is_passed_on, start = results[output] == name, _start(ports, name, axes[name], forms, plan.tokens, pairs)
        is_fixed = is_passed_on or any(word in name for word in _OF_THE_ENCODER)
        carried.append(Carried(output, name, None if is_passed_on and finder.readers[name] else start, None, is_fixed))
    plan = plan._replace(carried=carried, counts_mask=_is_only_counted(plan.mask, finder.readers))
    if growths and forms and len(ports[plan.tokens].shape or ()) > 1:
        with contextlib.suppress(*tracing.NOT_TRACED):  # then they do not grow by one entry for each token
            return _with_caches(blueprint, plan, growths, forms)
    return Planned(plan, {}, {})


def _by_names(blueprint: Blueprint, pairs: Mapping[str, str]) -> StreamPlan:
    ranks = {port.name: len(port.shape or ()) for port in blueprint.inputs if port.name not in pairs.values()}
    tokens = next((name for name in (*_TOKENS, *ranks) if name in ranks), "")
    own = "decoder_" if tokens.startswith("decoder_") else ""
    wanted = {f"{own}attention_mask": 2, f"{own}position_ids": 2, "cache_position": 1}
    mask, positions, counter = (
        name if ranks.get(name) == rank and name != tokens and ranks[tokens] > 1 else ""
        for name, rank in wanted.items()
    )
    has_cache = "use_cache_branch" if "use_cache_branch" in ranks else ""
    remembered = [
        name for name in ranks if name != tokens and ("encoder" in name or (own and name == "attention_mask"))
    ]
    outputs = [port.name for port in blueprint.outputs]
    return StreamPlan((), tokens, mask, positions, counter, has_cache, remembered, False, (), outputs)


def _growing_axis(port: Port, readers: list[Node]) -> int | None:
    """Return the free axis along which a model joins more to an input."""
    for node in readers if port.shape else ():
        axis = node.attributes["axis"] if node.op == "Concat" else 2 if node.op == "Attention" else None
        is_past = node.op == "Concat" or port.name in node.inputs[4:6]
        if port.shape and axis is not None and is_past and isinstance(port.shape[axis % len(port.shape)], str):
            return int(axis % len(port.shape))
    return None


def _is_only_counted(name: str, readers: Mapping[str, list[Node]]) -> bool:
    own = readers.get(name, [])
    return bool(own) and all(
        node.op == "ReduceSum" or (node.op == "Cast" and _is_only_counted(node.outputs[0], readers)) for node in own
    )


def _traced(blueprint: Blueprint, plan: StreamPlan, axes: Mapping[str, int | None]) -> dict[str, Formed]:
    """Return the forms in a call after the first, or none if they cannot be told."""
    if not plan.tokens or checks.needs_stages(blueprint) or any(port.shape is None for port in blueprint.inputs):
        return {}
    tokens = next(port.shape for port in blueprint.inputs if port.name == plan.tokens) or ()
    added = tokens[1] if len(tokens) > 1 and isinstance(tokens[1], int) else _ADDED
    roles = {
        (plan.tokens, 1): added,
        (plan.positions, 1): added,
        (plan.counter, 0): added,
        (plan.mask, 1): _PAST + added,
    }
    roles |= {(name, axis): _PAST for name, axis in axes.items() if axis is not None}
    named = {
        size: roles[port.name, axis]
        for port in blueprint.inputs
        for axis, size in enumerate(port.shape or ())
        if (port.name, axis) in roles
    }
    inputs: list[Any] = []
    for port in blueprint.inputs:
        shape = [
            size if isinstance(size, int) else named.setdefault(size, _OTHER if axis else _BATCH)
            for axis, size in enumerate(port.shape or ())
        ]
        inputs.append(np.ones(shape, BOOL) if port.name == plan.has_cache else Form(shape, port.dtype))
    with contextlib.suppress(*tracing.NOT_TRACED):
        return tracing.fitting_forms(blueprint, inputs, [plan.has_cache])
    return {}


def _start(
    ports: Mapping[str, Port],
    name: str,
    growing: int | None,
    forms: Mapping[str, Formed],
    tokens: str,
    pairs: Mapping[str, str],
) -> list[Any] | None:
    """A free size is that of an input which has the same. Else the first is the batch, and any other is 0."""

    def sizes_of(name: str) -> list[Any]:
        return list(map(simplest, forms[name].shape) if forms else ports[name].shape or ())

    def is_same(a: Any, b: Any) -> bool:
        return bool(same(a, b) if forms else a == b)

    given = [
        (each, axis, size) for each in ports if each not in pairs.values() for axis, size in enumerate(sizes_of(each))
    ]
    start: list[Any] = []
    for axis, size in enumerate(sizes_of(name)):
        equal = [(each, own) for each, own, other in given if is_same(size, other)]
        free = (tokens, 0) if tokens and not any(isinstance(each, tuple) for each in start) else 0
        start.append(0 if axis == growing else size if isinstance(size, int) else equal[0] if equal else free)
    return None if ports[name].shape is None else start


def _with_caches(
    blueprint: Blueprint, plan: StreamPlan, growths: Mapping[str, caches.Growth], forms: Mapping[str, Formed]
) -> Planned:
    results = {port.name: result for port, result in zip(blueprint.outputs, blueprint.results, strict=True)}
    carried = [each._replace(axis=growths[each.input].axis) if each.input in growths else each for each in plan.carried]
    left_out = {each.output for each in carried if each.axis is not None or results[each.output] == each.input}
    outputs = [port for port in blueprint.outputs if port.name not in left_out]
    prelude = preludes.prelude_of(blueprint, () if plan.has_cache else plan.remembered, forms)
    before = {name for node in prelude.nodes for name in node.outputs}
    nodes = [node for node in caches.in_place(blueprint, growths) if node.outputs[0] not in before]
    given, is_carried = [results[port.name] for port in outputs], {each.output for each in carried}.__contains__
    for k, port in enumerate(outputs):
        if not is_carried(port.name):
            nodes.append(Node("Last", port.name, (given[k], EXTENT), (f"{given[k]}~last~{k}",), {}))
            given[k] = nodes[-1].outputs[0]
    grown = tuple(results[each.output] for each in carried if each.axis is not None)
    nodes.append(Node("After", EXTENT, grown, (done := f"{EXTENT}~done",), {}))
    inputs = (*_step_inputs(blueprint, plan, growths), *prelude.outputs)
    conditions = tuple(_for_rooms(each, blueprint, growths) for each in blueprint.conditions)
    ports = (*outputs, Port(done, F32, (0,)))
    step = pruned(Blueprint(inputs, ports, (*given, done), nodes, blueprint.constants, {}, conditions))
    blueprints = {"step": step} | ({"prelude": prelude} if prelude.nodes else {})
    examples = _examples(plan, growths, forms, inputs)
    listings = {
        name: tracing.free_listing(each, [examples[port.name] for port in each.inputs], checks.settings_of(each))
        for name, each in blueprints.items()
    }
    plan = plan._replace(carried=carried, prepared=prelude.results, results=[port.name for port in outputs])
    return Planned(plan, blueprints, listings)


def _step_inputs(blueprint: Blueprint, plan: StreamPlan, growths: Mapping[str, caches.Growth]) -> list[Port]:
    renamed = {name: (growth.axis, _ROOM) for name, growth in growths.items()} | {plan.mask: (1, _TOTAL)}
    ports: list[Any] = list(blueprint.inputs)
    added = next(port.shape[1] for port in ports if port.name == plan.tokens)
    return [
        *(
            port._replace(shape=with_size(port.shape, *renamed[port.name])) if port.name in renamed else port
            for port in ports
        ),
        Port(EXTENT, F32, (_TOTAL, added, "mkldnn_py.wanted", 0)),
    ]


def _for_rooms(condition: Condition, blueprint: Blueprint, growths: Mapping[str, caches.Growth]) -> Condition:
    """Return it with the length of a cache told by the extent."""
    extent = len(blueprint.inputs)
    lengths = {(k, growths[port.name].axis) for k, port in enumerate(blueprint.inputs) if port.name in growths}
    past: Condition = ((extent, 0), (extent, 1), -1, "*", "+")
    return tuple(term for old in condition for term in (past if old in lengths else (old,)))


def _examples(
    plan: StreamPlan, growths: Mapping[str, caches.Growth], forms: Mapping[str, Formed], ports: tuple[Port, ...]
) -> dict[str, Formed]:
    added = example_of(simplest(forms[plan.tokens].shape[1]))
    examples: dict[str, Formed] = {EXTENT: Form((_PAST + added, added, max(added - 1, 1), 0), F32)}
    for port in (port for port in ports if port.name != EXTENT):
        shape = tuple(example_of(simplest(size)) for size in forms[port.name].shape)
        shape = with_size(shape, growths[port.name].axis, 2 * _PAST + added + 1) if port.name in growths else shape
        examples[port.name] = np.ones(shape, BOOL) if port.name == plan.has_cache else Form(shape, port.dtype)
    return examples
