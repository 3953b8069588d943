import gc
import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import families
import numpy as np
import pytest
from checked_graph import Checked
from support import ROOT, normal, run, run_code

import mkldnn_py as mk
from mkldnn_py.graph import CompiledPartition, Graph, LogicalTensor, Opaque, Partitioning

VERSION = ".".join(mk.info()["onednn"].split(".")[:2])
# The families that take more than one partition; None where an op is missing.
UNFUSED = {
    "3.2": {
        "conv block: one bottleneck": 3,
        "attention, plain": 3,
        "gated MLP": 3,
        "binary, matmul, binary": 2,
        "layer norm with post-ops": 2,
        "group norm with post-ops": None,
        "reorder with a sum": 2,
    },
    "3.12": {"conv block: one bottleneck": 2, "reorder with a sum": 2},
}


@pytest.mark.isa
@pytest.mark.parametrize("name", families.FAMILIES)
def test_fusion_families(name):
    count = families.count(name)
    if VERSION in UNFUSED:
        assert count == UNFUSED[VERSION].get(name, 1)
    if count is None:
        with pytest.raises(mk.UnsupportedError, match="group_norm_0"):
            families.build(name).check()
    else:
        families.build(name).check()


def test_the_numpy_example():
    assert "1 partition, and it matches" in run(ROOT / "examples/graph.py").stdout


def test_logical_tensors():
    tensor = LogicalTensor.like(np.zeros((4, 6, 2), np.int8).transpose(2, 0, 1)[:, :, ::2], constant=True)
    assert (tensor.shape, tensor.strides, tensor.nbytes, tensor.constant) == ((2, 4, 3), (1, 6, 2), 24, True)
    twin = LogicalTensor.like(mk.from_dense(np.zeros((2, 4, 3), np.int8), layout="bca"))
    assert (twin.same_layout(tensor), twin.id == tensor.id) == (True, False)
    assert not tensor.same_layout(tensor.with_layout())
    assert (tensor.with_layout("any").id, tensor.with_layout("any").nbytes) == (tensor.id, None)
    with pytest.raises(TypeError, match="outside their process"):
        pickle.dumps(tensor)


def test_policies_owners_and_pictures(rng):
    g = Checked(rng)
    x = g.input(1, 8, 4, 4)
    conv = g.conv(x, g.weight(8, 8, 1, 1))
    g.output(g.add(g.relu(conv), x))
    assert [len(g.check(policy).partitions) for policy in ("fusion", "debug")] == [1, 3]
    partitions = g.graph.partition()
    assert partitions.owner(conv) is partitions.owner(g.graph.ops[2]) is partitions[0]
    assert [tensor.constant for tensor in partitions[0].inputs] == [False, True]
    assert "conv_0, relu_1, add_2" in str(partitions)
    assert (partitions.to_dot().count("subgraph"), partitions.to_dot().count("->")) == (1, 5)


@pytest.mark.parametrize("kind", ["add", "conv", "batch_norm"])
def test_a_wildcard_may_have_the_name_of_an_op(kind):
    g = Graph()
    y = g.wildcard(kind, [g.exp(g.input((1, 2, 3, 3)))], (1, 2, 3, 3))
    g.output(g.add(g.conv(y, g.input((2, 2, 1, 1))), y))
    assert [(len(part.ops), part.supported) for part in g.partition()] == [(1, True), (1, False), (2, True)]


def test_names_stay_text():
    g = Graph()
    g.output(g.relu(g.input((2,)), name='x"]; evil [label="\\\x1b[2J\n'))
    assert "\x1b" not in str(g.partition()) + g.partition().to_dot()
    assert "evil" not in re.sub(r'"(\\.|[^"\\])*"', "", g.partition().to_dot())


@pytest.mark.parametrize(
    ("dtype", "shape", "add", "reason"),
    [
        ("f32", (2,), lambda g, x: g.op("erfinv", x, name="odd"), "no such op"),
        ("f32", (2,), lambda g, x: g.gelu(x, approximate="tanh", name="odd"), "erf GELU"),
        ("float64", (2,), lambda g, x: g.exp(x, name="odd"), "no float64"),
        ("s32", (2,), lambda g, x: g.exp(x, name="odd"), "floats"),
        ("f32", (2, 0), lambda g, x: g.exp(x, name="odd"), "shape"),
    ],
)
def test_what_onednn_lacks_is_a_wildcard(dtype, shape, add, reason):
    g = Graph()
    g.output(y := add(g, g.input(shape, dtype)))
    assert not g.partition().owner(y).supported
    with pytest.raises(mk.UnsupportedError, match=f"odd.*{reason}"):
        g.compile()


