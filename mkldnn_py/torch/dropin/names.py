"""Match the names in a file to those of a model."""

import collections
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from mkldnn_py.errors import ArgumentError


class Shift(NamedTuple):
    """A prefix to take off the file's names, and one to put on."""

    removed: str = ""
    added: str = ""


def joined(module: str, name: str) -> str:
    """Return the key of a module's tensor."""
    return f"{module}.{name}" if module else name


def match(spellings: Sequence[Mapping[str, str]], keys: Collection[str], prefix: str | None) -> dict[str, str]:
    """Return the model's key for each name of the file, except for the names outside the prefix that was taken off.

    Each spelling maps the file's names to one way of writing them. The first of those that fit the most `keys` wins.
    """
    if not prefix and set(spellings[0].values()) == set(keys):
        return dict(spellings[0])
    removed = "" if not prefix else prefix.removesuffix(".") + "."
    if removed and not any(name.startswith(removed) for name in spellings[-1]):
        raise ArgumentError(f"load: no name in the file starts with the prefix {removed!r}")
    counted = [(_fitting(each.values(), keys, removed, may_remove=prefix is None), each) for each in spellings]
    fits, spelling = max(counted, key=lambda pair: max(pair[0].values(), default=0))
    best = [shift for shift, count in fits.items() if count == max(fits.values())]
    shift = Shift(removed)
    if best and shift not in best:
        shift = _only(best)
    inside = {name: key for name, key in spelling.items() if key.startswith(shift.removed)}
    return {name: shift.added + key.removeprefix(shift.removed) for name, key in inside.items()}


def _only(shifts: list[Shift]) -> Shift:
    if len(shifts) == 1:
        return shifts[0]
    first, second = shifts[:2]
    if first.removed != second.removed:
        raise ArgumentError(
            f"load: the names under {first.removed!r} and those under {second.removed!r} fit the model equally well; "
            "choose with prefix="
        )
    raise ArgumentError(
        f"load: the file fits the parts {first.added[:-1]} and {second.added[:-1]} of the model equally well; "
        "pass the part that it is for"
    )


def _splits(name: str) -> Iterator[tuple[str, str]]:
    """Yield each way to cut a name after a dot. No model is deeper than the first 16."""
    parts = name.split(".", 16)
    for count in range(1, len(parts)):
        yield ".".join(parts[:count]) + ".", ".".join(parts[count:])


def _fitting(names: Collection[str], keys: Collection[str], removed: str, may_remove: bool) -> Mapping[Shift, int]:
    """Count the names that each shift turns into keys."""
    inside = {name.removeprefix(removed) for name in names if name.startswith(removed)}
    fits = collections.Counter(Shift(removed) for key in keys if key in inside)
    fits.update(Shift(removed, head) for key in keys for head, tail in _splits(key) if tail in inside)
    if may_remove:
        fits.update(Shift(head) for name in inside for head, tail in _splits(name) if tail in keys)
    return fits
