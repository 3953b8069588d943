"""The table of ops. Their names and meanings are ONNX's, in the form of its latest opset.

Those in `OURS` are made by the reader and by passes. docs/format.md lists what else differs.
"""

from mkldnn_py.ir.ops import (
    attention,
    blocked,
    caches,
    control,
    elementwise,
    indexing,
    movement,
    norms,
    products,
    quantized,
    recurrent,
    reductions,
    resize,
    sampling,
    searching,
    signals,
    windows,
)
from mkldnn_py.ir.ops.operation import Operation

NARROW = ("ConvSums", "LinearSums")
FLOAT_LAYERS = ("Conv", "ConvTranspose", "Linear", "WinogradConv")
PACKED = (*FLOAT_LAYERS, *NARROW, "Recur", "Rows")  # whose second input may be a packed weight
OURS = (
    *NARROW,
    *caches.OPS,
    "Activation",
    "Attend",
    "BlockedLinear",
    "CallKey",
    "Linear",
    "LookUp",
    "LoopStart",
    "Random",
    "Recur",
    "Rotate",
    "Rows",
    "WinogradConv",
)
_MULTIPLYING = (attention, blocked, products, quantized, recurrent, sampling, windows)
_OTHERS = (caches, control, elementwise, indexing, movement, norms, reductions, resize, searching, signals)
OPS: dict[str, Operation] = {name: each for family in (*_MULTIPLYING, *_OTHERS) for name, each in family.OPS.items()}
MULTIPLYING = {name for family in _MULTIPLYING for name in family.OPS}  # whose meanings may call BLAS
