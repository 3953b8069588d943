"""What torch learned about the sizes of a model's inputs while it traced it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import sympy  # type: ignore[import-untyped]
import torch

from mkldnn_py.errors import UnsupportedError
from mkldnn_py.ir.conditions import Condition, Term
from mkldnn_py.ir.model import Blueprint, Port
from mkldnn_py.torch.exporting.tracing import Trace

Place = tuple[int, int]  # an input's position, and one of its axes

# By the names of SymPy's classes and torch's.
_OPERATOR_NAMES = {
    "+": "Add",
    "*": "Mul",
    "/": "IntTrueDiv FloatTrueDiv",
    "//": "FloorDiv CleanDiv",
    "%": "Mod PythonMod",
    "==": "Equality",
    "!=": "Unequality",
    "<": "StrictLessThan",
    "<=": "LessThan",
    ">": "StrictGreaterThan",
    ">=": "GreaterThan",
    "**": "Pow PowByNatural FloatPow",
    "floor": "floor FloorToInt",
    "ceil": "ceiling CeilToInt",
    "trunc": "TruncToInt TruncToFloat",
    "round": "RoundToInt",
    "sqrt": "OpaqueUnaryFn_sqrt",
    "log2": "OpaqueUnaryFn_log2",
    **{name: name.title() for name in ("and", "or", "not", "min", "max", "abs")},
}
_OPERATORS = {kind: name for name, kinds in _OPERATOR_NAMES.items() for kind in kinds.split()}
_TO_INTEGER = ("floor", "ceil", "trunc", "round")


class SizeKnowledge(NamedTuple):
    """The trace is the model's function where all the conditions hold."""

    free: list[list[Place]]  # the axes that change together
    firm: list[Condition]  # from the model's branches, and the caller's ranges
    assumed: list[Condition]  # by torch, often needlessly, as that a size is not 1


def with_sizes(
    blueprint: Blueprint, trace: Trace, names: Sequence[Mapping[int, str]]
) -> tuple[Blueprint, SizeKnowledge]:
    """Give the free axes of a network their `names`, and return what is known of them."""
    program = trace.program.exported_program
    given = [
        node for node in program.graph.find_nodes(op="placeholder") if node.name in program.graph_signature.user_inputs
    ]
    tensors = [node.meta["val"] for node in given if isinstance(node.meta.get("val"), torch.Tensor)]
    if not len(tensors) == len(blueprint.inputs) == len(names):
        raise UnsupportedError("export: only tensors can be inputs of a network, and only their sizes can be free")
    sizes = {
        (index, axis): size.node.expr
        for index, x in enumerate(tensors)
        for axis, size in enumerate(x.shape)
        if isinstance(size, torch.SymInt) and size.node.expr.free_symbols
    }
    if not sizes:
        return blueprint, SizeKnowledge([], [], [])
    labels = {
        place: names[place[0]].get(place[1]) or f"{blueprint.inputs[place[0]].name}_{place[1]}" for place in sizes
    }
    symbols, environment = _symbols(sizes), tensors[0].fake_mode.shape_env

    def conditions(facts: Any) -> list[Condition]:
        about_inputs = [fact for fact in map(environment.replace, facts) if set() < fact.free_symbols <= symbols.keys()]
        return list(dict.fromkeys(_terms(_as_bound(fact), symbols) for fact in about_inputs))

    tied = [(place, *_terms(size, symbols), "==") for place, size in sizes.items() if symbols.get(size) != (place,)]
    firm = conditions([*trace.branches, *_bounds(program.range_constraints, is_firm=True)])
    asserted = [each.expr for listed in environment.deferred_runtime_asserts.values() for each in listed]
    guards = [guard.expr for guard in environment.guards]
    assumed = conditions([*_bounds(program.range_constraints, is_firm=False), *guards, *asserted])
    firm += [*tied, *_roundings(program.graph, symbols)]
    knowledge = SizeKnowledge(_groups(sizes, labels), firm, [each for each in assumed if each not in firm])
    return _labelled(blueprint, sizes, labels), knowledge