@pytest.mark.parametrize(
    ("add", "message"),
    [
        (lambda g, x: g.conv(x, g.input((4, 3, 1, 1))), "channels"),
        (lambda g, x: g.conv(x, g.input((4, 2, 1, 1)), stride=0), "stride"),
        (lambda g, x: g.conv(x, g.input((4, 2, 1, 1)), strides=1), "strides"),
        (lambda g, x: g.conv(x, g.input((4, 2, 1, 1)), channels_last=True), "channels"),
        (lambda g, x: g.conv_transpose(x, g.input((2, 2, 1, 1)), channels_last=True), "channels_last"),
        (lambda g, x: g.conv(x), "2 or 3 inputs"),
        (lambda g, x: g.relu(x, alpha=1), "alpha"),
        (lambda g, x: g.max_pool(x), "kernel"),
        (lambda g, x: g.max_pool(x, kernel=2, padding=2), "padding"),
        (lambda g, x: g.add(x, g.input((5,))), "broadcast"),
        (lambda g, x: g.matmul(x, g.input((5, 5))), "inner"),
        (lambda g, x: g.softmax(x, axis=4), "axis"),
        (lambda g, x: g.reshape(x, shape=(5,)), "elements"),
        (lambda g, x: g.transpose(x, order=(0, 0, 1, 2)), "once"),
        (lambda g, x: g.quantize(x, scale=0), "scale"),
        (lambda g, x: g.relu(np.ones(2)), "constant"),
        (lambda g, x: g.relu(Graph().input((2,))), "not from this graph"),
        (lambda g, x: g.compile(), "output"),
        (lambda g, x: (g.output(g.relu(x)), g.compile()(np.ones(3, np.float32))), "must be"),
        (lambda g, x: (g.output(g.relu(x)), g.compile()()), "1 inputs"),
    ],
)
def test_mistakes(add, message):
    g = Graph()
    with pytest.raises(mk.Error, match=message):
        add(g, g.input((1, 2, 3, 3)))


def linear(weight):
    g = Graph()
    g.output(g.conv(g.input((1, weight.shape[1], 1, 1)), g.constant(weight)))
    return g.compile()


def test_constants_are_never_stale_and_are_freed():
    weight, x = np.empty((512, 512, 1, 1), np.float32), np.ones((1, 512, 1, 1), np.float32)
    gc.collect()
    before = mk.stats()["live_bytes"]
    for value in range(60):
        weight[...] = value
        run = linear(weight)
        weight[...] = -1
        assert (run(x)[0] == 512 * value).all()
    assert mk.stats()["live_bytes"] < before + 30 * weight.nbytes
    mk.clear_cache()
    assert (run(x)[0] == 512 * 59).all()


def test_constants_are_packed_once():
    code = """
        from mkldnn_py.graph import Graph
        g = Graph()
        g.output(g.conv(g.input((1, 32, 9, 9)), g.constant(np.ones((48, 32, 3, 3), np.float32))))
        run = g.compile()
        for _ in range(3):
            run(np.ones((1, 32, 9, 9), np.float32))
    """
    log = run_code(code, ONEDNN_VERBOSE="1")
    assert (len(re.findall("exec,cpu,reorder.*48x32x3x3", log)), log.count("exec,cpu,convolution")) == (1, 3)


@pytest.mark.isa
def test_a_value_goes_to_the_next_partition_as_it_is(rng):
    g = Checked(rng)
    g.output(y := g.conv(g.conv(g.input(1, 16, 9, 9), g.weight(16, 16, 3, 3)), g.weight(16, 16, 3, 3)))
    head, tail = g.graph.partition("debug")
    first = CompiledPartition(head)
    second = CompiledPartition(tail, [*first.outputs, y.with_layout()])
    [middle] = first(*g.arrays)
    assert isinstance(middle, Opaque) == (first.outputs[0].layout == "opaque")
    assert second.inputs[0].same_layout(first.outputs[0])
    np.testing.assert_allclose(second(middle)[0], g.values[y.id], atol=1e-4)
    with pytest.raises(ValueError, match="layout"):
        second(Opaque(y, np.zeros(1, np.uint8)))


