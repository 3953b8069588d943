"""Recognise activations that exporters write as several nodes: GELU, SiLU, hard swish and their like."""

import math
from typing import NamedTuple

import numpy as np

from mkldnn_py.compiler.passes.rewriting import Rewriter, either_order
from mkldnn_py.ir.model import Node, activation_node
from mkldnn_py.values.post_op import PostOp

_MOST_FACTORS = 4


class Gate(NamedTuple):
    """A function of `x`. Multiplied by `x` and by `coefficient`, it is the activation `step`."""

    x: str
    step: PostOp
    coefficient: float = 1.0


def _near(value: float | None, wanted: float) -> bool:
    """Tell whether a factor is `wanted`, but for its rounding to float32."""
    return value is not None and math.isclose(value, wanted, rel_tol=3e-7)


class _Reader:
    """Reads sums and products, and remembers how many axes the constants in them have."""

    def __init__(self, rewriter: Rewriter) -> None:
        self.rewriter, self.rank = rewriter, 0

    def number(self, name: str) -> float | None:
        if (value := self.rewriter.number(name)) is not None:
            self.rank = max(self.rank, self.rewriter.values.known[name].ndim)
        return value

    def product(self, name: str, depth: int = _MOST_FACTORS) -> tuple[float, list[str]]:
        """Return a value as a coefficient and factors."""
        if (value := self.number(name)) is not None:
            return value, []
        node = self.rewriter.private_maker(name, "Mul", "Div", "Pow") if depth else None
        return (1.0, [name]) if node is None else self.product_of(node, depth - 1)

    def product_of(self, node: Node, depth: int = _MOST_FACTORS) -> tuple[float, list[str]]:
        first, second = node.inputs
        if node.op == "Pow":
            return (1.0, [first] * 3) if self.number(second) == 3 else (1.0, [node.outputs[0]])
        (left, factors), (right, others) = self.product(first, depth), self.product(second, depth)
        if node.op == "Mul":
            return left * right, factors + others
        return (left / right, factors) if right and not others else (1.0, [node.outputs[0]])

    def plus(self, name: str, constant: float) -> str | None:
        """Return what `constant` is added to, to make `name`."""
        node = self.rewriter.maker(name, "Add")
        return next((x for x, other in either_order(node) if self.number(other) == constant), None) if node else None

    def scaled(self, name: str) -> tuple[float, str]:
        """Return a value as a multiple of another."""
        coefficient, factors = self.product(name)
        return (coefficient, factors[0]) if len(factors) == 1 else (1.0, name)

    def cubic_input(self, name: str) -> str | None:
        """Return the x for which `name` is the argument of tanh in GELU's approximation."""
        coefficient, total = self.scaled(name)
        node = self.rewriter.maker(total, "Add") if _near(coefficient, math.sqrt(2 / math.pi)) else None
        for x, cube in either_order(node) if node else ():
            coefficient, factors = self.product(cube)
            if _near(coefficient, 0.044715) and factors == [x] * 3:
                return x
        return None

    def ramp_input(self, name: str) -> str | None:
        """Return the x for which `name` is ``clip(x + 3, 0, 6)``."""
        found = self.rewriter.activation_input(name, "clip")
        return self.plus(found[0], 3) if found and found[1:] == (0, 6) else None

    def gate(self, name: str) -> Gate | None:
        rewriter = self.rewriter
        if found := rewriter.activation_input(name, "sigmoid"):
            slope, x = self.scaled(found[0])
            return Gate(x, PostOp("swish", slope))
        if found := rewriter.activation_input(name, "hardsigmoid"):
            return Gate(found[0], PostOp("hardswish", *found[1:]))
        if (found := rewriter.activation_input(name, "tanh")) and (
            found := rewriter.activation_input(found[0], "soft_relu")
        ):
            return Gate(found[0], PostOp("mish")) if found[1] == 1 else None
        if ramp := self.ramp_input(name):
            return Gate(ramp, PostOp("hardswish", 1 / 6, 0.5), 1 / 6)
        inner = self.plus(name, 1) or ""
        if node := rewriter.maker(inner, "Erf"):
            slope, x = self.scaled(node.inputs[0])
            return Gate(x, PostOp("gelu_erf"), 0.5) if _near(slope, math.sqrt(0.5)) else None
        if (found := rewriter.activation_input(inner, "tanh")) and (cubed := self.cubic_input(found[0])):
            return Gate(cubed, PostOp("gelu_tanh"), 0.5)
        return None


def recognise(rewriter: Rewriter, node: Node) -> list[Node] | None:
    """Replace a Clip with constant bounds, or the last product of an activation, by that activation."""
    if node.op == "Clip":
        low, high = (
            rewriter.number(name) if (name := node.input(k)) else default
            for k, default in ((1, -math.inf), (2, math.inf))
        )
        is_range = low is not None and high is not None and low <= high and any(node.inputs[1:])
        return [activation_node(node, node.inputs[0], PostOp("clip", low, high))] if is_range else None  # type: ignore[arg-type]
    if node.op not in ("Mul", "Div"):
        return None
    reader = _Reader(rewriter)
    coefficient, factors = reader.product_of(node)
    found = None
    if len(factors) == 1 and _near(coefficient, 1 / 6) and (x := reader.ramp_input(factors[0])):
        found = x, PostOp("hardsigmoid", 1 / 6, 0.5)
    for x, other in (factors, factors[::-1]) if len(factors) == 2 else ():
        if (gate := reader.gate(other)) and gate.x == x and _near(coefficient, gate.coefficient):
            found = x, gate.step
    if found is None:
        return None
    if not reader.rank:
        return [activation_node(node, *found)]
    # The constants would have added axes to an input that has fewer.
    inner, ones = rewriter.new_name(node.outputs[0]), rewriter.new_constant("ones", np.ones(reader.rank, np.int64))
    return [
        activation_node(node._replace(outputs=(inner,)), *found),
        Node("Expand", node.name, (inner, ones), node.outputs, {}),
    ]
