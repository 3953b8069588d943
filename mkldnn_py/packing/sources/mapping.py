"""A dict of arrays or torch tensors, perhaps nested in a training checkpoint."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mkldnn_py.artifact import container, writer
from mkldnn_py.errors import ArgumentError, Error
from mkldnn_py.onednn.inputs import as_array
from mkldnn_py.packing.checkpoint import Checkpoint, Member, tensor_member
from mkldnn_py.tensor import Tensor, from_dense, to_record
from mkldnn_py.values import limits
from mkldnn_py.values.dtypes import Array

_WEIGHT_KEYS = ("state_dict", "model_state_dict", "model", "model_state", "module", "net", "weights", "params")
_TRAINING_STATE = ("optim", "sched", "scaler", "rng")


def read(state: Any, lend: Callable[[Array], Array] = np.asarray) -> Checkpoint:
    """Take the weights of `state`, and list the rest. Each array is read through `lend`."""
    if not isinstance(state, Mapping):
        raise ArgumentError(f"it holds a {type(state).__name__}, not a dict of named tensors")
    checkpoint, prefix = Checkpoint(), ""
    for _ in range(limits.NESTING):
        key = next((key for key in _WEIGHT_KEYS if isinstance(state.get(key), Mapping) and state[key]), None)
        if key is None:
            break
        checkpoint.left_out += [f"{prefix}{other}" for other in state if other != key]
        state, prefix = state[key], f"{prefix}{key}."
    _collect(checkpoint, state, "", lend, 0)
    if not checkpoint.members:
        raise ArgumentError(f"it holds no tensors, only: {', '.join(checkpoint.left_out[:8]) or 'nothing'}")
    return checkpoint


def _collect(
    found: Checkpoint, state: Mapping[Any, Any], prefix: str, lend: Callable[[Array], Array], depth: int
) -> None:
    if depth > limits.NESTING:
        raise ArgumentError(f"its dicts nest deeper than the limit of {limits.NESTING}")
    for key, value in state.items():
        name = f"{prefix}{key}"
        container.check_count(len(found.members) + len(found.left_out))
        if isinstance(value, Mapping) and value and not any(word in str(key).lower() for word in _TRAINING_STATE):
            _collect(found, value, f"{name}.", lend, depth + 1)
        elif name in found.members:
            raise ArgumentError(f"two tensors are both named {name!r}")
        elif not hasattr(value, "shape") or not hasattr(value, "dtype"):
            found.left_out.append(name)
        else:
            try:
                found.members[name] = _member(name, value, lend)
            except Error as error:
                found.left_out.append(f"{name} ({error})")


def _member(name: str, value: Any, lend: Callable[[Array], Array]) -> Member:
    if not isinstance(value, Tensor):
        array, quantization = as_array(value, "pack", "it")
        if quantization is None:
            entry = container.plain_entry(name, array.dtype, array.shape)
            identity = (array.ctypes.data, array.shape, array.strides, array.dtype) if array.size else None
            return Member(entry.dtype, entry.shape, lambda: lend(array), identity)
        value = from_dense(value)
    return tensor_member(to_record(value), writer.origin_of(value), lambda: value, id(value))