def test_a_spent_residual_is_summed_in_place():
    code = """
        from mkldnn_py.graph import Graph
        g, weight = Graph(), np.ones((24, 24, 1, 1), np.float32)
        x = g.input((1, 24, 5, 7))
        residual = g.conv(x, g.constant(weight))
        y = g.add(g.conv(g.max_pool(residual, kernel=1), g.constant(weight)), residual)
        g.output(g.max_pool(y, kernel=2), *[residual.with_layout(strides=(840, 1, 168, 24))][: int(sys.argv[1])])
        results = g.compile()(np.ones((1, 24, 5, 7), np.float32))
        assert [np.unique(result).tolist() for result in results] == [[600], [24]][: len(results)]
    """
    logs = [run_code(code, kept, ONEDNN_VERBOSE="1") for kept in "01"]
    spent, kept = (len(re.findall("exec,cpu,reorder.*1x24x5x7", log)) for log in logs)
    assert spent == kept - 1


@pytest.mark.isa
def test_a_residual_behind_an_unaligned_depthwise_convolution(rng):
    g = Checked(rng)
    y = g.conv(g.input(2, 6, 4, 7), g.weight(6, 1, 3, 3), padding=1, groups=6)
    g.output(g.add(g.batch_norm(y, *[g.positive(6) for _ in range(4)]), g.input(2, 6, 4, 7)))
    g.check()


@pytest.mark.parametrize(
    "build",
    [
        lambda g: g.matmul(g.weight(2, 4, 8), g.weight(8, 8)),
        lambda g: g.conv(g.weight(2, 4, 8), g.weight(8, 8, 1), channels_last=True),
        lambda g: g.add(g.matmul(g.input(2, 3, 5, 8), g.weight(8, 8)), g.input(5, 8)),
    ],
)
def test_constant_results_and_masks_behind_a_linear_layer(rng, build):
    g = Checked(rng)
    g.output(build(g))
    g.check()


def test_outputs_may_be_inputs_scalars_or_channels_last(rng):
    g, values = Graph(), normal(rng, 1, 2, 3, 4)
    x, scalar = g.input(values.shape), g.input(())
    g.output(x, g.abs(scalar), g.abs(x).with_layout(strides=(24, 1, 8, 2)))
    same, number, last = g.compile()(values, np.float32(-2))
    assert ((same == values).all(), np.shares_memory(same, values), number.shape, number) == (True, False, (), 2)
    assert (last == np.abs(values)).all()
    assert last.strides[1:] == (4, 32, 8)


def test_many_threads(rng):
    run = linear(np.ones((64, 64, 1, 1), np.float32))
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda k: run(np.full((1, 64, 1, 1), k, np.float32))[0].max(), range(200))
    assert list(results) == [64 * k for k in range(200)]


@pytest.mark.parametrize("quantized", [False, True])
def test_a_long_graph_is_partitioned_in_pieces_between_its_fusions(monkeypatch, quantized):
    lengths, split = [], Partitioning._split
    monkeypatch.setattr(
        Partitioning, "_split", lambda self, ops, *rest: lengths.append(len(ops)) or split(self, ops, *rest)
    )
    g, eye = Graph(), np.eye(16, dtype="i1" if quantized else "f4").reshape(16, 16, 1, 1)
    weights = [g.dequantize(g.constant(eye), scale=1.0) if quantized else g.constant(eye) for _ in range(201)]
    y = x = g.input((1, 16, 4, 4), "u8" if quantized else "f32")
    for index, weight in enumerate(weights):
        y = g.relu(g.conv(g.dequantize(y, scale=1.0) if quantized else y, weight))
        y = g.quantize(y, scale=1.0, dtype="u8") if quantized else y
        if index == 3:
            early = y
    g.output(y, early)
    assert len(g.partition()) == 201 and max(lengths) <= 256 and len(lengths) > 1
    values = np.arange(256).reshape(x.shape).astype("u1" if quantized else "f4") // 3
    for result in g.compile()(values):
        np.testing.assert_array_equal(result, values)
