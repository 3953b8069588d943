"""Networks under threads, forks and signals."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from support import ROOT, assert_same_bits, normal, not_sanitized, run_code

import mkldnn_py as mk

PRELUDE = """
        import glob, os, signal, threading, time
        def workers():
            return sum(open(name).read() == "mkldnn_py\\n" for name in glob.glob("/proc/self/task/*/comm"))
        def wait_for_workers(count):
            while workers() != count:
                time.sleep(0.01)
"""
MIXED = """
    (float[1, 32, 30, 30] x) => (float[1, 225, 48] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, wide)
        b = Relu(a)
        c = Conv<pads = [1, 1, 1, 1], group = 64>(b, depthwise)
        d = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(c)
        mean = GlobalAveragePool(d)
        e = Sub(d, mean)
        f = Reshape(e, shape)
        g = Transpose<perm = [0, 2, 1]>(f)
        h = LayerNormalization(g, scale)
        keys = Transpose<perm = [0, 2, 1]>(h)
        scores = MatMul(h, keys)
        shares = Softmax(scores)
        i = MatMul(shares, h)
        y = MatMul(i, last)
    }"""


def compiled(folder, text, dtype=None, **constants):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> f {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in constants.items())
    onnx.save(model, folder / "model.onnx")
    mk.compile_network(folder / "model.onnx", folder / "model.net", **({"dtype": dtype} if dtype else {}))
    return folder / "model.net"


def chain(folder, steps, width):
    body = " ".join(f"v{k + 1} = MatMul(v{k}, w)" for k in range(steps))
    ports = f"(float[n, {width}] v0) => (float[n, {width}] v{steps})"
    return compiled(folder, f"{ports} {{ {body} }}", w=np.eye(width, dtype="f4"))


@pytest.mark.parametrize("dtype", [None, "s8"])
def test_the_same_bits_on_any_number_of_threads_and_callers(tmp_path, rng, dtype):
    shapes = {"wide": (64, 32, 3, 3), "depthwise": (64, 1, 3, 3), "scale": (64,), "last": (64, 48)}
    weights = {name: normal(rng, *shape) for name, shape in shapes.items()}
    path, x = compiled(tmp_path, MIXED, dtype, shape=np.array([1, 64, 225]), **weights), normal(rng, 1, 32, 30, 30)
    expected = mk.Network(path, threads=1)(x)
    for threads in (2, 3, 64):
        network = mk.Network(path, threads=threads)
        phases = [phase for step in network._programs.item_seconds([x]) for call in step for phase in call]
        assert min(threads, 32) <= max(map(len, phases)) <= threads
        with ThreadPoolExecutor(3) as pool:
            for y in [network(x), *pool.map(network, [x] * 12)]:
                assert_same_bits(y, expected)


def test_a_network_keeps_to_its_own_count_and_a_child_forked_from_c_gets_workers(tmp_path):
    code = """
        import ctypes, pickle
        x = np.ones((512, 256), "f4")
        mk.set_num_threads(4)
        mk.Network(sys.argv[1], threads=1)(x)
        assert workers() == 0
        network = pickle.loads(pickle.dumps(mk.Network(sys.argv[1], threads=3)))
        network(x), wait_for_workers(2)
        if not (child := ctypes.PyDLL(None).fork()):
            signal.alarm(60)
            y = network(x)
            wait_for_workers(2)
            os._exit(int((y != 1).any()))
        assert os.waitpid(child, 0)[1] == 0
    """
    run_code(PRELUDE + code, chain(tmp_path, 3, 256), timeout=120)


@pytest.mark.parametrize("threads", [0, -1, 1025, 1.5, "2"])
def test_a_bad_count_is_refused(threads):
    with pytest.raises(mk.Error, match="threads"):
        mk.Network(ROOT / "tests/golden/networks1/dynamic.net", threads=threads)


def test_the_default_follows_the_affinity_the_quota_and_torch():
    code = """
        from concurrent.futures import ThreadPoolExecutor
        cores = os.sched_getaffinity(0)
        os.sched_setaffinity(0, [min(cores)])
        assert mk.get_num_threads() == 1
        os.sched_setaffinity(0, cores)
        mk.engine._program.cores_in_quota = lambda: None
        assert mk.get_num_threads() == len(cores)
        mk.engine._program.cores_in_quota = lambda: 1
        assert mk.get_num_threads() == 1
        import torch
        torch.set_num_threads(len(cores) + 1)
        assert ThreadPoolExecutor(1).submit(mk.get_num_threads).result() == len(cores) + 1
    """
    run_code(PRELUDE + code)


@not_sanitized
def test_a_signal_ends_a_long_call_and_the_next_is_right(tmp_path):
    network, x = mk.Network(chain(tmp_path, 2000, 1024), threads=2), np.ones((4000, 1024), "f4")
    results = []
    earlier = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)
            results.extend(map(network._programs.run, [[x]]))  # which leaves Python no moment between the two
    finally:
        signal.signal(signal.SIGVTALRM, earlier)
    assert not results
    assert (network(x[:1]) == 1).all()


@not_sanitized
def test_threads_that_cannot_start_leave_the_work_to_the_others(tmp_path):
    code = """
        import resource
        x, network = np.ones((2048, 256), "f4"), mk.Network(sys.argv[1], threads=64)
        mk.Network(sys.argv[1], threads=1)(x), network.explain(x)
        used = int(open("/proc/self/statm").read().split()[0]) * 4096
        resource.setrlimit(resource.RLIMIT_AS, (used + (8 << 20), -1))
        y = network(x)
        assert y.min() == y.max() == 1 and workers() < 10
    """
    run_code(PRELUDE + code, chain(tmp_path, 3, 256))


@not_sanitized
def test_a_small_stack_is_enough():
    code = """
        threading.stack_size(64 << 10)
        for path in sys.argv[1:]:
            network, results = mk.Network(path), []
            inputs = [np.ones([n if isinstance(n, int) else 16 for n in x.shape], x.dtype) for x in network.inputs]
            network(*inputs)
            (thread := threading.Thread(target=lambda: results.append(network(*inputs)))).start()
            thread.join()
            assert results
    """
    paths = sorted(ROOT.glob("tests/golden/networks1/*.net"))
    assert paths
    run_code(PRELUDE + code, *paths)


def test_a_step_in_numpy_keeps_to_the_count(tmp_path, monkeypatch):
    import threadpoolctl

    from mkldnn_py.compiler import host_steps

    def counts():
        return {each["num_threads"] for each in threadpoolctl.threadpool_info() if "numpy" in each["filepath"]}

    seen, evaluate = [], host_steps.evaluate
    monkeypatch.setattr(host_steps, "evaluate", lambda *arguments: seen.append(counts()) or evaluate(*arguments))
    path = compiled(tmp_path, "(double[8, 8] x) => (double[8, 8] y) { y = MatMul(x, x) }")
    with threadpoolctl.threadpool_limits(2, "blas"):
        assert (mk.Network(path, threads=1)(np.ones((8, 8))) == 8).all()
        assert (seen, counts()) == ([{1}], {2})


@not_sanitized
def test_the_torch_routes_start_no_workers_of_ours():
    code = """
        import torch, mkldnn_py.torch
        torch.set_num_threads(2)
        model, x = torch.nn.Sequential(torch.nn.Conv2d(32, 32, 3), torch.nn.ReLU()).eval(), torch.ones(1, 32, 64, 64)
        with torch.no_grad():
            routes = [torch.compile(model, backend="mkldnn_py"), mkldnn_py.torch.to_mkldnn(model)]
            for route in routes * 2:
                route(x)
            if not (child := os.fork()):  # which has no threads
                signal.alarm(60)
                for route in routes:
                    route(x)
                time.sleep(0.2)
                os._exit(10 * workers() + len(os.listdir("/proc/self/task")))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert run_code(PRELUDE + code) == "2\n"


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="only there are subnormals slow")
def test_subnormals_are_flushed_only_in_a_layer_with_tiny_weights_and_where_it_cannot_show(tmp_path):
    def product(diagonal, x):
        w = np.diag(np.array(diagonal, "f4"))
        network = mk.Network(compiled(tmp_path, "(float[2] x) => (float[2] y) { y = MatMul(x, w) }", w=w))
        y = network(np.array(x, "f4"))
        assert np.float32(1e-40) * np.float32(2) > 0  # the caller's own arithmetic is as it was
        return y.tolist(), (w @ np.array(x, "f4")).tolist()

    assert product([1, 1e-40], [3, 1])[0] == [3, 0]
    assert product([1, 1e-30], [3, 1e-10])[0] == [3, 0]
    for diagonal, x in [
        ([1, 1e-40], [1, 1e30]),
        ([1e30, 1e-40], [1e-40, 1]),
        ([1e-40, 1e-40], [1000, 1]),
        ([1000, 1e-40], [1e-40, 1e-40]),
        ([1, 1], [1, 1e-40]),
    ]:
        actual, expected = product(diagonal, x)
        assert actual == expected
