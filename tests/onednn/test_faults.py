"""The inputs on which oneDNN's kernels are wrong unaided. Each shows its fault only on the CPUs that have it."""

import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import BF16, ROOT

import mkldnn_py as mk
from mkldnn_py.graph import Graph, LogicalTensor
from mkldnn_py.onednn import faults
from mkldnn_py.onednn.problem import make_problem

pytestmark = [pytest.mark.isa, pytest.mark.filterwarnings("ignore::mkldnn_py.RepackWarning")]


def small(rng, *shape):
    """Integers whose sums of products are exact in every type."""
    return rng.integers(-4, 5, shape).astype(np.float32)


def test_every_fault_names_its_test():
    rows = [
        *faults.KERNEL_FAULTS,
        *faults.GRAPH_FAULTS,
        *(value for value in vars(faults).values() if isinstance(value, faults.Fault)),
    ]
    tests = {name for path in ROOT.glob("tests/**/*.py") for name in re.findall(r"def (test_\w+)", path.read_text())}
    assert [row.test for row in rows if row.test not in tests] == []


@pytest.mark.parametrize("sizes", [(1, 30), (1, 59), (30, 30), (240, 320)])
@pytest.mark.parametrize("channels", [3, 17])
def test_bf16_1x1_with_odd_channels(rng, channels, sizes):
    x, weight = small(rng, 1, channels, *sizes), small(rng, 16, channels, 1, 1)
    y = mk.Conv(mk.reorder_conv2d_weight(weight, dtype="bf16"))(x.astype(BF16))
    np.testing.assert_array_equal(y.astype(np.float32), np.einsum("nihw,oi->nohw", x, weight[..., 0, 0]))


@pytest.mark.parametrize("sizes", [(6, 6), (6, 7), (6, 8), (1, 48), (8, 10)])
def test_nothing_is_written_past_the_output(sizes):
    conv = mk.Conv(mk.reorder_conv2d_weight(mk.quantize(np.ones((256, 64, 1, 1)), 1.0)))
    memory = np.full((3, *sizes, 256), -5, np.float32)
    conv(np.ones((1, 64, *sizes), np.uint8), out=memory[1:2].transpose(0, 3, 1, 2))
    assert [np.unique(part).tolist() for part in memory] == [[-5], [64], [-5]]


def test_a_transposed_convolution_adds_its_bias(rng):
    x, weight, bias = small(rng, 1, 32, 5, 5) // 4, small(rng, 32, 32, 2, 2), small(rng, 32)
    y = mk.ConvTranspose(mk.reorder_conv_transpose_weight(weight, stride=2, dtype="bf16"), bias)(x.astype(BF16))
    expected = F.conv_transpose2d(*map(torch.from_numpy, (x, weight, bias)), stride=2)
    np.testing.assert_array_equal(y.astype(np.float32), expected)


@pytest.mark.parametrize(
    ("kernel", "version", "isa", "spoiled"),
    [
        ("jit_1x1:avx512_core_amx", (3, 2, 0), "avx512_core_amx", True),
        ("jit_1x1:avx512_core_amx", (3, 4, 0), "avx512_core_amx", False),
        ("jit_deconvolution:avx512_core_amx", (3, 2, 0), "avx512_core_amx", False),
        ("jit_deconvolution:avx512_core_amx", (3, 3, 0), "avx512_core_amx", True),
        ("jit_deconvolution:avx10_1_512_amx", (3, 6, 2), "avx10_1_512_amx", True),
        ("jit_deconvolution:avx10_1_512_amx", (3, 7, 0), "avx10_1_512_amx", False),
    ],
)
def test_amx_kernels_are_passed_over_in_their_faulty_versions(monkeypatch, kernel, version, isa, spoiled):
    role = mk.reorder_conv2d_weight(np.ones((16, 16, 1, 1), np.float32)).role
    problem = make_problem("test", role.geometry, (16, 16, 1, 1), (1, 16, 6, 6))
    monkeypatch.setattr(faults._runtime, "ONEDNN", version)
    monkeypatch.setattr(faults._runtime, "isa", lambda: isa)
    assert faults.spoils(kernel, problem) == spoiled


@pytest.mark.parametrize("types", [("f4", "f4"), (BF16, BF16), ("u1", "i1")])
def test_a_result_that_is_one_strided_column(rng, types):
    x, weight = abs(small(rng, 1, 1, 11, 4)), small(rng, 24, 1, 3, 3)
    expected = F.conv2d(torch.from_numpy(x), torch.from_numpy(weight), stride=(1, 2))
    packed = mk.reorder_conv2d_weight(weight.astype(types[1]), stride=(1, 2), input_size=x.shape)
    np.testing.assert_array_equal(mk.Conv(packed)(x.astype(types[0])).astype(np.float32), expected)
    g = Graph()
    g.output(g.conv(g.input(x.shape), g.constant(weight), stride=(1, 2)))
    if faults.ONE_STRIDED_COLUMN.present:
        with pytest.raises(mk.UnsupportedError, match="cannot be trusted"):
            g.compile()
    else:
        np.testing.assert_array_equal(g.compile()(x)[0], expected)


def test_int8_depthwise_with_an_operand(rng):
    x, weight, other = small(rng, 1, 20, 6, 6) + 4, small(rng, 20, 1, 3, 3), small(rng, 1, 20, 4, 4)
    y = mk.Conv(weight.astype(np.int8), groups=20)(x.astype(np.uint8), mk.Attr().binary("add", other))
    np.testing.assert_array_equal(y, F.conv2d(torch.from_numpy(x), torch.from_numpy(weight), groups=20).numpy() + other)


@pytest.mark.parametrize(("shape", "groups"), [((16, 1, 1, 1), 1), ((6, 3, 1, 1), 2), ((16, 16, 1, 1), 1)])
def test_relu_of_minus_infinity(shape, groups):
    x = np.full((1, shape[1] * groups, 2, 3), -np.inf, np.float32)
    y = mk.Conv(np.ones(shape, np.float32), groups=groups)(x, mk.Attr().eltwise("relu"))
    np.testing.assert_array_equal(y, 0)


@pytest.mark.parametrize("constant", [None, 0, 1])
@pytest.mark.parametrize("kind", ["max_pool", "avg_pool"])
@pytest.mark.parametrize("shape", [(1, 16, 8, 8), (2, 40, 28, 28), (1, 32, 60), (1, 17, 4, 4, 4)])
def test_pooling_with_a_binary_op(rng, shape, kind, constant):
    x = small(rng, *shape)
    pooled = getattr(F, f"{kind}{len(shape) - 2}d")(torch.from_numpy(x), 2).numpy()
    g, values = Graph(), [x, small(rng, *pooled.shape)]
    source, other = (g.constant(v) if k == constant else g.input(LogicalTensor.like(v)) for k, v in enumerate(values))
    g.output(g.add(g.op(kind, source, kernel=2), other))
    [y] = g.compile()(*[value for index, value in enumerate(values) if index != constant])
    np.testing.assert_array_equal(y, pooled + values[1])
