"""TorchScript and a converted model: what torch scripts in its place, and the layers that torch has converted."""

import weakref
from typing import Any

import torch
from torch import nn

from mkldnn_py.errors import UnsupportedError
from mkldnn_py.torch.dropin import calls, copying
from mkldnn_py.torch.dropin.modules import PACKED_CLASSES, FoldedBatchNorm
from mkldnn_py.torch.dropin.reports import ATTRIBUTE
from mkldnn_py.torch.dropin.tensor import packed_value

_DENSE_CLASSES: dict[type, type] = {packed: dense for dense, packed in PACKED_CLASSES.items()}
# By their names, as from torch 2.14 on it warns when such a class is first touched.
_CONVOLUTIONS: dict[str, Any] = {"MkldnnConv1d": nn.Conv1d, "MkldnnConv2d": nn.Conv2d, "MkldnnConv3d": nn.Conv3d}
_METHODS = ("__prepare_scriptable__", "save", "save_to_buffer")


class ScriptMethod:
    """A method that ``torch.jit.script`` or ``torch.jit.save`` looks for. Pickles name this class."""

    def __init__(self, model: nn.Module, name: str) -> None:
        self.model, self.name = weakref.ref(model), name  # a cycle would keep the weights after their last use

    def __reduce__(self) -> Any:
        return ScriptMethod, (self.model(), self.name)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        if (model := self.model()) is None:
            raise UnsupportedError(f"the model is gone; keep a name for it while you call {self.name}")
        if self.name == "__prepare_scriptable__":
            return dense_copy(model)
        return getattr(torch.jit.script(dense_copy(model)), self.name)(*arguments, **options)


def _is_ours(module: nn.Module, name: str) -> bool:
    return str(getattr(vars(module).get(name), "__module__", "")).startswith("mkldnn_py.")


def offer_methods(module: nn.Module) -> None:
    """Give a module the methods for TorchScript, unless it has attributes of its own by those names."""
    for name in _METHODS:
        if not hasattr(module, name) or _is_ours(module, name):
            vars(module)[name] = ScriptMethod(module, name)


def dense_copy(model: nn.Module) -> nn.Module:
    """Return a model of the same values that has nothing of ours."""
    packed = {id(x): value for x in model.parameters() if (value := packed_value(x)) is not None}
    dense = copying.substituted(model, {key: nn.Parameter(value.copy(), False) for key, value in packed.items()})
    for module in dense.modules():
        calls.unwatch(module)
        kind = type(module)
        module.__class__ = nn.Identity if kind is FoldedBatchNorm else _DENSE_CLASSES.get(kind, kind)
        for name in (ATTRIBUTE, *[name for name in _METHODS if _is_ours(module, name)]):
            vars(module).pop(name, None)
    return dense


def with_plain_layers(model: nn.Module, inplace: bool) -> nn.Module:
    """Return a model with torch's ordinary layers in place of those from ``torch.utils.mkldnn``, if it has any."""
    plain = {id(module): layer for module in model.modules() if (layer := _plain_layer(module)) is not None}
    for name, module in model.named_modules():
        if not isinstance(module, torch.jit.ScriptModule) or id(module) in plain:
            continue
        if module is model or any(x.is_mkldnn and packed_value(x) is None for x in module.buffers()):
            raise UnsupportedError(
                f"to_mkldnn: {name or 'the model'} is scripted, so its weights cannot be swapped; convert the Python "
                "model, or give its file to mkldnn_py.pack, and the result to mkldnn_py.torch.load"
            )
    if not plain or id(model) in plain:
        return plain.get(id(model), model)
    if not inplace:
        return copying.substituted(model, plain)
    for module in list(model.modules()):
        for name, child in list(module._modules.items()):
            if id(child) in plain:
                module._modules[name] = plain[id(child)]
    return model


def _plain_layer(module: Any) -> nn.Module | None:
    kind = type(module).__name__
    layer: nn.Module
    if not isinstance(module, torch.jit.ScriptModule) or type(module).__module__ != "torch.utils.mkldnn":
        return None
    values = {name: x.to_dense() for name, x in module.named_buffers()}
    shape = values["weight"].shape
    with torch.device("meta"):
        if kind in _CONVOLUTIONS:
            geometry = module.stride, module.padding, module.dilation, module.groups
            layer = _CONVOLUTIONS[kind](shape[1] * module.groups, shape[0], shape[2:], *geometry)
        elif kind == "MkldnnLinear":
            layer = nn.Linear(shape[1], shape[0])
        elif kind == "MkldnnPrelu":
            layer = nn.PReLU(shape[0])
        else:
            layer = BatchNormOfAnyRank(shape[0], module.eps)
            values["num_batches_tracked"] = torch.zeros((), dtype=torch.long, device="cpu")
    layer.load_state_dict(values, assign=True)
    return layer.eval()


class BatchNormOfAnyRank(nn.modules.batchnorm._BatchNorm):
    """A batch norm of any number of axes, as torch's converted one is. Pickles name this class."""

    def _check_input_dim(self, input: torch.Tensor) -> None:
        pass
