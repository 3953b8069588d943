"""Tie what our own code has computed to its sources, for autograd and for ``torch.jit.trace``."""

from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import torch

from mkldnn_py.errors import UnsupportedError

INFERENCE_ONLY = "a model from mkldnn_py.torch.to_mkldnn is for inference and has no gradients; use the dense model"
Result = TypeVar("Result", bound=torch.Tensor)

# Each function takes its result in a list, as autograd would make a view of an input that comes back.


class NoGradient(torch.autograd.Function):
    """Asking for a gradient through it raises, and so cannot go unanswered."""

    @staticmethod
    def forward(ctx: Any, results: list[torch.Tensor], *sources: Any) -> torch.Tensor:
        return results[0]

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> NoReturn:
        raise UnsupportedError(INFERENCE_ONLY)


def _in_layout(gradient: torch.Tensor, layout: torch.layout) -> torch.Tensor:
    """Autograd wants the gradient of one of ATen's mkldnn tensors as another."""
    return gradient if layout is torch.strided else gradient.to_mkldnn()


def _true_layout(tensor: torch.Tensor) -> torch.layout:
    with torch._C.DisableTorchFunctionSubclass():
        return tensor.layout


class _SameValues(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, results: list[torch.Tensor], source: torch.Tensor) -> torch.Tensor:
        ctx.shape, ctx.layout = source.shape, _true_layout(source)
        return results[0]

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        return None, _in_layout(gradient.to_dense().reshape(ctx.shape), ctx.layout)


def is_recorded(tensor: Any) -> bool:
    """Tell whether autograd records what is done to `tensor`."""
    return torch.is_grad_enabled() and isinstance(tensor, torch.Tensor) and tensor.requires_grad


def same_values(result: Result, source: Any) -> Result:
    """Return a new tensor, which has the values of `source`, such that its gradient goes there."""
    if torch._C._is_tracing() and isinstance(source, torch.Tensor):
        return traced_as(result, source)
    return _SameValues.apply([result], source) if is_recorded(source) else result  # type: ignore[no-untyped-call]


def traced_as(result: Result, source: torch.Tensor) -> Result:
    """Tell the tracer that `result` has the values of `source`. It would take it for a constant."""
    with torch._C.DisableTorchFunctionSubclass():
        if torch._C._get_value_trace(source).node().kind() != "prim::Constant":  # type: ignore[attr-defined]
            dense = source.to_dense()
            dense = dense if dense.ndim == result.ndim else dense.flatten(0, 1)  # the legacy shape of a grouped weight
            dense = dense if dense.dtype is result.dtype else dense.to(result.dtype)
            torch._C._set_value_trace(result, torch._C._get_value_trace(dense))  # type: ignore[attr-defined]
    return result


class _Recomputed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, results: list[torch.Tensor], function: Any, *sources: torch.Tensor) -> torch.Tensor:
        ctx.function = function
        ctx.save_for_backward(*sources)
        return results[0]

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        if torch.is_grad_enabled():
            raise UnsupportedError("a packed weight has no gradient of a gradient; use its to_dense()")
        with torch._C._EnableTorchFunction():
            sources = [x.to_dense().detach().requires_grad_() for x in ctx.saved_tensors]
            with torch.enable_grad():
                return None, None, *torch.autograd.grad(ctx.function(*sources), sources, gradient.to_dense())


def recomputed(result: torch.Tensor, function: Callable[..., torch.Tensor], *sources: torch.Tensor) -> torch.Tensor:
    """Return what ``function(*sources)`` would. For a gradient, torch runs that after all, on dense tensors."""
    return _Recomputed.apply([result], function, *sources)  # type: ignore[no-any-return, no-untyped-call]
