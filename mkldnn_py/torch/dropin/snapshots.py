"""Notice changes to the Python state that a trace has baked in."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import fx

_DEPTH = 4


def state_of(owner: object) -> dict[str, Any]:
    """Return the attributes of `owner`, with its lists, dicts and sets copied."""
    return {name: _copied(value, _DEPTH) for name, value in vars(owner).items()}


def _copied(value: Any, depth: int) -> Any:
    if not depth or not isinstance(value, (list, dict, set)):
        return value
    copy: Any = value.copy()
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        copy[key] = _copied(copy[key], depth - 1)
    return copy


class Snapshot:
    """The attributes of some modules, and of the plain objects that they hold, such as a configuration."""

    def __init__(self, modules: Iterable[object]) -> None:
        owners = {id(module): module for module in modules}
        values = [value for owner in owners.values() for value in vars(owner).values()]
        for _ in range(_DEPTH):
            plain = {id(value): value for value in values if _is_plain(value) and id(value) not in owners}
            owners |= plain
            values = [value for owner in plain.values() for value in vars(owner).values()]
        self._states = [(owner, state_of(owner)) for owner in owners.values()]

    def holds(self) -> bool:
        """Tell whether nothing has changed. The same object is equal to itself without being asked."""
        try:
            return all([vars(owner) == state for owner, state in self._states])
        except (RuntimeError, ValueError, fx.proxy.TraceError):  # a tensor was replaced, and == is elementwise
            return False


def _is_plain(value: object) -> bool:
    ours = type(value).__module__.startswith(("mkldnn_py", "builtins", "collections"))
    return (
        not ours
        and not isinstance(value, (torch.Tensor, fx.Proxy))
        and not callable(value)
        and hasattr(value, "__dict__")
    )
