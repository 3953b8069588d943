"""Models that are quantized already."""

import numpy as np
import pytest
from building import Model, compiled
from hypothesis import given
from support import normal, scaled_examples, seeds

import mkldnn_py as mk


def random_bytes(rng, shape, dtype):
    """Often all at an end of the range, where sums of pairs overflow 16 bits."""
    info = np.iinfo(dtype)
    if rng.random() < 0.3:
        return rng.choice([info.min, info.max], shape).astype(dtype)
    values = rng.integers(info.min, info.max + 1, shape)
    return (values // rng.choice([1, 2])).astype(dtype)


def random_geometry(rng):
    """Return the shapes of an input and a weight, and the attributes."""
    rank, groups = int(rng.choice([1, 2, 2, 3])), int(rng.choice([1, 1, 1, 2, 19]))
    inputs, outputs = (int(rng.choice([1, 3, 4, 7, 16, 32, 33, 64, 70][: 9 if groups < 9 else 2])) for _ in range(2))
    kernel, strides, dilations = (rng.integers(1, high, rank) for high in (4, 3, 3))
    strides = strides if rng.integers(2) else np.ones_like(strides)
    sizes = (kernel - 1) * dilations + rng.integers(1, [30, 12, 4][rank - 1], rank)
    pads = rng.integers(0, 3, 2 * rank) * rng.integers(2)
    attributes = {"group": groups, "strides": strides.tolist(), "dilations": dilations.tolist(), "pads": pads.tolist()}
    return (int(rng.integers(1, 3)), groups * inputs, *sizes), (groups * outputs, inputs, *kernel), attributes


def exact_convolution(x, weight, group, strides, dilations, pads):
    import torch

    rank = x.ndim - 2
    x = np.pad(x, [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)])
    given = (torch.from_numpy(each.astype(np.float64)) for each in (x, weight))
    return getattr(torch, f"conv{rank}d")(*given, None, strides, 0, dilations, group).numpy()


def kernels(steps):
    assert not any(step.in_numpy for step in steps)
    return [kernel.removesuffix(":amx") for step in steps for kernel in step.kernel.split(" + ") if ":" in kernel]


@scaled_examples(0.6)
@given(seeds)
def test_integer_convolutions_are_exact(rng):
    shape, weight_shape, attributes = random_geometry(rng)
    x_type, weight_type = rng.choice(["uint8", "int8"], 2)
    x, weight = random_bytes(rng, shape, x_type), random_bytes(rng, weight_shape, weight_type)
    x_zero = random_bytes(rng, (), x_type)
    zeros = random_bytes(rng, len(weight), weight_type) * (rng.random() < 0.5)
    centred = weight.astype(int) - zeros.reshape(-1, *[1] * (weight.ndim - 1))
    expected = exact_convolution(x.astype(int) - x_zero, centred, **attributes).astype(np.int32)
    m = Model()
    y = m.known(
        "ConvInteger", expected, m.input(x), weight, m.input(x_zero) if rng.integers(2) else x_zero, zeros, **attributes
    )
    mk.set_num_threads(int(rng.integers(1, 4)))
    assert [kernel[:5] for kernel in kernels(m.check(y)[1])] == ["int8:"]


@pytest.mark.parametrize("depth", [1, 258, 1100])
@pytest.mark.parametrize("is_constant", [False, True])
def test_integer_products_are_exact_past_what_floats_hold(rng, depth, is_constant):
    x, weight = rng.integers(250, 256, (2, 7, depth), np.uint8), rng.integers(120, 128, (depth, 70), np.int8)
    m = Model()
    y = m.MatMulInteger(m.input(x), weight if is_constant else m.input(weight), np.uint8(1), np.int8(-3))
    assert kernels(m.check(y)[1]) == ["int8:product"] * is_constant


@pytest.mark.parametrize(("rows", "depth", "outputs"), [(4, 16, 1), (33, 64, 65), (530, 132, 90), (70, 20000, 130)])
def test_amx_multiplies_where_the_cpu_has_it(rng, rows, depth, outputs):
    m, x, weight = Model(), random_bytes(rng, (rows, depth), "uint8"), random_bytes(rng, (depth, outputs), "int8")
    expected = ((x - 3.0) @ (weight + 2.0)).astype(np.int32)
    [step] = m.check(m.known("MatMulInteger", expected, m.input(x), weight, np.uint8(3), np.int8(-2)))[1]
    assert step.kernel.endswith(":amx") == ("amx" in mk.info()["isa"])


