"""`PackedValue`: what a lasting `MkldnnTensor` holds, such as a weight."""

import contextlib
import math
import weakref
from collections.abc import Iterator
from typing import Any

import torch

from mkldnn_py.engine.layouts import panel_layout
from mkldnn_py.errors import ArgumentError
from mkldnn_py.layers.operator import Operator
from mkldnn_py.tensor import Tensor, elements, lay_out
from mkldnn_py.torch.tensors import FLOAT_TYPES, borrow, mkldnn_to_dense
from mkldnn_py.values import cache
from mkldnn_py.values.dtypes import DataType, Shape
from mkldnn_py.values.record import checksum
from mkldnn_py.values.role import Role, make_role
from mkldnn_py.weights import pack_weight

_MOST_OPERATORS = 16
_MOST_PLANS = 32


def pack(weight: torch.Tensor, role: Role, dtype: object) -> Tensor:
    """Pack a weight for its role: in panels, which keep NaN and suit any input, unless it is tuned or not f32."""
    source, data_type, _ = elements(weight, dtype, "to_mkldnn", "weight")
    if data_type is not DataType.f32 or role.input_size is not None or 0 in source.shape:
        return pack_weight("to_mkldnn", source, role, None)
    groups, transposed = role.groups, role.geometry.transposed
    return lay_out(source, panel_layout(source.shape, groups, transposed), groups, transposed, role, None)


def _has_no_gaps(shape: Shape, strides: Shape) -> bool:
    """Tell whether strides put each element in a place of its own, and leave none empty."""
    if len(shape) != len(strides) or not all(type(stride) is int and stride >= 0 for stride in strides):
        return False
    axes = sorted((stride, size) for size, stride in zip(shape, strides, strict=True) if size > 1)
    return 0 in shape or all(stride == math.prod(size for _, size in axes[:k]) for k, (stride, _) in enumerate(axes))


def strides_like(tensor: torch.Tensor) -> Shape:
    """Return the strides of a copy. Asking the meta device would import a second's worth of torch."""
    return (tensor if _has_no_gaps(tensor.shape, tensor.stride()) else torch.empty_like(tensor)).stride()


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """Hide the making of a dense copy from tracers and modes, to which it is a constant."""
    tracing = torch._C._get_tracing_state()
    if tracing:
        torch._C._set_tracing_state(None)  # type: ignore[attr-defined]
    try:
        with (
            torch.inference_mode(False),
            torch._C.DisableTorchFunction(),
            torch._C._DisableTorchDispatch(),
            torch._C._DisableFuncTorch(),
        ):
            yield
    finally:
        if tracing:
            torch._C._set_tracing_state(tracing)  # type: ignore[attr-defined]


def _checksum(dense: torch.Tensor) -> str:
    """Torch's count of versions would miss writes through ``.data``, NumPy and DLPack."""
    with unobserved():
        return checksum(borrow(torch.empty(0, dtype=torch.uint8, device="cpu").set_(dense.untyped_storage())))


