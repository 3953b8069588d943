"""The one table of activations: what each means, and what oneDNN's Graph API, torch and ONNX call it."""

import math
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from mkldnn_py.values.dtypes import Array
from mkldnn_py.values.post_op import PostOp
from mkldnn_py.values.special import erf, sigmoid


class Spelling(NamedTuple):
    """An activation's name in another dialect."""

    name: str
    parameters: Mapping[str, float] = MappingProxyType({})  # the names of alpha and beta there, with their defaults
    only: Callable[..., bool] = lambda: True  # takes any further arguments, and tells whether they leave it this one
    values: tuple[float, ...] = ()  # alpha and beta, if the name fixes them at other values than our defaults
    kind: str | None = None  # the Graph API's own name, if it differs


class Activation(NamedTuple):
    """One function. Its alpha and beta are oneDNN's."""

    meaning: Callable[..., Array]  # of an array, and of alpha and beta as far as it has them
    defaults: tuple[float, ...] = ()  # which give PyTorch's function
    aliases: tuple[str, ...] = ()
    graph: tuple[Spelling, ...] = ()
    torch: tuple[Spelling, ...] = ()
    onnx: tuple[Spelling, ...] = ()


def _everywhere(name: str, meaning: Callable[..., Array], **others: Any) -> Activation:
    """Return the row of a function that has no parameters, and one name in every dialect."""
    return Activation(
        meaning, graph=(Spelling(name),), torch=(Spelling(name),), onnx=(Spelling(name.title()),), **others
    )


_BOUNDS = {"min": -math.inf, "max": math.inf}

ACTIVATIONS: dict[str, Activation] = {
    "abs": _everywhere("abs", np.abs),
    "exp": _everywhere("exp", np.exp),
    "log": _everywhere("log", np.log),
    "mish": _everywhere("mish", lambda x: x * np.tanh(np.logaddexp(x, 0))),
    "round": _everywhere("round", np.rint),
    "sigmoid": _everywhere("sigmoid", sigmoid, aliases=("logistic",)),
    "sqrt": _everywhere("sqrt", np.sqrt),
    "square": _everywhere("square", np.square),
    "tanh": _everywhere("tanh", np.tanh),
    "relu": Activation(
        lambda x, slope: np.where(x < 0, x * slope, x) if slope else np.maximum(x, 0),
        (0.0,),
        graph=(Spelling("relu"), Spelling("leaky_relu", {"alpha": 0.01})),
        torch=(Spelling("relu"), Spelling("leaky_relu", {"negative_slope": 0.01})),
        onnx=(Spelling("Relu"), Spelling("LeakyRelu", {"alpha": 0.01})),
    ),
    "clip": Activation(
        lambda x, low, high: np.minimum(np.maximum(x, low), high),
        (-math.inf, math.inf),
        aliases=("clamp",),
        graph=(Spelling("clamp", _BOUNDS),),
        torch=(
            Spelling("clamp", _BOUNDS),
            Spelling("hardtanh", {"min_val": -1, "max_val": 1}),
            Spelling("relu6", values=(0, 6)),
        ),
    ),
    "elu": Activation(
        lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x),
        (1.0,),
        graph=(Spelling("elu", {"alpha": 1}),),
        torch=(Spelling("elu", {"alpha": 1}, lambda scale=1, input_scale=1: scale == input_scale == 1),),
        onnx=(Spelling("Elu", {"alpha": 1}),),
    ),
    "gelu_erf": Activation(
        lambda x: x * 0.5 * (1 + erf(x * math.sqrt(0.5))),
        aliases=("gelu",),
        graph=(Spelling("gelu"),),
        torch=(Spelling("gelu", only=lambda approximate="none": approximate == "none"),),
        onnx=(Spelling("Gelu", only=lambda approximate="none": approximate == "none"),),
    ),
    "gelu_tanh": Activation(
        lambda x: x * 0.5 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))),
        torch=(Spelling("gelu", only=lambda approximate="none": approximate == "tanh"),),
        onnx=(Spelling("Gelu", only=lambda approximate="none": approximate == "tanh"),),
    ),
    "hardsigmoid": Activation(
        lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
        (1 / 6, 0.5),
        graph=(Spelling("hardsigmoid", {"alpha": 1 / 6, "beta": 0.5}, kind="hard_sigmoid"),),
        torch=(Spelling("hardsigmoid"),),
        onnx=(Spelling("HardSigmoid", {"alpha": 0.2, "beta": 0.5}),),
    ),
    "hardswish": Activation(
        lambda x, alpha, beta: x * np.clip(alpha * x + beta, 0, 1),
        (1 / 6, 0.5),
        graph=(Spelling("hardswish", kind="hard_swish"),),
        torch=(Spelling("hardswish"),),
        onnx=(Spelling("HardSwish"),),
    ),
    "linear": Activation(lambda x, alpha, beta: alpha * x + beta, (1.0, 0.0)),
    "pow": Activation(lambda x, alpha, beta: alpha * x**beta, (1.0, 1.0)),
    "soft_relu": Activation(
        lambda x, alpha: np.logaddexp(alpha * x, 0) / alpha,
        (1.0,),
        aliases=("softplus",),
        graph=(Spelling("softplus", {"beta": 1}),),
        torch=(Spelling("softplus", {"beta": 1}, lambda threshold=20: threshold >= 20),),
        onnx=(Spelling("Softplus"),),
    ),
    "swish": Activation(
        lambda x, alpha: x * sigmoid(alpha * x),
        (1.0,),
        aliases=("silu",),
        torch=(Spelling("silu"),),
        onnx=(Spelling("Swish", {"alpha": 1}),),
    ),
}
BY_ANY_NAME = {alias: name for name, row in ACTIVATIONS.items() for alias in (name, *row.aliases)}


def spellings(dialect: str) -> list[tuple[str, Spelling]]:
    """Return every spelling in one column of the table, each after the name of its activation."""
    return [(name, spelling) for name, row in ACTIVATIONS.items() for spelling in getattr(row, dialect)]


def recognise(dialect: str, function: str, *positional: Any, **named: Any) -> PostOp | None:
    """Return the post-op for a call of `function` with these arguments after its input, if there is one."""
    for name, spelling in spellings(dialect):
        if spelling.name != function:
            continue
        given = dict(zip(spelling.parameters, positional, strict=False)) | named
        values = [
            default if (value := given.pop(key, None)) is None else value
            for key, default in spelling.parameters.items()
        ]
        try:
            if spelling.only(*positional[len(values) :], **given):
                return PostOp(name, *map(float, values or spelling.values or ACTIVATIONS[name].defaults))  # type: ignore[arg-type]
        except TypeError:  # an argument that it does not know, or a parameter that is not a number
            continue
    return None


def parameters_of(step: PostOp) -> tuple[float, ...]:
    """Return the alpha and beta of an activation, as far as it has them."""
    return (step.alpha, step.beta)[: len(ACTIVATIONS[step.name].defaults)]


def apply(step: PostOp, x: Array) -> Array:
    """Return what an activation means, computed in NumPy."""
    return ACTIVATIONS[step.name].meaning(x, *parameters_of(step))
