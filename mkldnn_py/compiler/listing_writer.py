"""`ListingWriter`: turns lowered steps into those of a listing."""

from collections.abc import Sequence
from typing import Any

from mkldnn_py.compiler.formulas import Formulas
from mkldnn_py.compiler.listing import ListedCall, ListedStep
from mkldnn_py.compiler.steps import Action, Buffer, LoweredStep
from mkldnn_py.values.dtypes import Array


class ListingWriter:
    """Gives sizes their formulas, and buffers their numbers."""

    def __init__(self, formulas: Formulas, arguments: int) -> None:
        self.formulas, self._arguments = formulas, arguments
        self.constants: list[str | Array] = []
        self._constant_numbers: dict[object, int] = {}
        self._temporaries: dict[Buffer, int] = {}

    def sizes(self, sizes: Sequence[Any]) -> list[int]:
        return list(map(self.formulas.position, sizes))

    def step(self, step: LoweredStep) -> ListedStep:
        assert step.result is not None
        node, layouts = step.node, ((step.source or step.result).layout, step.result.layout)
        picks = node.input(0 if node.op == "Rows" else 1), self.sizes(step.index_limit)
        calls = list(map(self._call, step.actions))
        return ListedStep(node.name, node.op, *layouts, step.fused, self.sizes(step.result.shape), *picks, calls)

    def _call(self, action: Action) -> ListedCall:
        call: Any = action.call
        operator = call.operator if isinstance(call.operator, str) else call.operator.to_json()
        places = [buffer.place(offset) for buffer, offset in action.places]
        bases, offsets = [self._base(buffer) for buffer, _ in places], self.sizes([offset for _, offset in places])
        return ListedCall(operator, list(call.settings), self.sizes(call.sizes), call.label or operator, bases, offsets)

    def _base(self, buffer: Buffer) -> int:
        base = buffer.base
        if base is None:
            return self._temporaries.setdefault(buffer, -1 - len(self._temporaries))
        if isinstance(base, int):
            return base
        key = base if isinstance(base, str) else base.tobytes() if base.nbytes <= 4096 else id(base)
        if key not in self._constant_numbers:
            self._constant_numbers[key] = self._arguments + len(self.constants)
            self.constants.append(base)
        return self._constant_numbers[key]
