"""The table of ops. Their names and meanings are ONNX's, in the form of its latest opset.

Activation, Linear, WinogradConv, ConvSums, LinearSums, LookUp, Scale and Attend are ours: passes make them.
docs/format.md lists what else differs.
"""

from mkldnn_py.ir.ops import (
    attention,
    elementwise,
    indexing,
    movement,
    norms,
    products,
    quantized,
    reductions,
    resize,
    windows,
)
from mkldnn_py.ir.ops.operation import Operation

NARROW = ("ConvSums", "LinearSums")
FLOAT_LAYERS = ("Conv", "ConvTranspose", "Linear", "WinogradConv")
PACKED = (*FLOAT_LAYERS, *NARROW)  # whose second input may be a packed weight
OPS: dict[str, Operation] = {
    name: operation
    for family in (attention, elementwise, indexing, movement, norms, products, quantized, reductions, resize, windows)
    for name, operation in family.OPS.items()
}
MULTIPLYING = {*attention.OPS, *products.OPS, *quantized.OPS, *windows.OPS}  # whose meanings may call BLAS
