"""Turn one tensor of a file into what a model holds: a packed weight on the mapping, or an ordinary tensor."""

from typing import NamedTuple

import torch
from torch import nn

from mkldnn_py.errors import Error
from mkldnn_py.onednn.choice import LayerCall, choose
from mkldnn_py.onednn.layouts import typical_call
from mkldnn_py.tensor import Tensor, from_record, stored_bytes, to_record
from mkldnn_py.torch.dropin.file_tensors import FileTensor
from mkldnn_py.torch.dropin.modules import geometry_of, kind_of
from mkldnn_py.torch.dropin.names import joined
from mkldnn_py.torch.dropin.packed_value import PackedValue, pack
from mkldnn_py.torch.dropin.tensor import lasting
from mkldnn_py.torch.tensors import FLOAT_TYPES
from mkldnn_py.values.dtypes import to_data_type
from mkldnn_py.values.role import Role, make_role
from mkldnn_py.values.views import dense


class Slot(NamedTuple):
    """A place where a model holds a tensor."""

    module_name: str
    module: nn.Module
    name: str
    value: torch.Tensor

    @property
    def key(self) -> str:
        return joined(self.module_name, self.name)

    @property
    def is_saved(self) -> bool:
        """Whether a state dict has it."""
        is_buffer = self.name in self.module._buffers and self.name not in self.module._non_persistent_buffers_set
        return is_buffer or self.name in self.module._parameters

    @property
    def is_layer_weight(self) -> bool:
        return self.name == "weight" and kind_of(self.module) is not None


class Adopted(NamedTuple):
    """A tensor for the model, and why each process will hold a copy of it, if it will."""

    tensor: torch.Tensor
    copied: str | None = None


def adopt(source: FileTensor, slots: list[Slot], reader: str | None, keeps_type: bool) -> Adopted:
    """Return the tensor for these tied slots. A `reader` is a module that needs it dense."""
    old, stored = slots[0].value, source.value
    dtype = source.dtype or (None if keeps_type else old.dtype)
    is_weight = source.form is not None or all(slot.name == "weight" for slot in slots)
    if not isinstance(stored, Tensor) or stored.role is None or not isinstance(old, nn.Parameter):
        return as_dense(source, old, dtype, "it is no layer's weight")
    dtype = dtype or old.dtype
    if reader or not is_weight or dtype not in FLOAT_TYPES:
        return as_dense(source, old, dtype, f"{reader} needs it dense" if reader else "it is no layer's weight")
    layer = next((slot.module for slot in slots if slot.is_layer_weight), None)
    role, swapped = stored.role, source.swapped if source.form is None else source.form["swapped"]
    if layer is not None and source.form is None:
        role, swapped = make_role("load", kind_of(layer), source.shape, **geometry_of(layer)), False
    if swapped == source.swapped:
        stored = _relabelled(stored, role)
        copied = _repack_reason(stored, role, dtype)
    else:
        values = source.dense().t() if swapped else source.dense()
        stored, copied = pack(values, role, dtype), "the file holds its transpose"
    form = source.form or {"strides": dense(source.shape).strides, "folded": False, "fused": ()}
    value = PackedValue(stored, dtype, form["strides"], swapped, form["folded"], form["fused"])
    return Adopted(lasting(value, as_parameter=True), copied)


def as_dense(source: FileTensor, old: torch.Tensor | None, dtype: torch.dtype | None, why: str) -> Adopted:
    """Return an ordinary tensor, which is a parameter if `old` is."""
    values, copied = source.dense(), why if isinstance(source.value, Tensor) else None
    if dtype not in (None, values.dtype):
        values, copied = values.to(dtype), copied or f"the file has {values.dtype}, and the model {dtype}"
    return Adopted(nn.Parameter(values, requires_grad=False) if isinstance(old, nn.Parameter) else values, copied)


def _relabelled(stored: Tensor, role: Role) -> Tensor:
    """Put the true role in the place of a guess, on the same bytes."""
    is_guess = stored.role is not None and stored.role.origin == "guessed"
    if not is_guess or (stored.groups, stored.transposed) != (role.groups, role.geometry.transposed):
        return stored
    relabelled: Tensor = from_record(to_record(stored)._replace(role=role), stored_bytes(stored))
    return relabelled


def _repack_reason(stored: Tensor, role: Role, dtype: torch.dtype) -> str | None:
    """Return why a usual call cannot run from the stored bytes, if it cannot."""
    tuned_for = stored.role.input_size if stored.role and stored.role[:6] == role[:6] else None
    call = LayerCall(typical_call(role._replace(input_size=tuned_for), stored.shape)[1], to_data_type(dtype))
    try:
        return choose("load", to_record(stored), role, call).repack
    except Error:
        return None  # its first call will say what is wrong
