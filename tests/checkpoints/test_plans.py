import json

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from support import BF16, assert_same_bits, normal, run_code

import mkldnn_py as mk


@pytest.fixture
def state(rng):
    shapes = {"conv": (32, 32, 3, 3), "fc": (6, 4), "audio": (4, 4, 3), "up": (4, 6, 2, 2), "legacy": (2, 3, 4, 1, 1)}
    return {name: normal(rng, *shape) for name, shape in {**shapes, "bias": (4,)}.items()}


@pytest.fixture
def output(tmp_path):
    return tmp_path / "packed"


def test_a_plan_lists_guesses_and_candidates(state):
    entries = mk.plan(state)["tensors"]
    kinds = {"conv": "conv2d", "fc": "dense", "audio": "dense", "up": "conv2d", "legacy": "conv3d"}
    assert {name: entry["kind"] for name, entry in entries.items()} == kinds
    assert (entries["conv"]["origin"], entries["conv"]["layout"]) == (
        "guessed",
        mk.reorder_conv2d_weight(state["conv"]).layout,
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_hand_edited_plan(tmp_path, state, output, encoding):
    plan = mk.plan(state)
    entries = plan["tensors"]
    entries["fc"]["kind"], entries["audio"]["kind"] = "Linear", "CONV1D"
    entries["conv"] |= {"padding": "Same", "origin": "Given", "layout": "ABCD16B16A", "dtype": "F32"}
    entries["up"] |= {"kind": "transposed", "stride": 2, "origin": "given", "layout": None}
    entries["legacy"] = {"kind": "conv2d"}
    (tmp_path / "plan").write_text(json.dumps(plan, indent=1), encoding, newline="\r\n")
    mk.pack(state, output, plan=tmp_path / "plan")
    loaded = mk.load(output)
    assert (loaded["conv"].layout, loaded["conv"].role.padding) == ("ABcd16b16a", ((1, 1), (1, 1)))
    assert (loaded["fc"].role.kind, loaded["audio"].role.origin) == ("linear", "guessed")
    assert (loaded["up"].role.kind, loaded["up"].role.stride) == ("conv_transpose", (2, 2))
    assert (loaded["legacy"].shape, loaded["legacy"].role.groups) == ((6, 4, 1, 1), 2)
    mk.pack(output, output)
    assert mk.verify(output, state) == len(state)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kind": "conv4d"}, "kind"),
        ({"kind": "linear"}, "kind"),
        ({"strides": [1], "layout": "abcd"}, "strides"),
        ({"paddding": 1}, "paddding"),
        ({"stride": 0}, "stride"),
        ({"stride": "2"}, "stride"),
        ({"groups": 5}, "groups"),
        ({"groups": 2}, "layout"),
        ({"layout": "fast"}, "layout"),
        ({"dtype": "f8"}, "dtype"),
        ({"origin": "maybe"}, "origin"),
        ({"origin": "given", "stride": None}, "stride"),
        ({"shape": [32, 32, 5, 5]}, "shape"),
        ({"input_size": [14, 14]}, "input_size"),
        ({"output_padding": 1}, "output_padding"),
        ({"reduce_range": "no"}, "reduce_range"),
    ],
)
def test_a_mistake_names_the_tensor_and_the_field(state, output, change, message):
    plan = mk.plan(state)
    plan["tensors"]["conv"] |= change
    with pytest.raises(mk.PlanError, match=f"tensor 'conv': .*{message}"):
        mk.pack(state, output, plan=plan)


def test_a_plan_for_another_checkpoint(state, output):
    with pytest.raises(mk.PlanError, match="'conv': the checkpoint has no"):
        mk.pack({"other": state["conv"]}, output, plan=mk.plan(state))


def test_a_plan_does_not_replace_its_checkpoint(state, output):
    mk.pack(state, output)
    with pytest.raises(ValueError, match="would replace"):
        mk.plan(output, output)


@pytest.mark.skipif(mk.info()["isa"] in ("sse41", "avx"), reason="needs two instruction sets")
@pytest.mark.parametrize("dtype", ["f32", "s8"])
def test_resolved_under_sse41_packed_here_and_run_there(tmp_path, state, output, dtype):
    entry = {"kind": "conv2d", "shape": [32, 32, 3, 3], "dtype": dtype, "stride": 1, "padding": 1, "groups": 1}
    plan = {"mkldnn_py_plan": 1, "tensors": {"conv": {**entry, "origin": "given", "input_size": [1, 32, 14, 14]}}}
    here = mk.plan(plan, tmp_path / "plan")["tensors"]["conv"]["layout"]
    run_code("mk.plan(sys.argv[1], sys.argv[1])", tmp_path / "plan", ONEDNN_MAX_CPU_ISA="SSE41")
    mk.pack(state, output, plan=tmp_path / "plan")
    loaded = mk.load(output)
    assert here != loaded["conv"].layout == mk.plan(plan, isa="SSE41")["tensors"]["conv"]["layout"]
    assert loaded.packed_by["isa"] == "sse41"
    code = """
        weight = mk.load(sys.argv[1])["conv"]
        y = mk.Conv(weight)(np.ones((1, 32, 14, 14), np.uint8 if weight.quantization else np.float32))
        print(mk.stats()["weight_repacks"], y[0, 0, 5, 5])
    """
    repacks, value = run_code(code, output, ONEDNN_MAX_CPU_ISA="SSE41").split()
    assert (repacks, float(value)) == ("0", pytest.approx(state["conv"][0].sum(), abs=0.5))


