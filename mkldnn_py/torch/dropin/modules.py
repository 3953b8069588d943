"""The modules that stand in for converted layers."""

import math
from collections.abc import Callable
from typing import Any, NoReturn, Self

import numpy as np
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn import functional

from mkldnn_py.attr import Attr
from mkldnn_py.errors import ArgumentError, UnsupportedError
from mkldnn_py.layers import Conv, ConvTranspose, Layer, Linear
from mkldnn_py.quantization import real_values
from mkldnn_py.tensor import Tensor, elements
from mkldnn_py.torch.tensors import FLOAT_TYPES, from_array, in_format, is_channels_last
from mkldnn_py.values.dtypes import Array, Shape
from mkldnn_py.values.role import make_role
from mkldnn_py.weights import pack_weight

KINDS: dict[type[nn.Module], str] = {
    **dict.fromkeys((nn.Conv1d, nn.Conv2d, nn.Conv3d), "conv"),
    **dict.fromkeys((nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d), "conv_transpose"),
    nn.Linear: "linear",
}
_LAYERS: dict[str, type[Layer]] = {"conv": Conv, "conv_transpose": ConvTranspose, "linear": Linear}
_MODULE_STATE = frozenset(vars(nn.Module()))
_INFERENCE_ONLY = "a model from mkldnn_py.torch.to_mkldnn is for inference and has no gradients; use the dense model"


class _NoGradient(torch.autograd.Function):
    """Ties a result to the input that it came from, so that asking for a gradient cannot go unanswered."""

    @staticmethod
    def forward(ctx: Any, source: torch.Tensor, results: list[torch.Tensor]) -> torch.Tensor:
        return results[0]

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> NoReturn:
        raise UnsupportedError(_INFERENCE_ONLY)


class SharedWeight:
    """A packed weight, which tied layers hold together."""

    def __init__(self, tensor: Tensor, dtype: torch.dtype, channels_last: bool) -> None:
        self.tensor, self.dtype, self.channels_last = tensor, dtype, channels_last


def geometry_of(layer: Any) -> dict[str, Any]:
    """Return the geometry of a torch layer, or of the `PackedLayer` that has its attributes."""
    if not hasattr(layer, "kernel_size"):
        return {}
    padding = layer.padding if layer.padding_mode == "zeros" else 0
    geometry = {"stride": layer.stride, "padding": padding, "dilation": layer.dilation, "groups": layer.groups}
    return {**geometry, "output_padding": layer.output_padding} if layer.transposed else geometry


def pack(layer: Any, kind: str, weight: torch.Tensor, dtype: object, input_size: Shape | None) -> Tensor:
    """Pack `weight` for `layer`, tuned for `input_size` if that is given."""
    source = elements(weight, dtype, "to_mkldnn", "weight")[0]
    role = make_role("to_mkldnn", kind, source.shape, input_size, **geometry_of(layer))
    return pack_weight("to_mkldnn", source, role, None)


