"""The usual shapes of a model's inputs, as a user gives them."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from mkldnn_py.errors import ArgumentError
from mkldnn_py.ir.model import Blueprint, Port, check_shapes
from mkldnn_py.values.arguments import integers
from mkldnn_py.values.dtypes import Shape

InputShapes: TypeAlias = Mapping[str, Sequence[int]] | Sequence[int]


def expecting(blueprint: Blueprint, given: InputShapes | None) -> Blueprint:
    """Note the usual shapes."""
    names = [port.name for port in blueprint.inputs]
    listed = given if isinstance(given, Mapping) else {} if given is None else dict.fromkeys(names, given)
    if unknown := [name for name in listed if name not in names]:
        raise ArgumentError(f"input_shapes: there is no input {unknown[0]!r}; the inputs are {', '.join(names)}")
    expected: dict[str, Any] = {
        port.name: port.shape
        for port in blueprint.inputs
        if port.shape is not None and all(isinstance(size, int) for size in port.shape)
    }
    expected |= {
        **blueprint.expected,
        **{name: integers(shape, f"the shape of {name!r}", "input_shapes") for name, shape in listed.items()},
    }
    blueprint = blueprint._replace(inputs=_with_true_names(blueprint.inputs, expected), expected=expected)
    check_shapes(blueprint.inputs, expected, "input_shapes")
    return blueprint


def _with_true_names(ports: tuple[Port, ...], expected: Mapping[str, Shape]) -> tuple[Port, ...]:
    """Where the usual shapes give one name two sizes, the model has misnamed them: tell them apart."""
    sizes = collections.defaultdict(set)
    for port in ports:
        for name, size in zip(port.shape or (), expected.get(port.name, ()), strict=False):
            sizes[name].add(size)
    return tuple(
        port._replace(
            shape=port.shape
            and tuple(
                f"{port.name}_{axis}" if isinstance(size, str) and len(sizes[size]) > 1 else size
                for axis, size in enumerate(port.shape)
            )
        )
        for port in ports
    )
