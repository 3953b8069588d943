"""One node of each op, on shapes from real models and on awkward ones."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

Shape = tuple[int, ...]
MAP, TOKENS, ONE_CHANNEL, ROW, COLUMN = (1, 64, 112, 112), (8, 128, 768), (1, 1, 480, 640), (1, 128000), (128000, 1)
rng = np.random.default_rng(0)


class Case(NamedTuple):
    """An input that is a tuple is fed as floats of that shape, one in a `Fed` as it is, and any other is a constant."""

    op: str
    inputs: list[Any]
    attributes: dict[str, Any]
    outputs: int = 1

    def __str__(self) -> str:
        shapes = [x if isinstance(x, tuple) else np.shape(getattr(x, "value", x)) for x in self.inputs if x is not None]
        options = " ".join(f"{name}={value}" for name, value in self.attributes.items())
        return f"{self.op} {', '.join('x'.join(map(str, shape)) for shape in shapes if shape)} {options}".strip()


class Fed:
    def __init__(self, value: np.ndarray) -> None:
        self.value = value


def case(op: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Case:
    return Case(op, list(inputs), attributes, outputs)


def weight(*shape: int) -> np.ndarray:
    return rng.standard_normal(shape, np.float32)


def indices(limit: int, *shape: int) -> Fed:
    return Fed(rng.integers(limit, size=shape))


def elementwise() -> Iterator[Case]:
    unary = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish
    IsInf IsNaN LeakyRelu Log Mish Neg Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt
    Tan Tanh ThresholdedRelu"""
    yield from (case(op, TOKENS) for op in unary.split())
    for op in ("Add", "Div", "Max", "Pow", "PRelu", "Greater", "Equal"):
        yield from (
            case(op, a, b)
            for a, b in [(TOKENS, TOKENS), (MAP, (64, 1, 1)), ((40000, 3), (3,)), ((40000, 3), (40000, 1))]
        )
    yield from (case(op, TOKENS, TOKENS) for op in ("Sub", "Mul", "Min", "Sum", "Mean", "Less"))
    yield from (case("Pow", TOKENS, np.float32(power)) for power in (2, 0.5, 1.5, -1))
    yield case("Mod", TOKENS, np.float32(0.3), fmod=1)
    yield case("Clip", MAP, np.float32(0), np.float32(6))
    truths, numbers = Fed(rng.random(TOKENS) < 0.5), indices(1000, *TOKENS)
    yield from (
        case("Where", truths, TOKENS, TOKENS),
        case("Where", truths, TOKENS, np.float32(0)),
        case("Not", truths),
    )
    yield from (case(op, truths, truths) for op in ("And", "Xor"))
    yield from (case(op, numbers, np.int64(7)) for op in ("Add", "Mul", "Div", "Mod", "Equal", "BitwiseAnd"))
    yield from (
        case("Cast", x, to=to)
        for x, to in [(TOKENS, 7), (TOKENS, 2), (TOKENS, 10), (TOKENS, 11), (numbers, 1), (truths, 1)]
    )
    yield case("QuantizeLinear", MAP, np.float32(0.1), np.uint8(3))
    yield case("DequantizeLinear", Fed(rng.integers(256, size=MAP, dtype=np.uint8)), np.float32(0.1), np.uint8(3))
    yield case("DynamicQuantizeLinear", TOKENS, outputs=3)


