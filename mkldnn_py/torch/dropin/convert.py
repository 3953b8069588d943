"""`to_mkldnn`."""

import collections
import math
import warnings
from typing import Any, NoReturn

import torch
from torch import nn

from mkldnn_py.errors import ArgumentError, ArgumentTypeError, Error, UnsupportedError
from mkldnn_py.torch.dropin import calls, copying, example_run, folded_models, scripting
from mkldnn_py.torch.dropin.layer_rules import GEOMETRY_NAMES, LayerUse, is_plain
from mkldnn_py.torch.dropin.modules import PACKED_CLASSES, FoldedBatchNorm, geometry_of, kind_of
from mkldnn_py.torch.dropin.packed_value import PackedValue, pack, strides_like
from mkldnn_py.torch.dropin.reports import ATTRIBUTE, Line
from mkldnn_py.torch.dropin.tensor import MkldnnTensor, lasting, packed_value
from mkldnn_py.torch.tensors import FLOAT_TYPES
from mkldnn_py.values.dtypes import Shape
from mkldnn_py.values.role import Role, make_role

_FEW_UNITS = 64  # below this, torch's own LSTM was measured to be faster
# With a tensor subclass these leave their own fast kernels, which treat padding in another way.
_WITH_OWN_KERNELS = (nn.MultiheadAttention, nn.TransformerEncoderLayer)
_RECURRENT = (nn.RNNBase, nn.RNNCellBase)


class _StaysDense(Exception):
    """A weight is not packed, for this reason."""


def to_mkldnn(
    module: nn.Module,
    dtype: torch.dtype = torch.float32,
    *,
    example_inputs: Any = None,
    inplace: bool = False,
    tune: bool | None = None,
) -> nn.Module:
    """Return a model, for inference, whose convolutions and linear layers run packed weights.

    Only the weights are swapped. The model's own code runs on every call, and what follows a layer fuses into it.

    Parameters
    ----------
    module
        It is neither run nor changed, unless `inplace`.
    dtype : {torch.float32, torch.bfloat16, torch.float16}
        The type to store packed weights in.
    example_inputs : tuple or dict, optional
        Arguments for the model. They show which other parameters are used as weights, and the sizes to tune for.
    inplace : bool
        Convert `module` itself, and not a copy.
    tune : bool, optional
        Whether to lay weights out for the example's sizes. By default only 16-bit ones are, as float32 gains nothing.

    Returns
    -------
    torch.nn.Module
        Ordinary tensors go in and out. `report` tells what was done.
    """
    if not isinstance(module, nn.Module):
        raise ArgumentTypeError(f"to_mkldnn: expected a torch.nn.Module, not {type(module).__name__}")
    if dtype not in FLOAT_TYPES:
        raise ArgumentError(f"to_mkldnn: dtype must be torch.float32, torch.bfloat16 or torch.float16, not {dtype}")
    if tune and example_inputs is None:
        raise ArgumentError("to_mkldnn: tune=True needs example_inputs")
    if not inplace and (name := copying.holder_of_original(module)) is not None:
        warnings.warn(
            f"to_mkldnn: a hook or function of {name or 'the model'} refers to the original model, which the copy "
            "will then use too; pass inplace=True",
            stacklevel=2,
        )
    with torch.inference_mode(False), torch.no_grad():
        given, module = module, scripting.with_plain_layers(module, inplace)
        inplace = inplace or module is not given
        uses = (
            example_run.Uses(module)
            if example_inputs is None
            else example_run.run(module, example_inputs, watched=True)[1]
        )
        weights, lines = _packed_weights(module, dtype, uses, dtype is not torch.float32 if tune is None else tune)
        fast = module if inplace else copying.substituted(module, weights)
        for each in fast.modules() if inplace else ():
            each._parameters.update({key: weights[id(x)] for key, x in each._parameters.items() if id(x) in weights})
        finish(fast, lines)
        if example_inputs is not None:
            _note_fusions(fast, example_run.run(fast, example_inputs)[0])
    return fast


def finish(model: nn.Module, lines: list[Line]) -> nn.Module:
    """Turn a model whose weights were swapped into the converted one."""
    for parameter in model.parameters():
        parameter.requires_grad = False
    for module in model.modules():
        if type(module) in PACKED_CLASSES and packed_value(module._parameters.get("weight")) is not None:
            module.__class__ = PACKED_CLASSES[type(module)]
            module._note_weight()  # type: ignore[operator]
        if any(map(packed_value, module._parameters.values())):
            calls.keep_state_plain(module)
            scripting.offer_methods(module)
    # Programs also call the main parts of a model, such as its encoder.
    for module in (model, *[child for child in model.children() if child._modules]):
        if module is model or any(map(packed_value, module.parameters())):
            calls.watch(module)
            scripting.offer_methods(module)
    if ATTRIBUTE not in vars(model):
        is_folded = any(isinstance(module, FoldedBatchNorm) for module in model.modules())
        model.register_load_state_dict_pre_hook(
            folded_models.refuse_unfolded_state if is_folded else folded_models.take_folded_state
        )
    vars(model)[ATTRIBUTE] = tuple(map(tuple, lines))
    return model


def _refuse_jit_save(*arguments: Any, **options: Any) -> NoReturn:
    """Pickles of release 0.1 name this as the methods that ``torch.jit.save`` calls."""
    raise UnsupportedError("this model was pickled by release 0.1; pass it through to_mkldnn again to script it")


