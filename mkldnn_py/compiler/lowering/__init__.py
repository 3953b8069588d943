"""How each op runs natively. An op with no rule here, or whose rule declines, runs as its meaning in NumPy."""

from mkldnn_py.compiler.lowering import (
    along_axes,
    attention,
    elementwise,
    indexing,
    layers,
    movement,
    products,
    quantized,
    recurrent,
)
from mkldnn_py.compiler.lowering.builder import Rule

RULES: dict[str, Rule] = {
    name: rule
    for family in (along_axes, attention, elementwise, indexing, layers, movement, products, quantized, recurrent)
    for name, rule in family.RULES.items()
}
