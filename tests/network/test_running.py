import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from building import Model, assert_near, compiled
from support import normal, not_sanitized, run_code

import mkldnn_py as mk


def classifier():
    rng, m = np.random.default_rng(0), Model()
    x = m.input(normal(rng, 1, 3, 16, 16), ["batch", 3, "height", "width"], "image")
    y = m.Relu(m.Conv(x, normal(rng, 32, 3, 3, 3) / 5, strides=[2, 2], auto_pad="SAME_UPPER"))
    y = m.MaxPool(
        m.Clip(m.Add(y, m.Conv(y, normal(rng, 32, 32, 3, 3) / 17, pads=[1] * 4)), 0.0, 6.0), kernel_shape=[2, 2]
    )
    y = m.Relu(m.ConvTranspose(y, normal(rng, 32, 16, 2, 2) / 6, strides=[2, 2]))
    return m.proto(m.Gemm(m.Flatten(m.GlobalAveragePool(y)), normal(rng, 16, 10), normal(rng, 10)))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("classifier")
    onnx.save(classifier(), folder / "model.onnx")
    mk.compile_network(folder / "model.onnx", folder / "model.net")
    return folder / "model.net"


@pytest.fixture(scope="module")
def reference():
    session = onnxruntime.InferenceSession(classifier().SerializeToString())
    return lambda x: session.run(None, {"image": x})[0]


def embedder():
    m = Model()
    ids, mask = (
        m.input(np.array([[1, 2]]), ["batch", "length"], "ids"),
        m.input(np.ones((1, 2), "f4"), ["batch", "length"], "mask"),
    )
    y = m.Mul(m.Gather(np.arange(20.0).reshape(10, 2), ids), m.Unsqueeze(mask, [2]))
    return compiled(m.proto(y, m.Shape(y)))


def test_any_size_and_thread_count_reads_the_stored_weights(path, reference, rng):
    network, before = mk.Network(path), mk.stats()["weight_repacks"]
    for index in range(20):
        mk.set_num_threads(1 + index % 3)
        x = normal(rng, 1 + index % 2, 3, 5 + 2 * index, 40 - index)
        assert_near(network(x), reference(x))
        assert not any(step.in_numpy or step.repack for step in network.explain(x))
    assert mk.stats()["weight_repacks"] == before


def test_it_runs_without_torch_or_onnx_and_on_another_cpu(path, reference, rng, tmp_path):
    np.save(tmp_path / "x.npy", x := normal(rng, 2, 3, 20, 20))
    code = """
        np.save(sys.argv[2] + "/y.npy", mk.Network(sys.argv[1])(np.load(sys.argv[2] + "/x.npy")))
        print({"torch", "onnx", "mkldnn_py.checkpoints"} & set(sys.modules), mk.stats()["weight_repacks"])
    """
    assert run_code(code, path, tmp_path, ONEDNN_MAX_CPU_ISA="SSE41").strip() == "set() 0"
    assert_near(np.load(tmp_path / "y.npy"), reference(x))


def test_the_ways_to_call_it():
    network, ids, mask = embedder(), np.array([[3, -1]]), np.ones((1, 2), np.float32)
    assert [(port.name, port.dtype, port.shape) for port in network.inputs] == [
        ("ids", np.int64, ("batch", "length")),
        ("mask", np.float32, ("batch", "length")),
    ]
    assert [(port.type, port.shape) for port in network.get_inputs()[1:]] == [("tensor(float)", ["batch", "length"])]
    first = network.get_outputs()[0].name
    for y in (
        network(ids, mask)[0],
        network(ids, mask=mask)[0],
        network([[3, -1]], [[1, 1]])[0],
        network(torch.tensor(ids), mask.astype(">f4"))[0],
        network(np.array([[-1, 3]])[:, ::-1], mask)[0],
        *network.run([first], {"mask": mask, "ids": ids}),
    ):
        assert y.tolist() == [[[6, 7], [18, 19]]]
    assert network(ids[:0], mask[:0])[1].tolist() == [0, 2, 2]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda net, ids, mask: net(ids), "'mask' is missing; it takes ids: int64 .batch, length.; mask"),
        (lambda net, ids, mask: net(ids, msk=mask), "'msk' is not one of its inputs"),
        (lambda net, ids, mask: net(ids, mask, ids=ids), "'ids' was given twice"),
        (lambda net, ids, mask: net(ids, mask, mask), "3 inputs were given, but it takes 2"),
        (lambda net, ids, mask: net(ids[0], mask), r"'ids' must be \[batch, length\], not \[2\]: it needs 2 axes"),
        (lambda net, ids, mask: net(ids, mask[:, :1]), r"'mask' must be .*not \[1, 1\]: length is 2 in 'ids'"),
        (lambda net, ids, mask: net(ids, mask.astype(float)), "'mask' must be float32, not float64"),
        (lambda net, ids, mask: net([[1.5, 2]], mask), "'ids' must be int64, not float64"),
        (lambda net, ids, mask: net("text", mask), "input 'ids' must be an array"),
        (lambda net, ids, mask: net(ids + 9, mask), "'gather0': an index is out of range.* -10 to 9.* input 'ids'"),
        (lambda net, ids, mask: net(ids - 2**62, mask), "out of range"),
        (lambda net, ids, mask: net.run(["y"], {"ids": ids, "mask": mask}), "output_names"),
    ],
)
def test_bad_calls(call, message):
    with pytest.raises(mk.Error, match=message):
        call(embedder(), np.array([[1, 2]]), np.ones((1, 2), np.float32))


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((1, 4, 9, 9), "axis 1 needs the size 3, not 4"),
        ((1, 3, 1, 9), r"'image' of shape \[1, 3, 1, 9\]: MaxPool node"),
    ],
)
def test_a_size_that_cannot_work(path, shape, message):
    with pytest.raises(ValueError, match=message):
        mk.Network(path)(np.ones(shape, np.float32))


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_nan_reaches_the_outputs_of_its_own_sample(path, rng, value):
    x = normal(rng, 2, 3, 16, 16)
    x[1, :, 7:9, 7] = value
    assert np.isnan(mk.Network(path)(x)).all(1).tolist() == [False, True]


