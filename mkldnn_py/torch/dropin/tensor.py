"""`MkldnnTensor`: a torch tensor that holds packed bytes."""

import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch._guards import TracingContext
from torch.utils import _pytree

from mkldnn_py import tensor as packed_tensors
from mkldnn_py.engine import follow_torch
from mkldnn_py.errors import ArgumentTypeError, UnsupportedError
from mkldnn_py.reorder import contiguous
from mkldnn_py.tensor import Tensor
from mkldnn_py.torch.dropin.deferred import Deferred
from mkldnn_py.torch.dropin.gradients import INFERENCE_ONLY, same_values
from mkldnn_py.torch.dropin.no_memory import refuse_pointers
from mkldnn_py.torch.dropin.packed_value import PackedValue, unobserved
from mkldnn_py.torch.tensors import FLOAT_TYPES, to_torch_dtype
from mkldnn_py.values.dtypes import Array, Shape
from mkldnn_py.values.views import dense

# The functions that stay packed, filled in by the files of rules. A rule takes the function and its arguments.
# It returns NotImplemented to give torch's own function ordinary tensors.
RULES: dict[Any, Callable[..., Any]] = {}
WITHOUT_RULES = torch._C.DisableTorchFunctionSubclass

_NO_STORAGE = "a MkldnnTensor has no dense memory; assign its .data or its .to_dense()"
_WITHOUT_NORM = (
    "this call reads a folded convolution without the batch norm that it holds; convert the dense model again"
)
_MKLDNN_TYPES = (*FLOAT_TYPES, torch.int8, torch.uint8)
_CPU = torch.device("cpu")
_INTEGERS = {torch.qint8: torch.int8, torch.quint8: torch.uint8, torch.qint32: torch.int32}


def spellings(name: str) -> list[Any]:
    """Return torch's functions and methods of this name."""
    spaces = (torch.nn.functional, torch, torch.Tensor, torch._C._nn)
    return [getattr(space, name) for space in spaces if hasattr(space, name)]


class CallScope(threading.local):
    """The converted modules that this thread is inside, and the deferred tensors that it has made there."""

    def __init__(self) -> None:
        self.modules: list[torch.nn.Module] = []
        self.given_mkldnn: list[bool] = []  # for each of those
        self.made: list[weakref.ref[torch.Tensor]] = []


scope = CallScope()