def _note_fusions(fast: nn.Module, probe: nn.Module) -> None:
    for ours, theirs in zip(map(packed_value, fast.parameters()), map(packed_value, probe.parameters()), strict=False):
        if ours is not None and theirs is not None:
            ours.fused = theirs.fused


def read_by_own_kernels(model: nn.Module) -> dict[int, str]:
    """Return the ids of the parameters that must stay dense, each with the name of the class that needs it so."""
    readers = [module for module in model.modules() if isinstance(module, _WITH_OWN_KERNELS)]
    return {id(parameter): type(module).__name__ for module in readers for parameter in module.parameters()}


def _packed_weights(
    model: nn.Module, dtype: torch.dtype, uses: example_run.Uses, tune: bool
) -> tuple[dict[int, Any], list[Line]]:
    """Return the packed weights by the ids of the parameters that they replace, and the lines of the report."""
    names = {id(value): name for name, value in model.named_parameters()}
    owners: dict[int, list[tuple[str, nn.Module, str]]] = collections.defaultdict(list)
    shielded = read_by_own_kernels(model)
    lines = [Line(*line) for line in getattr(model, ATTRIBUTE, ()) if line[1] in ("converted", "folded")]
    for name, module in model.named_modules():
        if kind_of(module) and module._parameters.get("weight") is None:
            lines.append(Line(name, "left", "its weight is computed from other parameters"))
        for key, value in module.named_parameters(recurse=False):
            owners[id(value)].append((name, module, key))
    weights = {}
    for value in model.parameters():
        seen, holders = uses.as_weight.get(names[id(value)], []), owners[id(value)]
        layers = [module for _, module, key in holders if _is_weight_of(module, key)]
        if not (seen or layers) or packed_value(value) is not None:
            continue
        try:
            if reader := shielded.get(id(value)) or uses.readers.get(names[id(value)]):
                raise _StaysDense(f"{reader} reads its weight")
            if not seen and not all(module in layers or _takes_rows(module) for _, module, _ in holders):
                raise _StaysDense("it is tied to a module that stays dense")
            declared = [_declared_use(layer, dtype) for layer in layers]
            weights[id(value)] = weight = _packed(value, seen or declared, dtype, tune)
            role = weight.tensor.role
            outcome = (
                "converted",
                f"{weight.tensor.layout}, {f'tuned for {role.input_size}' if role and role.input_size else 'general'}",
            )
        except (_StaysDense, Error) as reason:
            outcome = "left", str(reason)
        for name, module, key in holders:
            label = name if key == "weight" else f"{name}.{key}".lstrip(".")
            lines.append(
                Line(
                    label,
                    outcome[0],
                    f"{type(module).__name__}, {outcome[1]}" if outcome[0] == "converted" else outcome[1],
                )
            )
    return weights, lines


def _is_weight_of(module: nn.Module, key: str) -> bool:
    return key.startswith("weight_") if isinstance(module, _RECURRENT) else key == "weight" and bool(kind_of(module))


def _takes_rows(module: nn.Module) -> bool:
    """Tell whether a module only looks rows up, which a packed matrix can serve."""
    return isinstance(module, nn.Embedding) and module.max_norm is None


def _declared_use(layer: nn.Module, dtype: torch.dtype) -> LayerUse:
    if not isinstance(layer, _RECURRENT):
        return LayerUse(kind_of(layer) or "", 0, None, None, None, tuple(geometry_of(layer).values()))
    if not isinstance(layer, (nn.LSTM, nn.GRU)) or layer.proj_size:
        raise _StaysDense("of the recurrent layers, only LSTM without projections and GRU are packed")
    if dtype is not torch.float32 or any(x.dtype is not torch.float32 for x in layer.parameters()):
        raise _StaysDense("recurrent layers are packed in float32 only")
    if isinstance(layer, nn.LSTM) and layer.hidden_size < _FEW_UNITS:
        raise _StaysDense("it is so small that torch is faster")
    return LayerUse("linear", 0, None, None, None)


def _packed(value: torch.Tensor, uses: list[LayerUse], dtype: torch.dtype, tune: bool) -> MkldnnTensor:
    if not is_plain(value, FLOAT_TYPES):
        raise _StaysDense(f"its parameters are {type(value).__name__}, {value.dtype}, on {value.device}")
    first = uses[0]
    if len({(use.kind, use.swapped, use.geometry[3:4]) for use in uses}) > 1:
        raise _StaysDense("it is shared by layers of different kinds")
    values = value.detach().t() if first.swapped else value.detach()
    role = _role(first, tuple(values.shape), tune and len({use.x for use in uses}) == 1)
    return lasting(
        PackedValue(pack(values, role, dtype), value.dtype, strides_like(value), first.swapped), as_parameter=True
    )


def _role(use: LayerUse, weight: Shape, tune: bool) -> Role:
    size = None
    if tune and use.x and 0 not in use.x:
        size = (math.prod(use.x[:-1]), use.x[-1]) if use.kind == "linear" else (1, *use.x)[-len(weight) :]
    return make_role("to_mkldnn", use.kind, weight, size, **dict(zip(GEOMETRY_NAMES, use.geometry, strict=False)))
