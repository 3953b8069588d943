"""The classes that torch's seven plain layers get once their weight is packed."""

import copy
from typing import Any

import torch
from torch import nn

from mkldnn_py.errors import ArgumentError, UnsupportedError
from mkldnn_py.layers import Conv, ConvTranspose, Layer, Linear
from mkldnn_py.torch.dropin import _at_once, foreign
from mkldnn_py.torch.dropin.deferred import Deferred
from mkldnn_py.torch.dropin.packed_value import PackedValue
from mkldnn_py.torch.dropin.tensor import MkldnnTensor, packed_value
from mkldnn_py.torch.tensors import CHANNELS_LAST

_LAYERS: dict[str, type[Layer]] = {"conv": Conv, "conv_transpose": ConvTranspose, "linear": Linear}


def kind_of(layer: nn.Module) -> str | None:
    """Return the kind of layer that a module is an instance of, if any."""
    if isinstance(layer, nn.modules.conv._ConvNd):
        return "conv_transpose" if layer.transposed else "conv"
    return "linear" if isinstance(layer, nn.Linear) else None


def geometry_of(layer: Any) -> dict[str, Any]:
    """Return the geometry that a torch layer passes to its function."""
    if not hasattr(layer, "kernel_size"):
        return {}
    padding = layer.padding if layer.padding_mode == "zeros" else 0
    geometry = {"stride": layer.stride, "padding": padding, "dilation": layer.dilation, "groups": layer.groups}
    return {**geometry, "output_padding": layer.output_padding} if layer.transposed else geometry


def format_strides(shape: tuple[int, ...], channels_last: bool) -> tuple[int, ...]:
    """Return the strides of a weight in one of torch's two memory formats."""
    memory_format = CHANNELS_LAST.get(len(shape)) if channels_last else None
    return torch.empty(shape, device="meta", memory_format=memory_format).stride()


class _OwnParameter:
    """Names a parameter on the class. It is found as in any module."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, module: nn.Module | None, owner: type | None = None) -> Any:
        return self if module is None else nn.Module.__getattr__(module, self.name)


class PackedLayer(nn.Module):
    """A convolution or linear layer whose `weight` is a `MkldnnTensor`. It is still an instance of its torch class.

    Assigning any tensor to `weight` packs it, for every layer that shares the weight.
    """

    __module__ = "mkldnn_py.torch"  # where pickles look for it
    weight: Any = _OwnParameter()
    bias: Any = _OwnParameter()

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_shared" in state:
            from mkldnn_py.torch.dropin.folded_models import restore_layer  # which needs this module

            restore_layer(self, state)
        else:
            super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._note_weight()

    def _note_weight(self) -> None:
        if (value := packed_value(self._parameters.get("weight"))) is not None:
            value.layers.add(self)

    @property
    def layer(self) -> Layer:
        """The weight, bias and geometry as a layer of ours, with its ``kernel`` and ``layout``."""
        if (value := packed_value(self.weight)) is None:
            raise UnsupportedError(f"this {type(self).__name__} has been given a weight that cannot be packed")
        layer = _LAYERS[kind_of(self) or ""](value.tensor, self.bias, **geometry_of(self))
        layer._operator = value.operator_like(layer._operator)
        return layer

    def __setattr__(self, name: str, value: Any) -> None:
        parameters = self.__dict__.get("_parameters", {})
        if name not in ("weight", "bias") or name not in parameters or value is None:
            super().__setattr__(name, value)
        elif name == "weight" and (old := packed_value(parameters[name])) is not None:
            self._replace_weight(old, value)
        else:
            is_parameter = isinstance(value, nn.Parameter)
            super().__setattr__(name, value if is_parameter else nn.Parameter(torch.as_tensor(value).clone(), False))
            self._note_weight()

    def _replace_weight(self, old: PackedValue, given: Any) -> None:
        """Bind a new parameter here and in tied layers. The former one stays as it was, for whoever has kept it."""
        if len(given.shape) == 5 and len(old.shape) == 4 and given.shape[0] == getattr(self, "groups", None):
            given = torch.as_tensor(foreign.to_dense(given)).flatten(0, 1)  # the legacy shape, with an axis for groups
        elif type(given) is not MkldnnTensor:
            given = foreign.to_dense(given)
        former, new = self.weight, given
        if tuple(given.shape) != old.shape:
            raise ArgumentError(f"{type(self).__name__}: weight must keep the shape {old.shape}")
        if packed_value(given) is None or not isinstance(given, nn.Parameter):
            new = copy.deepcopy(former)
            new.data = given if isinstance(given, nn.Parameter) else torch.as_tensor(given).to(old.dtype)
        for layer in (self, *old.layers):
            if layer._parameters.get("weight") is former:
                layer._parameters["weight"] = new
                layer._note_weight()  # type: ignore[operator]

    def forward(self, input: torch.Tensor, output_size: list[int] | None = None) -> torch.Tensor:
        own = self._parameters
        if type(self) is PackedLinear and "bias" in own and not torch.compiler.is_compiling():
            result = _at_once.linear(own.get("weight"), input, own["bias"])
            if result is not None:
                return result
        return super().forward(input) if output_size is None else super().forward(input, output_size)  # type: ignore[no-any-return]

    def extra_repr(self) -> str:
        value = packed_value(self.weight)
        return super().extra_repr() + ("" if value is None else f", layout={value.tensor.layout}")


def _packed_class(dense: type[nn.Module]) -> type[PackedLayer]:
    members = {
        "__module__": __name__,
        "__doc__": f"A `{dense.__name__}` whose weight is packed.",
        "__init__": dense.__init__,
    }
    return type(f"Packed{dense.__name__}", (PackedLayer, dense), members)


PackedConv1d, PackedConv2d, PackedConv3d = map(_packed_class, (nn.Conv1d, nn.Conv2d, nn.Conv3d))
PackedConvTranspose1d, PackedConvTranspose2d = map(_packed_class, (nn.ConvTranspose1d, nn.ConvTranspose2d))
PackedConvTranspose3d, PackedLinear = map(_packed_class, (nn.ConvTranspose3d, nn.Linear))
PACKED_CLASSES = {kind.__bases__[1]: kind for kind in PackedLayer.__subclasses__()}


class FoldedBatchNorm(nn.Module):
    """Stands where a batch norm was, in a model that release 0.1 folded it into."""

    __module__ = "mkldnn_py.torch"

    def __init__(self) -> None:
        super().__init__()
        self.training = False

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if self.training:
            raise UnsupportedError("this batch norm is folded, so the converted model runs in eval() mode only")
        if type(input) is MkldnnTensor and isinstance(value := input._value, Deferred):
            if not value.lacks_norm:
                raise UnsupportedError("this batch norm is folded into one convolution, and was given another value")
            value.lacks_norm = False
        return input