class MkldnnTensor(torch.Tensor):
    """A torch tensor that holds the packed bytes of a `mkldnn_py.Tensor`, without a copy.

    Convolutions and linear layers run from those bytes. Any other function sees an ordinary tensor.
    """

    __module__ = "mkldnn_py.torch"
    # An ordinary tensor in place of packed bytes is what a compiler traces, or what C++ still holds of a spent one.
    _value: "PackedValue | Deferred | torch.Tensor"

    def __new__(cls, tensor: Tensor) -> "MkldnnTensor":
        if not isinstance(tensor, Tensor):
            raise ArgumentTypeError(f"MkldnnTensor takes a mkldnn_py.Tensor, not {type(tensor).__name__}")
        dtype = to_torch_dtype(tensor.data_type, quantized=tensor.quantization is not None)
        return lasting(
            PackedValue(tensor, dtype, dense(tuple(max(size, 1) for size in tensor.shape)).strides, is_mkldnn=True)
        )

    def __init__(self, tensor: Tensor) -> None:
        pass

    @property
    def tensor(self) -> Tensor:
        """The packed bytes."""
        value = self._value
        return value.tensor if isinstance(value, PackedValue) else packed_tensors.from_dense(ordinary(self))

    def dim(self) -> int:
        """Return the number of axes. Every batch norm asks, so this takes no rule."""
        value = self._value
        return len(value.form.shape if isinstance(value, Deferred) else value.shape)

    def as_subclass(self, cls: Any) -> Any:
        """Torch's own method would go past the rules."""
        return ordinary(self).as_subclass(cls)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_compiling() or TracingContext.try_get():  # torch 2.8 sets only the second while it traces
            with WITHOUT_RULES():
                return func(*args, **kwargs)
        if (rule := RULES.get(func)) is not None:
            follow_torch()
            with WITHOUT_RULES():
                result = rule(func, *args, **kwargs)
            if result is not NotImplemented:
                return result
        return with_ordinary_tensors(func, args, kwargs)

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        if func is torch.ops.aten.detach.default and not isinstance(args[0]._value, Deferred):
            value = args[0]._value
            return (
                wrapper(value, args[0].shape, args[0].stride(), args[0].dtype)
                if isinstance(value, torch.Tensor)
                else lasting(value)
            )
        return with_ordinary_tensors(func, args, kwargs or {})

    @property
    def _dense(self) -> torch.Tensor:
        value = self._value
        if isinstance(value, PackedValue):
            value.keeps_copy = True
        dense: torch.Tensor = ordinary(self)
        return dense

    def __tensor_flatten__(self) -> tuple[list[str], None]:
        return ["_dense"], None

    @staticmethod
    def __tensor_unflatten__(inner: dict[str, torch.Tensor], context: None, shape: Any, strides: Any) -> "MkldnnTensor":
        return wrapper(inner["_dense"], shape, strides, inner["_dense"].dtype)

    def __reduce_ex__(self, protocol: Any) -> Any:
        value = self._value
        if not isinstance(value, PackedValue):
            return ordinary(self).__reduce_ex__(protocol)
        return _rebuild, (is_parameter(self), *value.fields())

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        value = self._value
        return (
            _rebuild(is_parameter(self), *value.fields()) if isinstance(value, PackedValue) else ordinary(self).clone()
        )

    def __repr__(self) -> str:  # type: ignore[override]
        value = self._value
        if not isinstance(value, PackedValue):
            return repr(ordinary(self))
        if value.is_mkldnn and value.tensor.role is None and value.dtype in _MKLDNN_TYPES and value.shape:
            dense, wants = value.copy(), self.requires_grad
            theirs = dense.to_mkldnn().requires_grad_(wants) if self.is_leaf else dense.requires_grad_().to_mkldnn()
            return repr(theirs)
        return f"MkldnnTensor(shape={value.shape}, dtype={value.dtype}, layout={value.tensor.layout!r})"


def wrapper(value: Any, shape: Shape, strides: Shape, dtype: torch.dtype) -> MkldnnTensor:
    """Return a tensor without storage that stands for `value`."""
    tensor: MkldnnTensor = torch.Tensor._make_wrapper_subclass(
        MkldnnTensor, shape, strides, dtype=dtype, device=_CPU, storage_size=0
    )
    tensor._value = value
    refuse_pointers(tensor, also_to_read=not isinstance(value, torch.Tensor))
    return tensor


def lasting(value: PackedValue, as_parameter: bool = False) -> MkldnnTensor:
    """Return a tensor for `value` that may go anywhere."""
    with torch.inference_mode(False), WITHOUT_RULES():
        tensor = wrapper(value, value.shape, value.strides, _INTEGERS.get(value.dtype, value.dtype))
    if as_parameter:
        tensor._is_param = True  # which makes it an instance of nn.Parameter
    return tensor


def _rebuild(as_parameter: bool, tensor: Tensor, *fields: Any) -> MkldnnTensor:
    """Unpickle a MkldnnTensor. Stored pickles name this function."""
    return lasting(PackedValue(tensor, *fields), as_parameter)


def is_parameter(tensor: object) -> bool:
    """Tell whether a MkldnnTensor is a module's weight."""
    return "_is_param" in tensor.__dict__


def packed_value(tensor: object) -> PackedValue | None:
    """Return what a lasting MkldnnTensor holds, and None for anything else."""
    value = tensor.__dict__.get("_value") if type(tensor) is MkldnnTensor else None
    return value if type(value) is PackedValue else None


