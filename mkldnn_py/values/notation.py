"""Layout strings: oneDNN's ``ABcd8b8a`` notation and the format names that stand for it."""

import re
from collections.abc import Sequence

from mkldnn_py.errors import ArgumentError
from mkldnn_py.values import limits

_LETTERS = "abcdefghijkl"
# Every spelling of the axes in their logical order, found by its sorted letters.
_AXIS_NAMES = {
    "".join(sorted(name)): name
    for name in (
        *(lead + spatial for lead in ("nc", "oi", "goi") for spatial in ("", "w", "hw", "dhw")),
        *("x", "tn", "tnc", "ldnc", "ldio", "ldgo", "ldigo"),
        *(_LETTERS[:rank] for rank in range(limits.RANK + 1)),
    )
}


def parse(layout: str) -> tuple[tuple[int, ...], tuple[tuple[int, int], ...]]:
    """Return the axes of `layout` from outermost to innermost, and its blocks as ``(axis, size)``."""
    match = re.fullmatch(r"([a-zA-Z]{0,12})((?:[1-9][0-9]{0,8}[a-z]){0,12})", layout)
    names = _AXIS_NAMES.get("".join(sorted(match[1].lower()))) if match else None
    if match is None or names is None:
        raise ArgumentError(f"layout {layout!r} is not like 'nhwc', 'OIhw16i16o' or 'Acdb16a'")
    blocks = re.findall(r"(\d+)([a-z])", match[2])
    if {letter.upper() for _, letter in blocks} != {letter for letter in match[1] if letter.isupper()}:
        raise ArgumentError(f"layout {layout!r} must write the axes that have blocks, and only those, in upper case")
    order = tuple(names.index(letter) for letter in match[1].lower())
    return order, tuple((names.index(letter), int(size)) for size, letter in blocks)


def spell(order: Sequence[int], blocks: Sequence[tuple[int, int]]) -> str:
    """Return the notation for axes in `order` with `blocks`."""
    blocked = {axis for axis, _ in blocks}
    outer = "".join(_LETTERS[axis].upper() if axis in blocked else _LETTERS[axis] for axis in order)
    return outer + "".join(f"{size}{_LETTERS[axis]}" for axis, size in blocks)
