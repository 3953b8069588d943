"""The copies of a weight that its layers have had to make."""

import os
import threading
import warnings
import weakref
from collections.abc import Iterable

from mkldnn_py import settings
from mkldnn_py.descriptor import MemoryDesc
from mkldnn_py.errors import RepackWarning
from mkldnn_py.onednn import layouts
from mkldnn_py.onednn.choice import Choice, threads_in_words
from mkldnn_py.tensor import Tensor, elements, lay_out, stored_bytes
from mkldnn_py.values import cache
from mkldnn_py.values.dtypes import Array, DataType, Shape
from mkldnn_py.values.role import GEOMETRY_FIELDS, Role

_MAX_COPIES = 6  # more layouts than oneDNN has been seen to want for one weight
_TO_THE_CALLER = 5  # from `warn`, past `Operator` and `Layer`

_copies: weakref.WeakKeyDictionary[Tensor, dict[object, Array]] = weakref.WeakKeyDictionary()
_warned: weakref.WeakValueDictionary[object, Tensor] = weakref.WeakValueDictionary()
_announced: weakref.WeakSet[Tensor] = weakref.WeakSet()
# So that threads make a copy once. A forked child has locks of its own, as it might inherit one that is held.
_locks: "weakref.WeakValueDictionary[tuple[int, int], threading.RLock]" = weakref.WeakValueDictionary()
cache.on_clear.append(_copies.clear)


def repacked(
    weight: Tensor, role: Role, desc: MemoryDesc, place: object, *, integers: bool, count: bool
) -> tuple[Array, bool]:
    """Return the bytes of `weight` laid out by `desc`, and whether they had to be made now.

    A quantized weight that is needed as floats is dequantized, unless the caller wants its `integers`.
    """
    key = place, integers
    if (data := _copies.get(weight, {}).get(key)) is not None:
        return data, False
    with _locks.setdefault((os.getpid(), id(weight)), threading.RLock()):
        copies = _copies.setdefault(weight, {})
        if key in copies:
            return copies[key], False
        source = weight.to_dense(desc.data_type) if integers else elements(weight, desc.data_type, "repack")[0]
        copies[key] = data = stored_bytes(lay_out(source, desc, role.groups, role.geometry.transposed, None, None))
        if len(copies) > _MAX_COPIES:
            del copies[next(iter(copies))]
        settings.counters["weight_repacks"] += count
    return data, True


def announce(weights: Iterable[Tensor]) -> None:
    """Note that the user has been told that these weights will be repacked."""
    _announced.update(weights)


def warn(op: str, weight: Tensor, role: Role, choice: Choice, src: Shape) -> None:
    """Say why a weight was repacked, and what avoids that: once for all the living weights that are stored alike."""
    retyped = choice.desc.data_type is not weight.data_type
    alike = weight.data_type, None if retyped else weight.desc.blocks
    if weight in _announced or _warned.setdefault(alike, weight) is not weight:
        return
    advice = _type_advice(weight) if retyped else _layout_advice(weight, role, choice, src)
    warnings.warn(
        f"{op} repacked its {weight.shape} weight for input {src}, and keeps the copy: {choice.repack}. "
        f"Weights like it will get no further warning. To run it as stored, {advice}.",
        RepackWarning,
        stacklevel=_TO_THE_CALLER,
    )


def _type_advice(weight: Tensor) -> str:
    advice = "store the weights as f32, with `mkldnn-py pack FILE -o OUT --dtype f32` or dtype='f32'"
    own_input = {DataType.s8: "quantized", DataType.bf16: "bf16", DataType.f16: "f16"}.get(weight.data_type)
    if own_input and weight.role and layouts.computes_in(weight.role, weight.shape, weight.data_type):
        return f"give it {own_input} input, or {advice}"
    return advice


def _layout_advice(weight: Tensor, role: Role, choice: Choice, src: Shape) -> str:
    if role.kind == "linear":
        name, arguments, tuning = "linear", [], f"batch_size={src[0]}"
    else:
        name, tuning = f"conv{weight.ndim - 2}d" if role.kind == "conv" else role.kind, f"input_size={src}"
        arguments = [f"{key}={value!r}" for key, value in role.to_json().items() if key in GEOMETRY_FIELDS]
    call = f"reorder_{name}_weight({', '.join(['weight', *arguments, *([] if choice.general else [tuning])])})"
    how = "in the general layout" if choice.general else f"on {threads_in_words()}"
    return f"pack it on this machine {how}, with {call}"
