import re
import warnings

import numpy as np
import pytest
import torch.nn.functional as F
from reference import assert_close, f64
from support import normal, run_code, up_to_avx2

import mkldnn_py as mk


def test_a_foreign_layout_is_repacked_once_and_the_advice_works(rng):
    values = normal(rng, 32, 32, 3, 3)
    weight = mk.reorder_conv2d_weight(values, padding=1).to_layout("OIhw4i4o")
    before = mk.stats()["weight_repacks"]
    with pytest.warns(mk.RepackWarning, match="stored as ABcd4b4a") as caught:
        for size in (14, 14, 9, 30):
            x, conv = normal(rng, 1, 32, size, size), mk.Conv(weight)
            assert_close(conv(x), F.conv2d(f64(x), f64(values), padding=1))
    assert [warning.filename for warning in caught] == [__file__]
    assert conv.layout != "ABcd4b4a"
    advised = eval("mk." + re.search(r"reorder_\w+\(.*\)", str(caught[0].message))[0], {"mk": mk, "weight": weight})
    mk.Conv(advised)(normal(rng, 1, 32, 14, 14))
    assert mk.stats()["weight_repacks"] == before + 1


@up_to_avx2
@pytest.mark.parametrize(
    ("shape", "geometry"),
    [
        ((64, 3, 7, 7), {"stride": 2, "padding": 3}),
        ((64, 64, 3, 3), {"padding": 1}),
        ((128, 64, 1, 1), {"stride": 2}),
        ((32, 32, 3, 3), {"padding": 12, "dilation": 12}),
        ((32, 1, 31, 31), {"padding": 15, "groups": 32}),
        ((32, 1, 5), {"padding": 2, "groups": 32}),
        ((32, 32, 3, 3, 3), {"padding": 1}),
    ],
)
def test_the_general_layout_runs_at_any_size(rng, shape, geometry):
    values, rank = normal(rng, *shape), len(shape) - 2
    conv = mk.Conv(getattr(mk, f"reorder_conv{rank}d_weight")(values, **geometry))
    for batch, size, threads in [(1, 7, 1), (3, 16, 2), (1, 21, 2)]:
        mk.set_num_threads(threads)
        x = normal(rng, batch, shape[1] * geometry.get("groups", 1), *[size] * rank)
        expected = getattr(F, f"conv{rank}d")(f64(x), f64(values), **geometry)
        assert_close(conv(x, mk.Attr().sum(expected).eltwise("relu")), 2 * expected.relu())
        assert "ref" not in conv.kernel


@up_to_avx2
def test_a_general_linear_weight_runs_at_any_batch(rng):
    values = normal(rng, 768, 256)
    linear = mk.Linear(mk.reorder_linear_weight(values))
    for batch in (1, 4, 16, 197):
        x = normal(rng, batch, 256)
        assert_close(linear(x), f64(x) @ f64(values).T)


@up_to_avx2
def test_onednn_itself_reports_no_reorder(tmp_path, rng):
    size = (1, 256, 14, 14)
    tensors = {
        "general": mk.reorder_conv2d_weight(normal(rng, 256, 256, 3, 3), padding=1),
        "tuned": mk.reorder_conv2d_weight(normal(rng, 256, 256, 3, 3), padding=1, input_size=size),
        "up": mk.reorder_conv_transpose_weight(normal(rng, 256, 64, 2, 2), stride=2, input_size=size),
        "linear": mk.reorder_linear_weight(normal(rng, 128, 256), 14),
    }
    mk.save(tmp_path / "model", tensors)
    code = """
        w = mk.load(sys.argv[1])
        x = np.ones((1, 14, 14, 256), np.float32)
        for _ in range(2):
            y = mk.Conv(w["tuned"])(mk.Conv(w["general"])(x.transpose(0, 3, 1, 2)))
            mk.ConvTranspose(w["up"])(y)
            mk.Linear(w["linear"])(x[0, 0])
        assert mk.stats()["weight_repacks"] == 0 and "torch" not in sys.modules
    """
    log = run_code(code, tmp_path / "model", ONEDNN_VERBOSE="1")
    assert re.findall(r"exec,cpu,(\w+)", log) == ["convolution", "convolution", "deconvolution", "inner_product"] * 2


