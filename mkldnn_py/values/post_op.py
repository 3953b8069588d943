"""`PostOp`: one step that follows a layer."""

from typing import Literal, NamedTuple, TypeAlias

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
