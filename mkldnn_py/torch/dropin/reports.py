"""What a conversion did."""

from typing import NamedTuple, final

from torch import nn

from mkldnn_py.errors import ArgumentError
from mkldnn_py.torch.dropin.tensor import packed_value
from mkldnn_py.values.text import table

ATTRIBUTE = "_mkldnn_py_report"


class Line(NamedTuple):
    """One module. `action` is converted, folded, fused or left, or unused for a tensor of the file."""

    name: str
    action: str
    detail: str


@final
class ConversionReport(tuple[Line, ...]):
    """Lines of ``(name, action, detail)`` that print as a table."""

    __slots__ = ()

    def __str__(self) -> str:
        return table(Line._fields, [(line.name or "(model)", *line[1:]) for line in self])


def report(model: nn.Module) -> ConversionReport:
    """Return what `to_mkldnn` converted or left in `model` and why, and what its latest call fused."""
    if not hasattr(model, ATTRIBUTE):
        raise ArgumentError(f"this {type(model).__name__} did not come from mkldnn_py.torch.to_mkldnn or load")
    lines = [Line(*line) for line in getattr(model, ATTRIBUTE)]
    weights = {
        name.removesuffix("weight").rstrip(".") if name.rpartition(".")[2] == "weight" else name: packed_value(x)
        for name, x in model.named_parameters()
    }
    fused = {
        name: Line(name, "fused", ", ".join(value.fused)) for name, value in weights.items() if value and value.fused
    }
    return ConversionReport(
        [*(line for line in lines if line.action != "fused" or line.name not in fused), *fused.values()]
    )
