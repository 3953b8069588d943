"""A dict of arrays or torch tensors, perhaps nested in a training checkpoint."""

import math
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from mkldnn_py.artifact import container, writer
from mkldnn_py.checkpoints.checkpoint import Checkpoint, Member, check_described, tensor_member
from mkldnn_py.checkpoints.sources.inert import WHOLE_MODEL, Inert, array_in
from mkldnn_py.errors import ArgumentError, Error
from mkldnn_py.tensor import Tensor, from_dense, to_record
from mkldnn_py.values import limits
from mkldnn_py.values.dtypes import Array
from mkldnn_py.values.inputs import as_array

# The names under such a key lose it, and so are the model's own.
_WRAPPERS = ("state_dict", "model_state_dict", "model", "model_state", "module", "net", "weights", "params")


def read(state: Any, lend: Callable[[Array], Array] = np.asarray, file_bytes: int | None = None) -> Checkpoint:
    """Take the weights of `state`, and list the rest. Each array is read through `lend`."""
    collector, prefix, beside = _Collector(lend, file_bytes), "", []
    if isinstance(state, Inert) and not isinstance(array_in(state), np.ndarray) and collector.holds(state, _is_tensor):
        raise ArgumentError(WHOLE_MODEL.format(type(state).__name__))
    if not isinstance(state, Mapping):
        raise ArgumentError(f"it holds a {type(state).__name__}, not a dict of named tensors")
    for _ in range(limits.NESTING):
        inner = (key for key in _WRAPPERS if isinstance(state.get(key), Mapping))
        if (key := next((key for key in inner if collector.holds(state[key], _is_tensor)), None)) is None:
            break
        beside += [(f"{prefix}{other}", value) for other, value in state.items() if other != key]
        state, prefix = state[key], f"{prefix}{key}."
    for name, value in state.items():
        collector.add(str(name), value, _is_tensor)
    for name, value in beside:
        collector.add(name, value, _is_weight)
    found = collector.found
    if not found.members:
        if found.lost and collector.unread_class:
            raise ArgumentError(WHOLE_MODEL.format(collector.unread_class))
        raise ArgumentError(f"it holds no tensors, only: {', '.join(found.left_out[:8]) or 'nothing'}")
    return found


def _is_tensor(value: Any) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype") and not isinstance(value, type)


def _is_weight(value: Any) -> bool:
    """Tell a model's numbers from a score, a counter or the state of a random generator."""
    if not _is_tensor(value) or math.prod(value.shape) < 2:
        return False
    return isinstance(value, Tensor) or any(kind in str(value.dtype) for kind in ("float", "complex", "qint", "quint"))


def _is_optimizer(value: Any) -> bool:
    """Tell whether `value` has the form of an optimizer's state, which numbers the parameters."""
    state = value.get("state") if isinstance(value, Mapping) else None
    if not isinstance(state, Mapping):
        return False
    return "param_groups" in value or all(type(key) is int and isinstance(state[key], Mapping) for key in state)


def _parts(value: Any) -> Iterable[tuple[object, Any]]:
    if isinstance(value, Mapping):
        return () if _is_optimizer(value) else value.items()
    return enumerate(value.parts if isinstance(value, Inert) else value if isinstance(value, (list, tuple)) else ())


class _Collector:
    def __init__(self, lend: Callable[[Array], Array], file_bytes: int | None) -> None:
        self.found, self.lend, self.file_bytes = Checkpoint(), lend, file_bytes
        self.unread_class = ""
        # A pickle can share one list many times over, so each is searched once. Keeping it keeps its id in use.
        self._searched: dict[object, tuple[Any, bool]] = {}

    def holds(self, value: Any, is_wanted: Callable[[Any], bool], depth: int = 0) -> bool:
        """Tell whether `value` is such a tensor, or has one somewhere inside."""
        if not isinstance(value, (Mapping, list, tuple, Inert)):
            return is_wanted(value)
        if depth > 4 * limits.NESTING:
            raise ArgumentError(f"its dicts nest deeper than the limit of {limits.NESTING}")
        if (key := (id(value), is_wanted)) not in self._searched:
            self._searched[key] = value, False
            self._searched[key] = value, any(self.holds(part, is_wanted, depth + 1) for _, part in _parts(value))
        return self._searched[key][1]

    def add(self, name: str, value: Any, is_wanted: Callable[[Any], bool], depth: int = 0) -> None:
        """Take all the tensors of `value`, if one of them is wanted."""
        found, value = self.found, array_in(value)
        container.check_count(len(found.members) + len(found.left_out))
        if depth > limits.NESTING:
            raise ArgumentError(f"its dicts nest deeper than the limit of {limits.NESTING}")
        if not self.holds(value, _is_weight if isinstance(value, Inert) else is_wanted):
            found.left_out.append(name)
        elif isinstance(value, Inert):
            self.unread_class = type(value).__name__
            found.lose(name, f"its tensors are inside a {self.unread_class}, which only its own code can read")
        elif not _is_tensor(value):
            for key, part in _parts(value):
                self.add(f"{name}.{key}", part, _is_tensor, depth + 1)
        elif name in found.members:
            raise ArgumentError(f"two tensors are both named {name!r}")
        else:
            if self.file_bytes is not None:
                check_described(math.prod(value.shape), self.file_bytes)
            try:
                found.members[name] = _member(name, value, self.lend)
            except Error as error:
                found.lose(name, str(error), _is_weight(value))


def _member(name: str, value: Any, lend: Callable[[Array], Array]) -> Member:
    if str(value.dtype) == "torch.float4_e2m1fn_x2" and value.ndim and not value.is_meta:
        pairs = as_array(value.view(sys.modules["torch"].uint8), "pack", "it")[0]
        form = container.ForeignType("F4", (*pairs.shape[:-1], 2 * pairs.shape[-1]))
        return Member(pairs.dtype, (pairs.size,), lambda: lend(pairs).reshape(-1), foreign=form)
    if not isinstance(value, Tensor):
        array, quantization = as_array(value, "pack", "it")
        if quantization is None:
            entry = container.plain_entry(name, array.dtype, array.shape)
            identity = (array.ctypes.data, array.shape, array.strides, array.dtype) if array.size else None
            return Member(entry.dtype, entry.shape, lambda: lend(array), identity)
        value = from_dense(value)
    return tensor_member(to_record(value), writer.origin_of(value), lambda: value, id(value))