@up_to_avx2
def test_tuned_here_and_run_under_sse41(tmp_path, rng):
    values, x = normal(rng, 16, 16, 3, 3), normal(rng, 1, 16, 14, 14)
    weight = mk.reorder_conv2d_weight(values, input_size=x.shape)
    mk.save(tmp_path / "model", {"w": weight, "x": x})
    code = """
        model = mk.load(sys.argv[1])
        conv = mk.Conv(model["w"])
        np.save(sys.argv[2], [conv(model["x"]) for _ in range(3)][-1])
        print(mk.stats()["weight_repacks"], conv.layout)
    """
    repacks, layout = run_code(code, tmp_path / "model", tmp_path / "y.npy", ONEDNN_MAX_CPU_ISA="SSE41").split()
    runs_as_stored = weight.layout in ("ABcd8b8a", "Acdb16a")  # the second is that of our own kernels
    assert (int(repacks), layout) == ((0, weight.layout) if runs_as_stored else (1, "ABcd8b8a"))
    assert_close(np.load(tmp_path / "y.npy"), F.conv2d(f64(x), f64(values)))


def test_dense_weights_are_packed_without_a_warning(rng):
    with warnings.catch_warnings(action="error"):
        y = mk.ConvTranspose(np.ones((64, 64, 2, 2), np.float16), stride=2)(np.ones((1, 64, 3, 3), np.float32))
    assert (y == 64).all()


@pytest.mark.isa
@pytest.mark.parametrize("shape", [(768, 768), (1000, 2048), (33, 70)])
@pytest.mark.parametrize("packed_on", [1, 2, 16])
def test_a_general_linear_weight_runs_on_any_number_of_threads(rng, shape, packed_on):
    values = normal(rng, *shape)
    mk.set_num_threads(packed_on)
    linear = mk.Linear(mk.reorder_linear_weight(values))
    for threads in range(1, 65):
        mk.set_num_threads(threads)
        assert [linear.explain((rows, shape[1])).repack for rows in (1, 128)] == [None, None]
    for threads in (1, 8, 64):
        mk.set_num_threads(threads)
        x = normal(rng, 16, shape[1])
        assert_close(linear(x), f64(x) @ f64(values).T)


def test_the_warning_for_a_tuned_weight_names_the_thread_count(rng):
    x = normal(rng, 1, 32, 14, 14)
    weight = mk.reorder_conv2d_weight(normal(rng, 32, 32, 3, 3), input_size=x.shape).to_layout("OIhw2i4o")
    mk.set_num_threads(1)
    with pytest.warns(mk.RepackWarning, match=r"tuned for \(1, 32, 14, 14\).* has 1 thread\b") as caught:
        mk.Conv(weight)(x)
    advised = eval("mk." + re.search(r"reorder_\w+\(.*\)", str(caught[0].message))[0], {"mk": mk, "weight": weight})
    for threads in (1, 2, 8):
        mk.set_num_threads(threads)
        assert mk.Conv(advised).explain(x.shape).repack is None


def test_a_model_in_a_type_that_the_cpu_lacks_gets_one_warning(tmp_path):
    weights = {f"w{size}": mk.reorder_conv2d_weight(np.ones((size, 8, 3, 3)), dtype="bf16") for size in (8, 16, 40)}
    mk.save(tmp_path / "model", weights)
    code = """
        import warnings
        with warnings.catch_warnings(record=True, action="always") as caught:
            for weight in mk.load(sys.argv[1]).values():
                assert (mk.Conv(weight)(np.ones((1, 8, 5, 5), "f4")) == 72).all()
        print(*[warning.message for warning in caught], sep="\\n")
    """
    [warning] = run_code(code, tmp_path / "model", ONEDNN_MAX_CPU_ISA="SSE41").splitlines()
    assert "--dtype f32" in warning
    assert "bf16 input" not in warning
    mk.pack(tmp_path / "model", tmp_path / "model", dtype="f32")
    for weight in mk.load(tmp_path / "model").values():
        assert mk.Conv(weight).explain((1, 8, 5, 5)).repack is None


def test_clear_cache_drops_repacked_copies():
    conv = mk.Conv(mk.reorder_conv2d_weight(np.ones((256, 256, 3, 3), np.float32)).to_layout("OIhw2i2o"))
    x = np.ones((1, 256, 3, 3), np.float32)
    with warnings.catch_warnings(action="ignore"):
        conv(x)
        before = mk.stats()["live_bytes"]
        mk.clear_cache()
        assert before - mk.stats()["live_bytes"] >= conv.weight.nbytes
        assert (conv(x) == 256 * 9).all()