@pytest.mark.parametrize(
    "build", [lambda m, x: m.ArgMax(x), lambda m, x: m.Greater(x, 0.5), lambda m, x: m.TopK(x, [1], outputs=2)[1]]
)
def test_a_nan_that_would_pass_for_an_answer_raises(build):
    m = Model()
    network = compiled(m.proto(build(m, m.input(np.float32([1, 2, 3])))))
    with pytest.raises(ValueError, match="NaN"):
        network(np.float32([1, np.nan, 3]))


def test_results_belong_to_the_caller(rng):
    m = Model()
    x = m.input(normal(rng, 3, 4))
    y = m.Relu(x)
    network = compiled(m.proto(x, y, y, m.Reshape(y, [12]), m.Identity(np.ones(2))))
    given = normal(rng, 3, 4)
    results = network(given)
    kept = [result.copy() for result in results]
    arrays = [given, *results, *network(-given)]
    assert not any(np.shares_memory(a, b) for index, a in enumerate(arrays) for b in arrays[:index])
    assert all(result.flags.carray and (result == old).all() for result, old in zip(results, kept, strict=True))


def test_threads_with_new_shapes_beside_clear_cache(path, reference, rng):
    network, inputs = mk.Network(path), [normal(rng, 1, 3, 8 + size % 7, 30) for size in range(120)]

    def call(index):
        if index % 11 == 0:
            mk.clear_cache()
        return network(inputs[index])

    with ThreadPoolExecutor(5) as pool:
        for x, y in zip(inputs, pool.map(call, range(120)), strict=True):
            assert_near(y, reference(x))


def test_a_forked_child_and_a_pickle(path, rng):
    network, x = mk.Network(path), normal(rng, 4, 3, 40, 40)
    expected, context = network(x), multiprocessing.get_context("fork")
    child = context.Process(target=lambda: assert_near(network(x), expected))
    child.start()
    child.join(60)
    assert child.exitcode == 0
    assert_near(pickle.loads(pickle.dumps(network))(x), expected)


@not_sanitized
def test_memory_levels_off_and_clear_cache_frees_it(path):
    code = """
        resident = lambda: int(open("/proc/self/statm").read().split()[1]) / 256
        network = mk.Network(sys.argv[1])
        for round in range(3):
            for size in range(700):
                network(np.ones((1, 3, 4 + size % 50, 4 + size // 50 + 14 * round), "f4"))
            print(resident())
        mk.clear_cache()
        assert mk.stats()["live_bytes"] == 0
    """
    first, _, last = map(float, run_code(code, path).split())
    assert last - first < 6


def test_explain_and_profile_show_what_falls_to_numpy(rng):
    m = Model()
    x = m.input(normal(rng, 1, 16, 4, 4))
    y = m.Relu(m.Conv(m.Sinh(m.Conv(x, normal(rng, 16, 16, 1, 1))), normal(rng, 8, 16, 1, 1)))
    network, steps = m.check(y)
    assert [step.op for step in steps if step.in_numpy] == ["Sinh"]
    assert "1 of them in NumPy" in str(steps)
    profile = network.profile(**m.feed)
    assert [step._replace(seconds=None) for step in profile] == list(steps)
    assert all(step.seconds > 0 for step in profile)


def test_a_small_input_may_decide_shapes(rng):
    m = Model()
    network = compiled(m.proto(m.Reshape(m.input(normal(rng, 12)), m.input(np.array([3, 4])))))
    assert [network(normal(rng, 12), shape).shape for shape in ([2, 6], [4, -1], [2, 6])] == [(2, 6), (4, 3), (2, 6)]
