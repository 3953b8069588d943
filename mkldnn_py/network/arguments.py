"""Check what a network is called with against its inputs."""

import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mkldnn_py.errors import ArgumentError, ArgumentTypeError
from mkldnn_py.ir.model import Port, check_shapes
from mkldnn_py.reorder import contiguous
from mkldnn_py.tensor import read_values
from mkldnn_py.values import limits
from mkldnn_py.values.dtypes import Array


def in_order(ports: Sequence[Port], positional: Sequence[Any], named: Mapping[str, Any]) -> list[Array]:
    """Return an array of the right type for each input."""
    if named or len(positional) != len(ports):
        positional = _by_name(ports, positional, named)
    return [as_input(port, value) for port, value in zip(ports, positional, strict=True)]


def _by_name(ports: Sequence[Port], positional: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
    given = {port.name: value for port, value in zip(ports, positional, strict=False)}
    names, listed = {port.name: None for port in ports}, "; ".join(map(str, ports)) or "none"
    if any(isinstance(value, Mapping) for value in positional):
        raise ArgumentTypeError(f"Network: pass a dict of inputs as network(**inputs); it takes {listed}")
    if len(positional) > len(ports):
        raise ArgumentError(f"Network: {len(positional)} inputs were given, but it takes {len(ports)}: {listed}")
    for name in named:
        if name not in names or name in given:
            fault = "was given twice" if name in given else "is not one of its inputs"
            raise ArgumentError(f"Network: {reprlib.repr(name)} {fault}; it takes {listed}")
    given |= named
    if missing := [name for name in names if name not in given]:
        raise ArgumentError(f"Network: input {missing[0]!r} is missing; it takes {listed}")
    return [given[name] for name in names]


def as_input(port: Port, value: Any) -> Array:
    """Return a value as a contiguous array of the input's type."""
    if type(value) is not np.ndarray:
        is_literal = isinstance(value, (list, tuple, int, float)) and not isinstance(value, np.generic)
        if isinstance(value, (list, tuple)):
            _check_lengths(port, value)
        value, scales = read_values(value, "Network", f"input {port.name!r}")
        if scales is not None:
            raise ArgumentTypeError(f"Network: input {port.name!r} must be {port.dtype.name}, not quantized")
        if is_literal and (port.dtype.kind == "f" or np.array_equal(value, value.astype(port.dtype))):
            value = value.astype(port.dtype)  # Python's numbers have no type of their own
    if value.dtype != port.dtype:
        if value.dtype.newbyteorder("=") != port.dtype:
            raise ArgumentTypeError(
                f"Network: input {port.name!r} must be {port.dtype.name}, not {value.dtype}; convert it with .astype()"
            )
        value = value.astype(port.dtype)
    return contiguous(value)


def _check_lengths(port: Port, nested: Any) -> None:
    """Refuse lists of the wrong shape by their first items, before an array is made of them."""
    shape: list[int] = []
    while isinstance(nested, (list, tuple)) and len(shape) <= limits.NESTING:
        shape.append(len(nested))
        nested = nested[0] if nested else 0
    if isinstance(nested, (int, float)):
        check_shapes([port], {port.name: tuple(shape)})
