"""The copies of a weight that its layers have had to make."""

import os
import threading
import warnings
import weakref

from mkldnn_py import settings
from mkldnn_py.descriptor import MemoryDesc
from mkldnn_py.dtypes import Array, Shape
from mkldnn_py.errors import RepackWarning
from mkldnn_py.record import Role
from mkldnn_py.tensor import Tensor, elements, lay_out, stored_bytes

_MAX_COPIES = 6  # more layouts than oneDNN has been seen to want for one weight

_copies: weakref.WeakKeyDictionary[Tensor, dict[object, Array]] = weakref.WeakKeyDictionary()
_lock = threading.RLock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def repacked(
    weight: Tensor, role: Role, desc: MemoryDesc, place: object, *, integers: bool, count: bool
) -> tuple[Array, bool]:
    """Return the bytes of `weight` laid out by `desc`, and whether they had to be made now.

    A quantized weight that is needed as floats is dequantized, unless the caller wants its `integers`.
    """
    key = place, integers
    if (data := _copies.get(weight, {}).get(key)) is not None:
        return data, False
    with _lock:
        copies = _copies.setdefault(weight, {})
        if key in copies:
            return copies[key], False
        source = weight.to_dense(desc.data_type) if integers else elements(weight, desc.data_type, "repack")[0]
        copies[key] = data = stored_bytes(lay_out(source, desc, role.groups, role.geometry.transposed, None, None))
        if len(copies) > _MAX_COPIES:
            del copies[next(iter(copies))]
        settings.counters["weight_repacks"] += count
    return data, True


def warn(op: str, weight: Tensor, role: Role, desc: MemoryDesc, src: Shape, reason: str, stacklevel: int) -> None:
    """Say why a weight was repacked, and how to pack it so that it need not be."""
    if role.kind == "linear":
        call = f"reorder_linear_weight(weight, batch_size={src[0]}"
    else:
        name = f"conv{weight.ndim - 2}d" if role.kind == "conv" else role.kind
        fields = [
            f"{key}={value!r}" for key, value in role.to_json().items() if key not in ("kind", "origin", "input_size")
        ]
        call = f"reorder_{name}_weight(weight, {', '.join(fields)}, input_size={src}"
    call += ")" if desc.data_type is weight.data_type else f", dtype={desc.data_type.name!r})"
    warnings.warn(
        f"{op} repacked its {weight.shape} weight for input {src}, and keeps the copy: {reason}. "
        f"To run it as stored, pack it on this machine with {call}.",
        RepackWarning,
        stacklevel=stacklevel + 1,
    )
