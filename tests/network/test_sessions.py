"""`mkldnn_py.onnxruntime`: its sessions, their cache, and `install`."""

import concurrent.futures
import errno
import os
import shutil
import time

import numpy as np
import onnx
import onnxruntime
import pytest
from building import parsed
from support import cli, run_code

import mkldnn_py.onnxruntime as ort
from mkldnn_py.artifact import files
from mkldnn_py.compiler import compiling
from mkldnn_py.onnxruntime import models

pytestmark = pytest.mark.filterwarnings("error::mkldnn_py.onnxruntime.FallbackWarning")
FEED = {"x": np.ones((2, 64), "f4")}
OPENS = """
    import mkldnn_py.onnxruntime as ort
    session = ort.InferenceSession(sys.argv[1])
    print(session.run(None, {"x": np.ones((2, 64), "f4")})[0].mean(), "onnx" in sys.modules)
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MKLDNN_PY_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "sessions"


def scaling(factor):
    return parsed("(float[n, 64] x) => (float[n, 64] y) { y = MatMul(x, w) }", w=factor * np.eye(64, dtype="f4"))


def written(path, model, **options):
    onnx.save(model, path, **options)
    return path


def result(model, *arguments):
    return ort.InferenceSession(model, *arguments).run(None, FEED)[0].mean()


def test_a_session_tells_of_its_model_what_onnx_runtime_does():
    model = parsed(
        "(float[n, ?] x, int64 k, float[1] b) => (float[n, ?] y, int64 l) { y = Add(x, b)  l = Neg(k) }",
        b=[np.float32(2)],
    )
    onnx.helper.set_model_props(model, {"character": "a\nb"})

    def told(session):
        ports = [session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()]
        meta = session.get_modelmeta()
        return [[(x.name, x.type, x.shape) for x in each] for each in ports], meta.custom_metadata_map, meta.graph_name

    data = model.SerializeToString()
    assert told(ort.InferenceSession(data)) == told(onnxruntime.InferenceSession(data))


def test_sizes_of_one_name_may_differ():
    model = parsed("(float[n] a, float[n] b) => (float[n] y) { y = Concat <axis = 0> (a, b) }")
    session = ort.InferenceSession(model.SerializeToString())
    for other in ([2], [2, 3]):
        assert session.run(["y"], {"a": np.float32([1]), "b": np.float32(other)})[0].tolist() == [1, *other]


def test_workers_that_start_at_once_compile_once(tmp_path, cache):
    path = written(tmp_path / "model.onnx", scaling(3))
    with concurrent.futures.ThreadPoolExecutor() as pool:
        assert sorted(pool.map(run_code, [OPENS] * 4, [path] * 4)) == ["3.0 False\n"] * 3 + ["3.0 True\n"]
    assert [each for each in (cache, *cache.iterdir()) if each.stat().st_mode & 0o077] == []


def test_a_worker_that_is_killed_leaves_the_way_free(tmp_path, cache):
    path = written(tmp_path / "model.onnx", scaling(3))
    run_code(
        "import os; os.fsync = lambda file: os._exit(0) if os.fstat(file).st_size > 9999 else None\n"
        + OPENS.replace("    ", ""),
        path,
    )
    assert (len(list(cache.glob("*.lock"))), list(cache.glob("*.net"))) == (1, [])
    assert result(path) == 3


def test_a_known_file_is_not_read_again_and_a_copy_is_not_compiled(tmp_path, monkeypatch):
    path = written(tmp_path / "model.onnx", scaling(3))
    time.sleep(0.1)
    assert result(path) == 3
    monkeypatch.delattr(compiling, "compile_network")
    assert result(shutil.copy(path, tmp_path / "copy.onnx")) == result(path.read_bytes()) == 3
    monkeypatch.setattr(models, "open", None, raising=False)
    assert result(path) == 3


@pytest.mark.parametrize("is_external", [False, True])
def test_a_change_that_keeps_size_and_date_is_seen(tmp_path, is_external):
    for factor in (1, 2, 3):
        (tmp_path / "data").unlink(missing_ok=True)
        path = written(tmp_path / "model.onnx", scaling(factor), save_as_external_data=is_external, location="data")
        os.utime(tmp_path / "data" if is_external else path, (1, 1))
        time.sleep(0.05 * (factor == 1))
        assert result(path) == factor


@pytest.mark.parametrize("pattern", ["*.net", "*.parts", "*.digest"])
@pytest.mark.parametrize("damage", [lambda data: data[:-1] + b"7", lambda data: data[: len(data) // 2], lambda _: b""])
def test_a_damaged_entry_is_made_again(tmp_path, cache, pattern, damage):
    path = written(tmp_path / "model.onnx", scaling(3))
    time.sleep(0.05)
    result(path)
    [entry] = cache.glob(pattern)
    entry.write_bytes(damage(whole := entry.read_bytes()))
    assert (result(path), entry.read_bytes()) == (3, whole)


def test_the_cache_drops_what_was_used_longest_ago(cache, monkeypatch):
    monkeypatch.setenv("MKLDNN_PY_CACHE_GB", "0.00007")
    first = ort.InferenceSession(scaling(1).SerializeToString())
    for factor in range(2, 6):
        assert (result(scaling(factor).SerializeToString()), result(scaling(1).SerializeToString())) == (factor, 1)
        assert os.path.exists(first.network.path)
    assert sum(each.stat().st_size for each in cache.iterdir()) <= 70_000
    assert "bytes" in cli("cache").stdout
    assert "0 models" in cli("cache", "--clear").stdout
    assert (list(cache.iterdir()), first.run(None, FEED)[0].mean()) == ([], 1)


def test_a_session_works_where_the_cache_cannot_be_written(tmp_path, cache, monkeypatch):
    def replacing(path, real=files.replacing):
        if path.startswith(str(cache)):
            raise OSError(errno.EROFS, "Read-only file system", path)
        return real(path)

    monkeypatch.setattr(files, "replacing", replacing)
    path = written(tmp_path / "model.onnx", scaling(3))
    assert result(path) == 3
    monkeypatch.setenv("MKLDNN_PY_CACHE", str(path))
    assert result(path) == 3


def test_a_cache_that_others_can_write_is_not_used(cache):
    cache.mkdir(parents=True)
    cache.chmod(0o777)
    assert (result(scaling(3).SerializeToString()), list(cache.iterdir())) == (3, [])


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_what_we_lack_goes_to_onnx_runtime_with_one_warning():
    options, lacking = ort.SessionOptions(intra_op_num_threads=1), parsed("(float[2, 2] x) => (float y) { y = Det(x) }")
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    data, gpu = scaling(3).SerializeToString(), ["CUDAExecutionProvider", "CPUExecutionProvider"]
    largest = parsed("(float[n] x) => (int64[1] y) { y = ArgMax(x) }").SerializeToString()
    for reason, model, providers, use in [
        *[("Det", lacking.SerializeToString(), None, lambda s: s.run(None, {"x": np.eye(2, dtype="f4")}))] * 2,
        ("CUDA", data, gpu, lambda s: s.run(None, FEED, ort.RunOptions())),
        ("io_binding", data, None, lambda s: s.io_binding()),
        ("NaN", largest, None, lambda s: s.run(None, {"x": np.float32([np.nan])})),
    ]:
        with pytest.warns(ort.FallbackWarning, match=reason) as caught:
            session = ort.InferenceSession(model, options, providers)
            use(session), use(session)
        assert ([each.category for each in caught].count(ort.FallbackWarning), session.network) == (1, None)
        assert session.get_inputs()[0].name == "x"


def test_a_mistake_of_the_caller_is_onnx_runtimes_error_and_no_fallback():
    session = ort.InferenceSession(scaling(3).SerializeToString())
    with pytest.raises(onnxruntime.capi.onnxruntime_pybind11_state.InvalidArgument):
        session.run(None, {"x": np.ones((2, 3), "f4")})
    assert session.network is not None and not hasattr(session, "no_such_thing")


def test_install_reaches_earlier_imports_and_sees_replaced_weights(tmp_path):
    code = """
        import warnings, mkldnn_py.onnxruntime, onnxruntime
        from onnxruntime import InferenceSession
        mkldnn_py.onnxruntime.install()
        mkldnn_py.onnxruntime.install()
        options, weight = onnxruntime.SessionOptions(), onnxruntime.OrtValue.ortvalue_from_numpy(np.eye(64, dtype="f4"))
        for make in (InferenceSession, onnxruntime.InferenceSession):
            session = make(sys.argv[1], options, onnxruntime.get_available_providers())
            print(session.run(None, {"x": np.ones((2, 64), "f4")})[0].mean(), session.network is None)
            options = onnxruntime.SessionOptions()
            options.add_initializer("w", weight)
    """
    assert run_code(code, written(tmp_path / "model.onnx", scaling(3))) == "3.0 False\n1.0 True\n"


def test_install_needs_no_onnxruntime(tmp_path):
    code = """
        sys.modules["onnxruntime"] = None
        import mkldnn_py.onnxruntime
        mkldnn_py.onnxruntime.install()
        import onnxruntime
        from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument, InvalidProtobuf, NoSuchFile
        session = onnxruntime.InferenceSession(sys.argv[1], onnxruntime.SessionOptions())
        print(session.run(None, {"x": np.ones((2, 64), "f4")})[0].mean())
        for kind, call in [
            (InvalidArgument, lambda: session.run(None, {})),
            (InvalidProtobuf, lambda: onnxruntime.InferenceSession(b"no model")),
            (NoSuchFile, lambda: onnxruntime.InferenceSession("missing.onnx")),
        ]:
            try:
                call()
            except kind:
                print(kind.__name__)
    """
    printed = run_code(code, written(tmp_path / "model.onnx", scaling(3)))
    assert printed.split() == ["3.0", "InvalidArgument", "InvalidProtobuf", "NoSuchFile"]