def deferred_value(tensor: Any) -> Deferred | None:
    """Return what a MkldnnTensor holds inside a call, and None for anything else."""
    if type(tensor) is not MkldnnTensor or not isinstance(value := tensor.__dict__.get("_value"), Deferred):
        return None
    if value.lacks_norm:
        raise UnsupportedError(_WITHOUT_NORM)
    if torch.is_grad_enabled() and tensor.requires_grad:  # an autograd.Function has returned it
        raise UnsupportedError(INFERENCE_ONLY)
    return value


def deferred(value: Deferred) -> MkldnnTensor:
    """Return a tensor for `value`, which becomes an ordinary one when the scope closes."""
    tensor = wrapper(value, value.form.shape, value.form.strides, torch.float32)
    value.holder = weakref.ref(tensor)
    made = scope.made
    made.append(value.holder)
    if len(made) % 4096 == 0:
        made[:] = [reference for reference in made if reference() is not None]
    return tensor


def rebind(tensor: MkldnnTensor, value: Deferred) -> MkldnnTensor:
    """Let a deferred tensor stand for another value, as after a function in place."""
    old: Any = tensor._value
    tensor._value, value.holder, old.holder = value, old.holder, None
    return tensor


def with_strides(array: Array, strides: Shape, may_share: bool = True) -> torch.Tensor:
    """Return an ordinary tensor of float32 values, with the strides of either memory format."""
    order = sorted(range(array.ndim), key=strides.__getitem__, reverse=True)
    given = array.transpose(order)
    laid_out = contiguous(given)
    memory = laid_out if may_share or laid_out is not given else laid_out.copy()
    return torch.from_numpy(np.ndarray(array.shape, array.dtype, memory, 0, [4 * stride for stride in strides]))


def replace_contents(tensor: MkldnnTensor, other: torch.Tensor) -> None:
    """Make the object `tensor` what `other` is, in place. `other` is used up."""
    kind, state = type(other), other.__dict__.pop("_value", None)
    torch._C._swap_tensor_impl(tensor, other)
    if state is not None:
        other._value, tensor._value = tensor._value, state  # type: ignore[attr-defined]
        return
    kind = torch.nn.Parameter if tensor.__dict__.pop("_is_param", False) else kind
    tensor.__class__, other.__class__ = kind, MkldnnTensor  # type: ignore[assignment]
    other._value = tensor  # type: ignore[attr-defined]
    del tensor.__dict__["_value"]


def give_memory(tensor: torch.Tensor) -> None:
    """Put a dense copy behind a weight that is being traced: TorchScript keeps it, and reads its memory to save it."""
    if (value := packed_value(tensor)) is not None and tensor.dtype in FLOAT_TYPES:
        with unobserved():
            if not tensor.untyped_storage().nbytes():
                refuse_pointers(tensor, also_to_read=False)
            tensor.set_(value.copy().untyped_storage(), 0, value.shape, value.strides)


def ordinary(tensor: Any) -> Any:
    """Return the ordinary tensor for a MkldnnTensor. A deferred one becomes that itself, so views write through."""
    value = tensor.__dict__.get("_value", tensor)
    if isinstance(value, PackedValue):
        value.keeps_copy |= bool(scope.modules)  # a model that reads it will do so on every call
        if torch._C._is_tracing():
            give_memory(tensor)
        return same_values(value.lend(), tensor) if value.is_mkldnn else value.lend()
    if not isinstance(value, Deferred):
        return value
    with WITHOUT_RULES():
        deferred_value(tensor)  # which raises if it may not be read
        values = value.values()
        follow_torch()
        plain = with_strides(values, value.form.strides, may_share=not value.is_read)
        with value.becoming_ordinary:
            if type(tensor) is MkldnnTensor:
                replace_contents(tensor, plain)
                if scope.modules:
                    scope.made.append(weakref.ref(plain))  # now the spent wrapper, which C++ may hand back
    return tensor


class _StandIn(NamedTuple):
    """An ordinary tensor that stands in for a MkldnnTensor, with its storage and autograd's node before the call."""

    plain: torch.Tensor
    tensor: MkldnnTensor
    storage: int
    origin: object