def along_axes() -> Iterator[Case]:
    places = [(MAP, 1), (TOKENS, -1), (TOKENS, 1), (ROW, 1), ((40000, 3), 0), ((40000, 3), 1)]
    for shape, axis in places:
        yield from (case(op, shape, axis=axis) for op in ("Softmax", "LogSoftmax", "ArgMax"))
        yield from (case(f"Reduce{name}", shape, [axis]) for name in ("Sum", "Max", "L2", "LogSumExp"))
        yield case("CumSum", shape, np.int64(axis))
        yield case("TopK", shape, [min(shape[axis] // 2, 50)], axis=axis, outputs=2)
    yield from (case(f"Reduce{name}", TOKENS, [-1]) for name in ("Mean", "Min", "Prod", "L1", "SumSquare", "LogSum"))
    yield from (case(op, TOKENS, axis=-1) for op in ("ArgMin", "Hardmax", "LpNormalization"))
    yield from (case("ReduceMean", MAP), case("TopK", ROW, [128000], outputs=2))
    for shape in (TOKENS, ROW, (40000, 3)):
        yield from (case(op, shape, weight(shape[-1])) for op in ("LayerNormalization", "RMSNormalization"))
    for shape in (MAP, ONE_CHANNEL, (1, 128, 4000)):
        yield case("InstanceNormalization", shape, *[weight(shape[1])] * 2)
        yield case("BatchNormalization", shape, *[abs(weight(shape[1]))] * 4)
    yield from (case("GroupNormalization", MAP, *[weight(64)] * 2, num_groups=8), case("LRN", MAP, size=5))
    yield case("MeanVarianceNormalization", MAP)


def windows() -> Iterator[Case]:
    for shape in (MAP, ONE_CHANNEL, (1, 3, 480, 640)):
        for op in ("MaxPool", "AveragePool"):
            yield case(op, shape, kernel_shape=[2, 2], strides=[2, 2])
            yield case(op, shape, kernel_shape=[9, 9], pads=[4] * 4)
        yield from (case(op, shape) for op in ("GlobalAveragePool", "GlobalMaxPool"))
        yield from (
            case("Resize", shape, None, np.float32([1, 1, 2, 2]), mode=mode) for mode in ("nearest", "linear", "cubic")
        )
        yield case("Resize", shape, None, np.float32([1, 1, 0.5, 0.5]), mode="linear")
        yield from (case("Pad", shape, [0, 0, 2, 2] * 2, mode=mode) for mode in ("constant", "reflect"))
        yield case("GridSample", shape, (1, 100, 100, 2))
    yield from (
        case("MaxPool", MAP, kernel_shape=[2, 2], strides=[2, 2], outputs=2),
        case("LpPool", MAP, kernel_shape=[2, 2]),
    )
    yield case("AveragePool", (1, 1, 160000), kernel_shape=[400], strides=[160])
    yield case(
        "RoiAlign", (1, 256, 50, 50), np.float32([[2, 3, 30, 40]] * 50), [0] * 50, output_height=7, output_width=7
    )
    for shape, kernel, groups in [
        (MAP, (64, 64, 3, 3), 1),
        (MAP, (64, 1, 3, 3), 64),
        (MAP, (128, 1, 3, 3), 64),
        (MAP, (64, 4, 3, 3), 16),
        (MAP, (1, 64, 3, 3), 1),
        (MAP, (3, 64, 1, 1), 1),
        (ONE_CHANNEL, (1, 1, 5, 5), 1),
        (ONE_CHANNEL, (16, 1, 3, 3), 1),
        ((1, 3, 480, 640), (3, 1, 7, 7), 3),
        ((1, 3, 480, 640), (3, 3, 3, 3), 1),
        ((1, 1, 160000), (258, 1, 256), 1),
        ((1, 1, 160000), (1, 1, 63), 1),
        ((1, 256, 1000), (256, 1, 31), 256),
        ((1, 8, 16, 56, 56), (8, 8, 3, 3, 3), 1),
    ]:
        yield case("Conv", shape, weight(*kernel), group=groups, **({"strides": [128]} if kernel[0] == 258 else {}))
    yield from (
        case("Conv", (1, 256, 29, 29), (256, 1, 5, 5), group=256),
        case("Conv", (1, 64, 56, 56), (64, 64, 3, 3)),
    )
    for shape, kernel, groups in [
        ((1, 64, 56, 56), (64, 32, 2, 2), 1),
        ((1, 64, 56, 56), (64, 3, 4, 4), 1),
        ((1, 24, 184, 264), (24, 1, 2, 2), 1),
        ((1, 64, 64, 64), (64, 1, 4, 4), 64),
        ((1, 2, 120, 160), (2, 2, 4, 4), 1),
        ((1, 128, 2000), (128, 64, 16), 1),
    ]:
        yield case("ConvTranspose", shape, weight(*kernel), group=groups, strides=[2] * (len(shape) - 2))
    yield case("ConvTranspose", (1, 64, 56, 56), (64, 32, 2, 2), strides=[2, 2])


def products() -> Iterator[Case]:
    for left, right in [(TOKENS, (768, 768)), ((1, 2048), (2048, 1000)), ((40000, 3), (3, 3)), ((4096, 768), (768, 1))]:
        yield from (case("MatMul", left, weight(*right)), case("MatMul", left, right))
    yield from (case("MatMul", (96, 128, 64), (96, 64, 128)), case("MatMul", (4000, 4, 4), (4000, 4, 4)))
    yield from (case("MatMul", ROW, COLUMN), case("Gemm", (1, 768), (4096, 768), transB=1))
    yield from (case("Einsum", TOKENS, TOKENS, equation=equation) for equation in ("bik,bjk->bij", "bik,bik->bi"))
    yield from (case("Attention", (1, 12, rows, 64), *[(1, 12, 512, 64)] * 2) for rows in (1, 512))
    yield case("RotaryEmbedding", (1, 12, 512, 64), (1, 512, 32), (1, 512, 32))
    for op, gates in (("LSTM", 4), ("GRU", 3), ("RNN", 1)):
        yield case(
            op, (100, 1, 128), weight(1, gates * 128, 128) / 11, weight(1, gates * 128, 128) / 11, hidden_size=128
        )
    yield case("STFT", (1, 48000, 1), np.int64(160), abs(weight(400)), np.int64(400))
    yield case("DFT", (100, 512, 1), None, np.int64(1))


def movements() -> Iterator[Case]:
    for shape, order in [
        (MAP, (0, 2, 3, 1)),
        (TOKENS, (0, 2, 1)),
        ((1, 480, 640, 3), (0, 3, 1, 2)),
        ((1, 3, 480, 640), (0, 2, 3, 1)),
    ]:
        yield case("Transpose", shape, perm=order)
    for shape in (TOKENS, (40000, 3)):
        yield from (case("Concat", shape, shape, axis=-1), case("Split", shape, axis=-1, num_outputs=3, outputs=3))
        yield from (case("Slice", shape, [0], [2**30], [-1], [2]), case("Slice", shape, [-1], [-(2**30)], [-1], [-1]))
        yield from (case("Tile", shape, [1] * (len(shape) - 1) + [2]), case("Gather", shape, indices(3, 3), axis=-1))
        yield from (case("GatherElements", shape, indices(3, *shape), axis=-1), case("Trilu", shape))
        yield case("ScatterElements", shape, indices(3, *shape[:-1], 2), (*shape[:-1], 2), axis=-1)
    yield from (case("Expand", COLUMN, [128000, 3]), case("Expand", (1, 768), [1024, 768]))
    yield from (case("DepthToSpace", MAP, blocksize=2), case("SpaceToDepth", (1, 3, 480, 640), blocksize=2))
    yield from (
        case("Gather", weight(30000, 384), indices(30000, 8, 128)),
        case("GatherND", TOKENS, indices(8, 1000, 2)),
    )
    yield from (
        case("ScatterND", (4000, 128), indices(4000, 1000, 1), (1000, 128), reduction=kind) for kind in ("none", "add")
    )
    yield case("OneHot", indices(100, 4000), np.int64(100), np.float32([0, 1]))
    truths = Fed(rng.random(128000) < 0.5)
    yield from (case("NonZero", truths), case("Compress", (128000,), truths), case("Unique", indices(1000, 128000)))
    corners = rng.random((1, 3000, 2), np.float32)
    yield case(
        "NonMaxSuppression", Fed(np.concatenate([corners, corners + 0.1], 2)), (1, 4, 3000), [100], np.float32([0.5])
    )


def cases() -> Iterator[Case]:
    for family in (elementwise, along_axes, windows, products, movements):
        yield from family()