@pytest.mark.parametrize("origin", [{}, {"origin": None}])
def test_a_plan_without_an_origin_is_a_guess(origin):
    entry = {"kind": "conv2d", "shape": [8, 8, 3, 3], "dtype": "f32", "stride": 1, "padding": 1, "groups": 1}
    assert mk.plan({"mkldnn_py_plan": 1, "tensors": {"w": entry | origin}})["tensors"]["w"]["origin"] == "guessed"


def test_isa_and_threads(state, output):
    mk.pack(state, output, isa="sse41", threads=1)
    assert [mk.load(output).packed_by[key] for key in ("isa", "threads")] == ["sse41", 1]
    with pytest.raises(ValueError, match="isa must be"):
        mk.pack(state, output, isa="neon")


@pytest.mark.skipif("avx10" in mk.info()["isa"] or "amx" in mk.info()["isa"], reason="this CPU may have AMX")
def test_an_isa_that_the_cpu_lacks_points_to_plans(state, output):
    with pytest.raises(mk.UnsupportedError, match="lacks amx.*--plan"):
        mk.pack(state, output, isa="amx")


def test_include_and_exclude(state, output):
    assert mk.pack(state, output, include=["c*", "up"], exclude="u?").packed == ["conv"]
    assert mk.verify(output, state) == len(state)
    with pytest.raises(ValueError, match="'cnov' matches no"):
        mk.pack(state, output, include="cnov")


def test_bf16_rounds_as_torch_and_reports_its_error(state, output):
    report = mk.pack(state, output, dtype="bf16")
    rounded = torch.tensor(state["conv"]).bfloat16().float().numpy()
    assert_same_bits(mk.load(output)["conv"].to_dense(), rounded.astype(BF16))
    assert mk.load(output)["fc"].dtype == np.float32
    assert report.errors["conv"].absolute == np.abs(rounded - state["conv"]).max()
    assert mk.verify(output, state) == len(state)


@pytest.mark.parametrize(("reduce_range", "top"), [(False, 127), (True, 63)])
def test_s8_has_a_scale_for_each_output_channel(state, output, reduce_range, top):
    report = mk.pack(state, output, dtype="s8", reduce_range=reduce_range)
    weight = mk.load(output)["conv"]
    np.testing.assert_allclose(weight.quantization.scale, np.abs(state["conv"]).max((1, 2, 3)) / top, rtol=1e-6)
    assert report.errors["conv"].absolute == pytest.approx(np.abs(mk.dequantize(weight) - state["conv"]).max(), 1e-4)
    mk.pack(output, output)
    assert (mk.load(output)["conv"].raw, mk.load(output)["conv"].quantization) == (weight.raw, weight.quantization)
    assert mk.verify(output, state) == len(state)
    state["conv"][0, 0, 0, 0] += 0.2
    with pytest.raises(mk.ArtifactError, match="'conv' differs"):
        mk.verify(output, state)


def test_integers_without_scales_cannot_be_narrowed(output):
    state, plan = {"conv": np.full((8, 8, 1, 1), 127, np.int8)}, {"tensors": {"conv": {"kind": "conv2d"}}}
    with pytest.raises(ValueError, match="'conv': reduce_range cannot narrow"):
        mk.pack(state, output, plan=plan, dtype="s8", reduce_range=True)
    assert not output.exists()


@pytest.mark.parametrize(("dtype", "value", "message"), [("f16", 1e5, "overflows"), ("s8", np.nan, "NaN")])
def test_values_that_cannot_be_converted(state, output, dtype, value, message):
    state["up"][0, 0, 0, 0] = value
    with pytest.raises(ValueError, match=f"'up'.*{message}"):
        mk.pack(state, output, dtype=dtype)
    assert not output.exists()


@pytest.mark.parametrize("changed", [[[0.4, 0], [1, 0.25]], [[0, 0], [1000, 0.25]]])
def test_verify_sees_past_saturation_and_empty_channels(output, changed):
    mk.pack({"w": np.float32([[0, 0], [1, 0.25]])[..., None, None]}, output, dtype="s8")
    with pytest.raises(mk.ArtifactError, match="differs"):
        mk.verify(output, {"w": np.float32(changed)[..., None, None]})


def test_unpacking_does_not_overflow_the_sources_type(output):
    mask = np.float16([-65504, -np.inf]).reshape(2, 1, 1, 1)
    mk.pack({"mask": mask}, output, dtype="bf16")
    mk.unpack(output, output)
    assert_same_bits(load_file(output)["mask"], mask)


def test_repacking_does_not_round_through_the_sources_type(state, output):
    mk.pack({"w": state["conv"].astype(BF16)}, output, dtype="s8")
    expected = mk.dequantize(mk.load(output)["w"])
    mk.pack(output, output, dtype="f32")
    assert_same_bits(mk.load(output)["w"].to_dense(), expected)