class Quantized(Model):
    """Adds the pairs of conversions, in `dtype`, that quantizing tools put around each op."""

    def __init__(self, rng, dtype="uint8"):
        super().__init__()
        self.rng, self.dtype = rng, dtype

    def parameters(self, x):
        low, high = min(self.values[x].min(), 0), max(self.values[x].max(), 1e-3)
        scale = np.float32(0.9 * (high - low) / 255)  # so that some values saturate
        return scale, np.array(min(round(-low / scale), 255) + np.iinfo(self.dtype).min, self.dtype)

    def rounded(self, x, parameters=None):
        parameters = parameters or self.parameters(x)
        return self.DequantizeLinear(self.QuantizeLinear(x, *parameters), *parameters)

    def weight(self, *shape, axis=0):
        scales = self.rng.uniform(0.5, 1, shape[axis]) / 500
        return self.DequantizeLinear(
            random_bytes(self.rng, shape, "int8"), scales, np.zeros(shape[axis], "int8"), axis=axis
        )

    def conv(self, x, outputs, kernel=1, group=1):
        weight = self.weight(outputs, self.shape(x)[1] // group, kernel, kernel)
        return self.Conv(x, weight, normal(self.rng, outputs), pads=[kernel // 2] * 4, group=group)

    def steps_for(self, y):
        """A sum that lies on the border of two steps may round either way, and later layers spread that."""
        network, expected = compiled(self.proto(y)), self.values[y]
        gaps = abs(network(**self.feed) - expected) / np.ptp(expected) * 255
        assert gaps.max() < 3.5
        assert (gaps > 0.01).mean() < 0.05
        return network.explain(**self.feed)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_a_residual_block_stays_in_bytes(rng, dtype):
    m = Quantized(rng, dtype)
    stem = m.Relu(m.conv(m.rounded(m.input(normal(rng, 2, 3, 14, 14))), 40, 3))
    shared = m.parameters(stem)
    x = m.rounded(m.MaxPool(m.rounded(stem, shared), kernel_shape=[2, 2], strides=[2, 2]), shared)
    branch = m.rounded(m.conv(m.rounded(m.Clip(m.conv(x, 40, 3, group=40), 0.0, 6.0)), 40))
    steps = m.steps_for(m.rounded(m.Relu(m.Add(x, branch))))
    assert [step.op for step in steps[:-1]] == [
        "QuantizeLinear",
        "ConvSums",
        "MaxPool",
        "ConvSums",
        "ConvSums",
        "DequantizeLinear",
    ]
    assert kernels(steps) == ["int8:direct", "int8:depthwise", "int8:product"]
    assert steps[4].fused == ("mul", "add", "requantize", "add_quantized", "relu", "quantize")


def test_a_gate_becomes_a_table_and_a_concatenation_stays_in_bytes(rng):
    m = Quantized(rng)
    x = m.rounded(m.input(normal(rng, 1, 16, 5, 5)))
    y = m.rounded(m.conv(x, 24))
    gated = m.rounded(m.Mul(y, m.rounded(m.Sigmoid(y))))
    steps = m.steps_for(m.rounded(m.conv(m.rounded(m.Concat(gated, m.rounded(m.conv(x, 8)), axis=1)), 5)))
    ops = [step.op for step in steps]
    assert (ops.count("LookUp"), ops.count("QuantizeLinear"), ops.count("DequantizeLinear")) == (2, 1, 1)


@pytest.mark.parametrize("form", ["MatMul", "Gemm", "Transpose"])
def test_linear_layers_take_other_steps_too(rng, form):
    m = Quantized(rng)
    x = m.rounded(m.input(normal(rng, 9, 30)))
    if form == "Gemm":
        y = m.Gemm(x, m.weight(21, 30), normal(rng, 21), transB=1)
    else:
        y = m.MatMul(x, m.weight(30, 21, axis=1) if form == "MatMul" else m.Transpose(m.weight(21, 30)))
    steps = m.steps_for(m.rounded(m.Mul(m.Tanh(m.Add(y, m.input(normal(rng, 9, 21)))), normal(rng, 21))))
    assert kernels(steps) == ["int8:product"]
    assert steps[1].fused[-3:] == ("add", "tanh", "mul")
    assert steps[2].op == "QuantizeLinear"  # by itself, as what is added could hold NaN


def test_scales_along_the_inputs_stay_right_in_float(rng):
    m = Quantized(rng)
    steps = m.steps_for(m.MatMul(m.rounded(m.input(normal(rng, 9, 30))), m.weight(30, 30, axis=0)))
    assert kernels(steps) == ["panels:product"]


@pytest.mark.parametrize("fill", [None, 0, -2])
def test_dynamic_quantization(rng, fill):
    m = Model()
    x = m.input(normal(rng, 2, 50, 301) if fill is None else np.full((2, 50, 301), fill, np.float32))
    values, scale, zero = m.DynamicQuantizeLinear(x, outputs=3)
    sums = m.Cast(m.MatMulInteger(values, random_bytes(rng, (301, 33), "int8"), zero), to=1)
    y = m.Add(m.Mul(sums, m.Mul(scale, rng.uniform(0.01, 0.02, 33))), normal(rng, 33))
    network, steps = m.check(y, values, zero)
    assert kernels(steps) == ["int8:product"]
    assert [step.fused for step in steps if step.fused] == [("mul", "add")]
    m.feed["x0"][1, 2, 3] = np.nan
    assert np.isnan(network(**m.feed)[0]).all()


def test_nan_is_not_quantized_in_silence(rng):
    m = Quantized(rng)
    network = compiled(m.proto(m.conv(m.rounded(m.input(normal(rng, 1, 4, 2, 2))), 4)))
    with pytest.raises(ValueError, match="holds NaN"):
        network(np.full((1, 4, 2, 2), np.nan, np.float32))


class Dyadic(Quantized):
    """Its scales are powers of two, so that every result is exact and ties are common."""

    def parameters(self, x):
        scale = 2 ** np.ceil(np.log2(max(abs(self.values[x]).max(), 1) / self.rng.choice([100, 200])))
        return np.float32(scale), np.array(self.rng.choice([0, 1, 127, 128]) + np.iinfo(self.dtype).min, self.dtype)

    def weight(self, *shape):
        count, dtype = self.rng.choice([1, shape[0]]), self.rng.choice(["int8", "uint8"])
        zeros = (self.rng.integers(-2, 3, count) * self.rng.integers(2) + 128 * (dtype == "uint8")).astype(dtype)
        values = (self.rng.integers(-9, 10, shape) + 128 * (dtype == "uint8")).astype(dtype)
        scales = 2.0 ** self.rng.integers(-4, -2, count)
        return self.DequantizeLinear(values, *((scales, zeros) if count > 1 else (scales[0], zeros[0])), axis=0)

    def grow(self, made):
        """Add a random op on the latest value, and perhaps on an earlier one."""
        rng, x = self.rng, made[-1]
        batch, channels, height, width = self.shape(x)
        other = str(rng.choice([each for each in made if self.shape(each) == self.shape(x)]))
        size, outputs = int(rng.choice([1, 3])), int(rng.choice([channels, channels, 5, 20]))

        def conv(outputs, group):
            bias = [rng.integers(-8, 8, outputs) / 2] * int(rng.integers(2))
            return self.Conv(
                x, self.weight(outputs, channels // group, size, size), *bias, pads=[size // 2] * 4, group=group
            )

        makers = [
            lambda: conv(outputs, 1),
            lambda: conv(channels, channels),
            lambda: self.Add(*rng.permutation([conv(channels, 1), other]).tolist()),
            lambda: self.Add(self.rounded(conv(channels, 1)), other),
            lambda: self.MatMul(x, self.Transpose(self.weight(width, width))),
            lambda: self.Relu(x),
            lambda: self.Clip(x, -2.0, 6.0),
            lambda: self.Sub(other, x),
            lambda: self.Mul(x, 0.5),
            lambda: self.Max(x, other),
            lambda: self.MaxPool(x, kernel_shape=[3, 3], pads=[1] * 4),
            lambda: self.Concat(x, other, axis=int(rng.choice([1, 1, 2]))),
            lambda: self.Transpose(x, perm=[0, 1, 3, 2]),
            lambda: self.Reshape(x, [batch, channels, width, height]),
            lambda: self.Slice(x, [channels // 2], [channels], [1]),
        ]
        y = makers[rng.integers(len(makers))]()
        y = self.Relu(y) if rng.random() < 0.3 else y
        return self.rounded(y) if rng.random() < 0.85 else y


@scaled_examples(0.4)
@given(seeds)
def test_random_quantized_models(rng):
    m = Dyadic(rng, str(rng.choice(["uint8", "int8"])))
    made = [
        m.rounded(m.input((rng.integers(-64, 64, (rng.integers(1, 3), rng.choice([3, 8, 18]), 5, 6)) / 8).astype("f4")))
    ]
    for _ in range(rng.integers(1, 8)):
        made.append(m.grow(made))
    outputs = [made[-1], *(name for name in m.values if name[0] == "v" and name != made[-1] and rng.random() < 0.04)]
    m.check(*outputs, tolerance=1e-6)