def with_ordinary_tensors(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call a function with an ordinary tensor in place of each MkldnnTensor.

    One that stands in for ATen's becomes ATen's, for TorchScript, for mkldnn's functions, and beside another.
    """
    stand_ins: list[_StandIn] = []
    lend = functools.partial(_lend, stand_ins, func, (*args, *kwargs.values()))
    result = func(*map(lend, args), **{name: lend(item) for name, item in kwargs.items()})
    if not stand_ins:
        return result
    values = [packed_value(each.tensor) for each in stand_ins]
    if returned := next((each for each in stand_ins if each.plain is result), None):  # as a function in place does
        result = _take_changes(returned)
    _take_gradients(stand_ins)
    del stand_ins[:], returned
    for value in filter(None, values):
        value.settle()
    return result


def _lend(stand_ins: list[_StandIn], func: Any, arguments: tuple[Any, ...], item: Any) -> Any:
    """Return one of the `arguments` of `func` with ordinary tensors, and add to `stand_ins` those that are copies."""
    if type(item) is not MkldnnTensor:
        if isinstance(item, (list, tuple, dict)) and _holds_tensors(item):
            return _pytree.tree_map_only(MkldnnTensor, functools.partial(_lend, stand_ins, func, arguments), item)
        return item
    value, plain = packed_value(item), ordinary(item)
    if value is not None and value.is_mkldnn and _wants_mkldnn(func, arguments):
        plain = plain.to_mkldnn()
    if plain is not item:
        storage = 0 if value is None or plain.is_mkldnn else plain.untyped_storage()._cdata
        stand_ins.append(_StandIn(plain, item, storage, plain.grad_fn))
    return plain


def _take_gradients(stand_ins: list[_StandIn]) -> None:
    """Let autograd follow a tensor whose stand-in was written to."""
    for plain, tensor, _, origin in stand_ins:
        if plain.grad_fn is not origin and (value := packed_value(tensor)) is not None and value.is_mkldnn:
            with WITHOUT_RULES():
                replace_contents(tensor, same_values(lasting(value), plain))


def _wants_mkldnn(func: Any, arguments: tuple[Any, ...]) -> bool:
    name = getattr(func, "__name__", "")
    takes_dense = name.startswith(("to_", "mkldnn_rnn"))  # the second takes no mkldnn layout but its own
    is_for_them = isinstance(func, torch.ScriptMethod) or ("mkldnn" in name and not takes_dense)
    return is_for_them or any(type(x) in (torch.Tensor, torch.nn.Parameter) and x.is_mkldnn for x in arguments)


def _take_changes(stand_in: _StandIn) -> MkldnnTensor:
    """Follow the changes to a stand-in that the lent memory does not show, such as a new shape."""
    plain, tensor, storage, _ = stand_in
    if (value := packed_value(tensor)) is None or plain.is_quantized:
        return tensor
    lent = value.shape, value.strides, storage
    if plain.is_mkldnn or (plain.shape, plain.stride(), plain.untyped_storage()._cdata) != lent:
        RULES[torch.Tensor.data.__set__](None, tensor, plain.to_dense())  # type: ignore[attr-defined]
    return tensor


def _holds_tensors(container: Any) -> bool:
    return isinstance(container, dict) or any(isinstance(item, (MkldnnTensor, list, tuple, dict)) for item in container)


def _may_become(tensor: torch.Tensor, other: torch.Tensor) -> Any:
    """Torch asks this before ``tensor.data = other``, which would leave an ordinary tensor with no memory behind it."""
    if type(other) is MkldnnTensor and type(tensor) is not MkldnnTensor:
        raise UnsupportedError(_NO_STORAGE)
    return torch.ops.aten._has_compatible_shallow_copy_type.default.decompose(tensor, other)


_aten = torch.library.Library("aten", "IMPL")
_aten.impl("_has_compatible_shallow_copy_type", _may_become, "PythonTLSSnapshot")  # a key of subclasses alone
torch.serialization.add_safe_globals([_rebuild, packed_tensors._restore])
