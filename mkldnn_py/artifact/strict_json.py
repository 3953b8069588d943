"""JSON from files that we do not trust: bounded, and with no repeated keys."""

import json
import os
import reprlib
from typing import Any

import numpy as np

from mkldnn_py.errors import ArgumentError
from mkldnn_py.values import limits

_TOO_DEEP = f"its JSON nests deeper than the limit of {limits.NESTING}"
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{},'))
_DEPTH_CHANGE = np.zeros(256, np.int8)
_DEPTH_CHANGE[list(b"[{")], _DEPTH_CHANGE[list(b"]}")] = 1, -1


def loads(text: str | bytes, tokens: int = limits.JSON_TOKENS) -> dict[str, Any]:
    """Parse a JSON object. Every fault is a `ValueError`."""
    check_structure(text.encode("utf-8", "surrogatepass") if isinstance(text, str) else text, tokens)
    try:
        value = json.loads(text, object_pairs_hook=_without_repeats)
    except RecursionError:  # in a wide encoding, a part of a letter can pass for a quote
        raise ArgumentError(_TOO_DEEP) from None
    if not isinstance(value, dict):
        raise ArgumentError(f"expected a JSON object, not {reprlib.repr(value)}")
    return value


def load(path: str) -> dict[str, Any]:
    """Parse the JSON object in a file that an editor may have saved."""
    with open(path, "rb") as file:
        _check_size(os.fstat(file.fileno()).st_size)
        data = file.read(limits.HEADER_BYTES + 1)
    try:
        return loads(data)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        if not error.doc.strip():
            raise ArgumentError("it is empty") from None
        if error.doc.startswith(("//", "/*", "#"), error.pos):
            raise ArgumentError(f"it has a comment at {place}, and JSON allows none; remove it") from None
        raise ArgumentError(f"it is not valid JSON at {place}: {error.msg}") from None


def dumps(value: object) -> str:
    """Return compact ASCII JSON."""
    return json.dumps(value, separators=(",", ":"), allow_nan=False)


def check_structure(data: bytes, tokens: int = limits.JSON_TOKENS) -> None:
    """Count and nest what lies outside strings, before the parser spends stack and memory on it."""
    _check_size(len(data))
    marks = np.frombuffer(data.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE), np.uint8)
    outside = marks[~np.logical_xor.accumulate(marks == ord('"'))]
    if outside.size > tokens:
        raise ArgumentError(f"its JSON has more brackets, commas and strings than the limit of {tokens:,}")
    if np.cumsum(_DEPTH_CHANGE[outside], dtype=np.int32).max(initial=0) > limits.NESTING:
        raise ArgumentError(_TOO_DEEP)


def _check_size(size: int) -> None:
    if size > limits.HEADER_BYTES:
        raise ArgumentError(f"{size:,} bytes of JSON are past the limit of {limits.HEADER_BYTES:,}")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) != len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise ArgumentError(f"the key {key!r} appears twice")
            seen.add(key)
    return found