class PackedValue:
    """Packed bytes, and the dense tensor that they stand for. Tied layers and aliases share one.

    Torch's own functions are lent a dense copy. While anything views it, what is written to it is packed again.

    Attributes
    ----------
    swapped : bool
        Whether the bytes are those of the transpose, as for a matrix that is used as ``x @ weight``.
    is_folded : bool
        Whether an earlier release folded a batch norm into it.
    fused : tuple of str
        The steps that its latest call took in.
    is_mkldnn : bool
        Whether it stands in for one of ATen's mkldnn tensors. A module's weight does not: it passes for a dense one.
    """

    def __init__(
        self,
        tensor: Tensor,
        dtype: torch.dtype,
        strides: Shape,
        swapped: bool = False,
        is_folded: bool = False,
        fused: tuple[str, ...] = (),
        is_mkldnn: bool = False,
    ) -> None:
        self._tensor, self.dtype, self.strides, self.swapped = tensor, dtype, tuple(strides), swapped
        self.is_folded, self.fused, self.is_mkldnn = is_folded, tuple(fused), is_mkldnn
        self.layers: weakref.WeakSet[torch.nn.Module] = weakref.WeakSet()  # the PackedLayers whose weight it is
        self.shape = tensor.shape[::-1] if swapped else tensor.shape
        if not _has_no_gaps(self.shape, self.strides):
            raise ArgumentError(f"a MkldnnTensor of shape {self.shape} cannot have the strides {self.strides}")
        self._operators: dict[object, Operator] = {}
        self.plans = cache.Cache(_MOST_PLANS)  # for its callers, until the bytes change
        self.plans_for_rows: dict[object, object] = {}  # likewise, for the calls that run at once
        self._lent: torch.Tensor | None = None
        self._checksum, self.keeps_copy = "", False

    def fields(self) -> tuple[Any, ...]:
        """Return the arguments that make an equal value."""
        return self.tensor, self.dtype, self.strides, self.swapped, self.is_folded, self.fused, self.is_mkldnn

    @property
    def tensor(self) -> Tensor:
        """The packed bytes, with all that was written so far."""
        self.settle()
        return self._tensor

    def copy(self) -> torch.Tensor:
        """Return the dense tensor, on memory of its own."""
        stored = self.tensor
        with unobserved():
            values = mkldnn_to_dense(stored, self.dtype if stored.quantization is not None else None)
            if values.is_quantized:
                return values
            dense = torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device="cpu")
            return dense.copy_(values.t() if self.swapped else values)

    def lend(self) -> torch.Tensor:
        """Return the dense tensor that may be written to."""
        with unobserved():
            lent = self._lent
            if lent is None:
                lent = self.copy()
                self._checksum, self._lent = _checksum(lent), lent
            return lent.detach()  # a second holder of the storage, for as long as the caller has it

    def settle(self) -> None:
        """Pack what was written to the lent copy, and drop that copy unless it is still in use."""
        lent = self._lent
        if lent is None:
            return
        storage = lent.untyped_storage()  # this and `lent` are two holders; in torch 2.6, only while it has a name
        is_in_use = self.keeps_copy or torch._C._storage_Use_Count(storage._cdata) > 2
        if (found := _checksum(lent)) != self._checksum:
            self._repack(lent, self._tensor.data_type if self._tensor.quantization is None else self.dtype)
            self._checksum = found
        if not is_in_use:
            self._lent = None

    def assign(self, dense: torch.Tensor) -> None:
        """Stand for another tensor of the same shape. If that has another type, it is stored in that one."""
        stored = self._tensor
        keeps_type = dense.dtype is self.dtype and stored.quantization is None
        self._repack(dense, stored.data_type if keeps_type else dense.dtype)
        self._lent, self.dtype, self.strides = None, dense.dtype, strides_like(dense)

    def _repack(self, dense: torch.Tensor, dtype: object) -> None:
        old, values = self._tensor, dense.detach().t() if self.swapped else dense.detach()
        source, data_type, scales = elements(values, dtype, "MkldnnTensor", "value")
        if data_type is old.data_type or old.role is None:
            self._tensor = lay_out(source, old.desc.with_dtype(data_type), old.groups, old.transposed, old.role, scales)
        else:
            self._tensor = pack(values, old.role, dtype)
        self._operators, self.plans, self.plans_for_rows = {}, cache.Cache(_MOST_PLANS), {}

    def operator(self, kind: str, geometry: tuple[Any, ...], names: tuple[str, ...]) -> Operator:
        """Return it as the weight of a layer, whose `geometry` has these `names`."""
        tensor, key = self.tensor, (kind, geometry)
        operator = self._operators.get(key)
        if operator is None or operator.weight is not tensor:
            role = make_role(kind, kind, tensor.shape, **dict(zip(names, geometry, strict=True)))
            operator = Operator(kind, tensor, role, dense=tensor.role is None)
            self._operators = {**dict(list(self._operators.items())[-_MOST_OPERATORS:]), key: operator}
        return operator

    def operator_like(self, other: Operator) -> Operator:
        """Return the operator that has run calls like those of `other`, if there is one."""
        found = [each for each in self._operators.values() if (each.weight, each.role) == (other.weight, other.role)]
        return found[-1] if found else other

    @property
    def is_float(self) -> bool:
        """Whether it stands for real numbers that a layer can multiply."""
        return self.dtype in FLOAT_TYPES