def _symbols(sizes: Mapping[Place, Any]) -> dict[Any, Condition]:
    """Return each of torch's symbols in terms of the inputs' sizes, which may be multiples of it."""
    symbols: dict[Any, Condition] = {}
    for place, size in sorted(sizes.items(), key=lambda pair: not pair[1].is_Symbol):
        symbol = next(iter(size.free_symbols))
        offset, factor = size.subs(symbol, 0), size.coeff(symbol)
        if size.is_Symbol:
            symbols.setdefault(size, (place,))
        elif offset.is_Integer and factor.is_Integer and size == factor * symbol + offset:
            symbols.setdefault(symbol, (place, -int(offset), "+", int(factor), "//"))
    return symbols


def _as_bound(fact: Any) -> Any:
    """Write ``n == min(512, n)``, which is what a slice of a table leaves, as ``n <= 512``."""
    for size, least in (fact.args, fact.args[::-1]) if isinstance(fact, sympy.Equality) else ():
        if type(least).__name__ == "Min" and len(least.args) == 2 and size in least.args:
            return sympy.Le(size, least.args[1 - least.args.index(size)], evaluate=False)
    return fact


def _bounds(ranges: Mapping[Any, Any], is_firm: bool) -> Iterator[Any]:
    for size, bounds in ranges.items():
        if bounds.lower.is_Integer and bounds.lower > 0 and bool(bounds.lower > 2) == is_firm:
            yield sympy.Ge(size, bounds.lower, evaluate=False)
        if bounds.upper.is_Integer and is_firm:
            yield sympy.Le(size, bounds.upper, evaluate=False)


def _roundings(graph: torch.fx.Graph, symbols: Mapping[Any, Condition]) -> Iterator[Condition]:
    """Python rounds a size that it has worked out in float64, and the network one in float32. They must agree."""
    for node in graph.nodes:
        size = value.node.expr if isinstance(value := node.meta.get("val"), torch.SymInt) and node.users else None
        if _OPERATORS.get(type(size).__name__) in _TO_INTEGER and size.free_symbols <= symbols.keys():  # type: ignore[union-attr]
            yield (*_terms(size, symbols), *_terms(size, symbols, ("float32",)), "==")


def _terms(expression: Any, symbols: Mapping[Any, Condition], rounding: tuple[str, ...] = ()) -> Condition:
    if expression in symbols:
        return symbols[expression]
    if expression.is_Number:
        return (int(expression),) if expression.is_Integer else (float(expression), *rounding)
    kind = type(expression).__name__
    if kind not in (*_OPERATORS, "ToFloat", "Identity"):
        raise UnsupportedError(f"export: the model relies on {expression}, which a network cannot check; fix that size")
    first, *others = [_terms(operand, symbols, rounding) for operand in expression.args]
    step: tuple[Term, ...] = (_OPERATORS[kind], *rounding) if kind in _OPERATORS else ()
    return (*first, *[term for other in others for term in (*other, *step)]) if others else (*first, *step)


def _groups(sizes: Mapping[Place, Any], labels: Mapping[Place, str]) -> list[list[Place]]:
    """Join the axes that have one name, or that torch found to be equal."""
    groups: list[list[Place]] = []
    for place in sizes:
        alike = [g for g in groups if any(sizes[x] == sizes[place] or labels[x] == labels[place] for x in g)]
        groups = [*(group for group in groups if group not in alike), [*(x for group in alike for x in group), place]]
    return groups


def _labelled(blueprint: Blueprint, sizes: Mapping[Place, Any], labels: Mapping[Place, str]) -> Blueprint:
    by_symbol = {str(size): labels[place] for place, size in reversed(list(sizes.items()))}

    def relabelled(port: Port, index: int | None) -> Port:
        shape = [
            labels.get((index, axis))  # type: ignore[arg-type]
            or (
                re.sub(r"\bs\d+\b", lambda found: by_symbol.get(found[0], found[0]), size)
                if isinstance(size, str)
                else size
            )
            for axis, size in enumerate(port.shape or ())
        ]
        return port if port.shape is None else port._replace(shape=tuple(shape))

    inputs = tuple(relabelled(port, index) for index, port in enumerate(blueprint.inputs))
    return blueprint._replace(inputs=inputs, outputs=tuple(relabelled(port, None) for port in blueprint.outputs))
