"""When oneDNN's kernels give a partition's right values. Otherwise our own run it."""

import math
from collections.abc import Hashable, Iterable

import numpy as np

from mkldnn_py.engine import thread_count
from mkldnn_py.graph.logical import LogicalTensor
from mkldnn_py.graph.op import Op
from mkldnn_py.graph.partitions import Partition
from mkldnn_py.onednn import faults, leaks
from mkldnn_py.values.dtypes import FLOATS, Array

_CONVOLUTIONS = ("conv", "conv_transpose")
_PRODUCTS = (*_CONVOLUTIONS, "matmul")
_INACCURATE = ("exp", "log", "elu", "mish", "softplus")  # where the result is small
# These treat NaN and infinity as arithmetic does.
_ARITHMETIC = (*_PRODUCTS, "add", "subtract", "multiply", "divide", "square", "abs", "batch_norm", "dequantize")
_MOVING = ("concat", "reshape", "transpose", "reorder", "cast")
_LARGEST = float(np.finfo(np.float32).max)


def is_ever_right(partition: Partition) -> bool:
    """Tell whether it is free of the activations that lose digits, and of int8 products, which can saturate."""
    kinds = {op.kind for op in partition.ops}
    return kinds.isdisjoint(_INACCURATE) and not ("dequantize" in kinds and kinds.intersection(_PRODUCTS))


def may_compile(partition: Partition, ports: Iterable[LogicalTensor]) -> bool:
    """Tell whether the code that compiling would leak is new and fits the budget, and if so count it."""
    count = sum(op.kind in _CONVOLUTIONS for op in partition.ops)
    if not count or not faults.CODE_NEVER_FREED.present:
        return True
    ops = [(op.kind, op.lowered, [x.shape for x in op.inputs]) for op in partition.ops]
    key: Hashable = repr((ops, [(x.dtype, x.strides) for x in ports], thread_count()))
    if (key, 0) in leaks.generated or not leaks.has_room(count):
        return False
    leaks.generated.update(dict.fromkeys((key, index) for index in range(count)))
    return True


def largest_safe_input(partition: Partition) -> float | None:
    """Return a size of inputs up to which no NaN or infinity can arise in it, or None if it would keep those.

    oneDNN's relu, clamp, maximum and others turn a NaN into a number.
    """
    if all(op.kind in _ARITHMETIC or op.kind in _MOVING for op in partition.ops):
        return None
    constants = {key: largest_size(values) for key, values in partition.constants.items()}
    for size in (2.0**exponent for exponent in (64, 32, 16, 8)):
        bounds = {x.id: size if x.data_type in FLOATS else 2.0**31 for x in partition.inputs} | constants
        for op in partition.ops[:-1]:
            bounds[op.output.id] = _bound(op, [bounds[x.id] for x in op.inputs], partition)
        if all(bound < _LARGEST for bound in bounds.values()):
            return size
    return -math.inf


def largest_size(values: Array) -> float:
    """Return the largest magnitude, or NaN if there is one."""
    return float(np.maximum(float(values.max(initial=0)), -float(values.min(initial=0))))


def _bound(op: Op, inputs: list[float], partition: Partition) -> float:
    """Return a bound on the size of an op's result, from those of its inputs. It is infinite if a NaN can arise."""
    first, shape = inputs[0], op.inputs[0].shape
    if op.kind in _PRODUCTS:
        weight = op.inputs[1].shape
        depth = max(weight[-2:]) if op.kind == "matmul" else math.prod(weight) / min(weight[:2])
        return first * inputs[1] * depth + sum(inputs[2:])
    if op.kind in ("multiply", "square"):
        return first * inputs[-1]
    if op.kind == "divide":
        divisor = partition.constants.get(op.inputs[1].id)
        least = 0.0 if divisor is None else float(np.abs(divisor).min())
        return first / least if least > 0 else math.inf
    if op.kind == "batch_norm":
        variance = partition.constants.get(op.inputs[4].id)
        least = 0.0 if variance is None else float(variance.min()) + op.lowered["epsilon"]
        return (first + inputs[3]) * inputs[1] / math.sqrt(least) + inputs[2] if least > 0 else math.inf
    if op.kind in ("sqrt", "reduce_prod") or (op.kind.endswith("_norm") and not op.lowered["epsilon"] > 0):
        return math.inf
    if op.kind.endswith("_norm"):
        return first * first * math.prod(shape) + math.prod(shape) * sum(inputs[1:])
    if op.kind in ("softmax", "sigmoid", "tanh"):
        return 1.0
    terms = math.prod(shape) if op.kind.startswith("reduce") or op.kind == "avg_pool" else 2
    factors = [abs(x) for name in ("alpha", "min", "scales") for x in np.ravel(op.lowered.get(name, ())).tolist()]
    return sum(inputs) * terms * max([1, *filter(math.isfinite, factors)])
