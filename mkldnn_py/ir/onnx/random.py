"""The random ops. Ours take the key of the call, which makes them functions of their inputs like any other."""

import functools
from typing import Any

import numpy as np

from mkldnn_py.ir.onnx.expansion import Expand, Expansion


def _draw(e: Expansion, op: str, x: Any, **attributes: Any) -> str:
    seed = {"seed": e.attributes["seed"]} if "seed" in e.attributes else {}
    return e.add(op, x, e.add("CallKey"), *e.surroundings.steps, stream=e.surroundings.number, **seed, **attributes)


def _random(kind: str, e: Expansion) -> str:
    given, like = e.attributes, e.inputs(1)[0]
    shift = given.get("mean", given.get("low", 0.0))
    scale = given.get("scale", 1.0) if kind == "normal" else given.get("high", 1.0) - shift
    shape = e.add("Shape", like) if like else np.array(given["shape"], np.int64)
    values = _draw(e, "Random", shape, kind=kind, scale=scale, shift=shift, dtype=given.get("dtype", "float32"))
    return e.add("CastLike", values, like) if like and "dtype" not in given else values


def _bernoulli(e: Expansion) -> str:
    [chances] = e.inputs(1)
    values = _draw(e, "Random", e.add("Shape", chances), kind="uniform", scale=1.0, shift=0.0, dtype="float64")
    wins = e.add("Less", values, e.add("Cast", chances, to="float64"))
    return (
        e.add("Cast", wins, to=e.attributes["dtype"]) if "dtype" in e.attributes else e.add("CastLike", wins, chances)
    )


def _multinomial(e: Expansion) -> str:
    options = {"sample_size": e.attributes.get("sample_size", 1), "dtype": e.attributes.get("dtype", "int32")}
    return _draw(e, "Multinomial", *e.inputs(1), **options)


EXPANSIONS: dict[str, Expand] = {
    **{
        f"Random{kind}{like}": functools.partial(_random, kind.lower())
        for kind in ("Normal", "Uniform")
        for like in ("", "Like")
    },
    "Bernoulli": _bernoulli,
    "Multinomial": _multinomial,
}
