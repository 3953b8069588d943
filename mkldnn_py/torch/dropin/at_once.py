"""A linear layer that runs when it is called. On a small result, waiting for steps to fuse costs more than it gains."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.autograd import forward_ad

from mkldnn_py.engine import follow_torch
from mkldnn_py.layers.operator import Operator
from mkldnn_py.layers.shapes import call_shapes
from mkldnn_py.torch.dropin.gradients import is_recorded
from mkldnn_py.torch.dropin.layer_rules import is_plain, is_watched
from mkldnn_py.torch.dropin.packed_value import PackedValue
from mkldnn_py.torch.dropin.tensor import packed_value
from mkldnn_py.torch.tensors import borrow
from mkldnn_py.values.dtypes import Array, DataType, Shape

_FEW_ROWS = 32


class _Product(NamedTuple):
    operator: Operator
    src: Shape
    result: Shape


def product(weight: PackedValue, x: Array, bias: Array | None) -> Array:
    """Return the result of a linear layer for contiguous float32 arrays that fit it."""
    plan = weight.plans.get(x.shape)
    if plan is None:
        operator = weight.operator("linear", (), ())
        shapes = call_shapes("linear", operator.role, operator.weight.shape, x.shape)
        plan = weight.plans.put(x.shape, _Product(operator, shapes.src, shapes.result))
    operator, src, shape = plan
    result = np.empty(shape, np.float32)
    follow_torch()
    operator.run(operator.prepare(src, DataType.f32, bias is not None, ()), x, bias, result, ())
    return result


def linear(parameter: Any, x: Any, bias: Any) -> torch.Tensor | None:
    """Return the result for a few ordinary rows, unless something must see the call or it needs a gradient."""
    weight = packed_value(parameter)
    if weight is None or not is_plain(x) or x.requires_grad or weight.dtype is not torch.float32 or weight.swapped:
        return None
    shape, (outputs, inputs) = x.shape, weight.shape
    if not shape or shape[-1] != inputs or not 0 < math.prod(shape) <= _FEW_ROWS * inputs or not outputs:
        return None
    if bias is not None and not (is_plain(bias) and bias.shape == (outputs,) and not bias.requires_grad):
        return None
    if is_watched() or forward_ad._current_level >= 0 or _is_in_a_mode() or weight.is_folded or is_recorded(parameter):
        return None
    weight.settle()
    weight.fused = ()
    return torch.from_numpy(
        product(weight, borrow(x.contiguous()), bias if bias is None else borrow(bias.contiguous()))
    )


def _is_in_a_mode() -> bool:
    return bool(torch._C._len_torch_function_stack() or torch._C._len_torch_dispatch_stack())