def kernel_input(layer: Any, shape: Shape) -> Shape:
    """Return what the kernel of a torch layer sees of an input of `shape`: batched, and padded by its mode."""
    if not hasattr(layer, "kernel_size"):
        return math.prod(shape[:-1]), shape[-1]
    sizes = list((1, *shape)[-2 - len(layer.kernel_size) :])
    for side, count in enumerate(layer._reversed_padding_repeated_twice if layer.padding_mode != "zeros" else ()):
        sizes[-1 - side // 2] += count
    return tuple(sizes)


class PackedLayer(nn.Module):
    """A convolution or linear layer that runs a packed weight. It has the attributes of the layer that it replaces.

    `weight` and `bias` are dense copies. Assigning to either repacks; writing into a copy has no effect.
    """

    __module__ = "mkldnn_py.torch"  # where pickles look for it

    def __init__(self, dense: nn.Module, shared: SharedWeight, bias: object, is_folded: bool) -> None:
        super().__init__()
        vars(self).update({name: value for name, value in vars(dense).items() if name not in _MODULE_STATE})
        self.training, self.is_folded = dense.training, is_folded
        self._original, self._kind, self._shared = type(dense).__name__, KINDS[type(dense)], shared
        self._description = dense.extra_repr()
        self._set_bias(bias)

    def _set_bias(self, bias: object) -> None:
        values = None if bias is None else real_values(bias, self._original, "bias")
        self._layer = _LAYERS[self._kind](self._shared.tensor, values, **geometry_of(self))

    @property
    def layer(self) -> Layer:
        """The layer that does the work, with its packed ``weight``, ``kernel`` and ``layout``."""
        if self._layer.weight is not self._shared.tensor:
            self._set_bias(self._layer.bias)
        return self._layer

    @property
    def weight(self) -> torch.Tensor:
        """A dense copy of the weight."""
        shared = self._shared
        return in_format(from_array(shared.tensor.to_dense()).to(shared.dtype), shared.channels_last)

    @property
    def bias(self) -> torch.Tensor | None:
        """A copy of the bias."""
        bias = self._layer.bias
        return None if bias is None else torch.from_numpy(np.array(bias)).to(self._shared.dtype)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "bias":
            self._set_bias(value)
        elif name == "weight":
            if tuple(value.shape) != self._shared.tensor.shape:
                raise ArgumentError(f"{self._original}: weight must keep the shape {self._shared.tensor.shape}")
            self._repack(value, self._shared.tensor.data_type)
        else:
            super().__setattr__(name, value)
            if name in ("stride", "padding", "dilation", "groups", "output_padding", "padding_mode"):
                self._set_bias(self._layer.bias)

    def _repack(self, weight: torch.Tensor, dtype: object) -> None:
        role = self._shared.tensor.role
        self._shared.tensor = pack(self, self._kind, weight, dtype, role.input_size if role else None)

    def forward(self, input: torch.Tensor, output_size: list[int] | None = None) -> torch.Tensor:
        if torch.compiler.is_compiling():
            return torch.compiler.disable(PackedLayer.forward)(self, input, output_size)  # type: ignore[no-any-return]
        x = input.to_dense() if input.is_mkldnn else input
        result = self.run(x, output_size=output_size)
        if self._kind != "linear" and runs_packed(x):
            result = in_format(result, self.gives_channels_last(is_channels_last(x)))
        return result

    def gives_channels_last(self, input_is: bool) -> bool:
        """Tell whether the dense layer would return the channels-last format."""
        return self._shared.channels_last or (input_is and vars(self).get("padding_mode") != "circular")

    def run(
        self, x: torch.Tensor, attr: Attr | None = None, output_size: list[int] | None = None, out: Array | None = None
    ) -> torch.Tensor:
        """Return the result with channels-last memory. `attr` needs an input for which `runs_packed` holds."""
        layer, this = self.layer, vars(self)
        if this.get("padding_mode", "zeros") != "zeros":
            x = functional.pad(x, this["_reversed_padding_repeated_twice"], this["padding_mode"])
        if output_size is not None:
            sizes = [this[name] for name in ("stride", "padding", "kernel_size")]
            extra = nn.ConvTranspose2d._output_padding(self, x, output_size, *sizes, len(sizes[0]), this["dilation"])  # type: ignore[arg-type, call-arg]
            layer = ConvTranspose(layer.weight, layer.bias, **{**geometry_of(self), "output_padding": extra})
        if not runs_packed(x):
            return self._run_dense(x, layer)
        if forward_ad._current_level >= 0 and forward_ad.unpack_dual(x).tangent is not None:
            raise UnsupportedError(_INFERENCE_ONLY)
        values: Array | torch.Tensor = (
            x.numpy() if x.dtype is torch.float32 and not (x.requires_grad or x.is_neg()) else x
        )
        result = from_array(layer(values, attr, out=out))
        if x.requires_grad and torch.is_grad_enabled():
            return _NoGradient.apply(x, [result])  # type: ignore[no-any-return, no-untyped-call]
        return result

    def _run_dense(self, x: torch.Tensor, layer: Layer) -> torch.Tensor:
        if self._kind == "linear":
            return functional.linear(x, self.weight, self.bias)
        geometry = geometry_of(self)
        if self._kind == "conv_transpose":
            geometry["output_padding"] = layer.role.output_padding
        function = getattr(functional, f"{self._kind}{layer.weight.ndim - 2}d")
        return function(x, self.weight, self.bias, **geometry)  # type: ignore[no-any-return]

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        """Follow ``.to()``, ``.half()`` and the like, by seeing what they do to a small tensor."""
        shared = self._shared
        probe = fn(in_format(torch.zeros((2,) * shared.tensor.ndim, dtype=shared.dtype), shared.channels_last))
        if not probe.is_cpu or probe.dtype not in FLOAT_TYPES:
            raise UnsupportedError(f"a packed {self._original} cannot move to {probe.device} as {probe.dtype}")
        if probe.dtype is not shared.dtype:
            self._repack(self.weight, probe.dtype)
        shared.dtype, shared.channels_last = probe.dtype, is_channels_last(probe)
        return self

    def _names(self) -> tuple[str, ...]:
        return ("weight",) if self._layer.bias is None else ("weight", "bias")

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        destination.update({prefix + name: getattr(self, name) for name in self._names()})

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *arguments: Any) -> None:
        _, _, missing, unexpected, errors = arguments
        keys = {prefix + name: name for name in self._names()}
        missing += [key for key in keys if key not in state]
        unexpected += [key for key in state if key.startswith(prefix) and key not in keys]
        for key in keys.keys() & state.keys():
            try:
                setattr(self, keys[key], state[key])
            except (ValueError, TypeError, AttributeError) as error:
                errors.append(f"size or type mismatch for {key}: {error}")

    def extra_repr(self) -> str:
        return f"{self._original}({self._description}), layout={self._shared.tensor.layout}"


def runs_packed(x: torch.Tensor) -> bool:
    """Tell whether a kernel may take `x`. Tracers, autocast and tensor subclasses must see torch's own function."""
    return (
        type(x) in (torch.Tensor, nn.Parameter)
        and x.is_cpu
        and x.dtype in FLOAT_TYPES
        and x.layout is torch.strided
        and not x.is_nested
        and not torch.is_autocast_enabled("cpu")
        and not torch._C._get_tracing_state()
        and not torch._C._are_functorch_transforms_active()
    )


class FoldedBatchNorm(nn.Module):
    """Stands where a batch norm was, whose statistics are now in the convolution before it."""

    __module__ = "mkldnn_py.torch"

    def __init__(self) -> None:
        super().__init__()
        self.training = False

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if self.training:
            raise UnsupportedError("this batch norm is folded, so the converted model runs in eval() mode only")
        return input


def refuse_unfolded_state(model: nn.Module, state: dict[str, Any], prefix: str, *arguments: Any) -> None:
    """Raise before anything is loaded, if `state` has a batch norm that `model` has folded. Pickles name this hook."""
    for name, module in model.named_modules(prefix=prefix.removesuffix(".")):
        if isinstance(module, FoldedBatchNorm) and any(key.startswith(f"{name}.") for key in state):
            raise UnsupportedError(f"{name} is folded; load these weights into the dense model and convert it again")
