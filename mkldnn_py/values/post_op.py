"""The steps that follow a layer. Every route builds them here."""

import math
from typing import Any, Literal, NamedTuple, TypeAlias

from mkldnn_py.values.dtypes import Shape
from mkldnn_py.values.sizes import same, same_shape

# How an operand lies against the result. Kernels can fuse the three that have names. Any other broadcast is the
# size of each axis of the result, channels last, and whether the operand varies along it.
OperandKind: TypeAlias = Literal["scalar", "channel", "full"] | tuple[tuple[int, bool], ...]


class PostOp(NamedTuple):
    """An activation, or a function of the result and an operand, without the values of that operand."""

    name: str
    alpha: float = 0.0
    beta: float = 0.0
    operand: OperandKind | None = None

    @property
    def is_fusable(self) -> bool:
        """Whether a fast kernel may take it."""
        return not isinstance(self.operand, tuple)


ADD = PostOp("add", operand="full")
SUM = PostOp("sum")  # adds what the destination holds beforehand


class Chain(NamedTuple):
    """Post-ops, and the operands of those that have one: float32, in the result's layout."""

    post_ops: tuple[PostOp, ...] = ()
    operands: tuple[Any, ...] = ()

    def then(self, step: PostOp) -> "Chain":
        """Append an activation."""
        return Chain((*self.post_ops, step), self.operands)

    def then_with(self, name: str, operand: Any, kind: OperandKind) -> "Chain":
        """Append a function of the result and `operand`."""
        return Chain((*self.post_ops, PostOp(name, 0, 0, kind)), (*self.operands, operand))

    def followed_by(self, other: "Chain") -> "Chain":
        """Append the steps of `other`."""
        return Chain(self.post_ops + other.post_ops, self.operands + other.operands)

    @property
    def residual(self) -> Any:
        """The operand that could be summed in place, which saves a pass over memory, or None."""
        return self.operands[0] if self.post_ops[:1] == (ADD,) else None

    def summing_in_place(self) -> "Chain":
        """Return the chain for a destination that holds the `residual`, and that nothing else in the call reads."""
        return Chain((SUM, *self.post_ops[1:]), self.operands[1:])


NO_STEPS = Chain()


def operand_kind(operand: Shape, result: Shape) -> OperandKind:
    """Tell how an operand lies against a result. Both shapes have their channels last, and as many axes."""
    if same(math.prod(operand), 1):
        return "scalar"
    if same(math.prod(operand), operand[-1]) and same(operand[-1], result[-1]):
        return "channel"
    if same_shape(operand, result):
        return "full"
    return tuple((full, not same(size, 1)) for size, full in zip(operand, result, strict=True))
