"""Files as people really save them."""

import argparse
import collections
import datetime
import json
import os
import pathlib
import resource

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper
from safetensors.torch import save_file
from support import normal, safetensors_contents
from test_onnx import write

import mkldnn_py as mk


class Config(dict):
    pass


class Creates:
    """Unpickling this would make a folder."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return pathlib.Path.mkdir, (self.path,)


@pytest.fixture
def weights():
    return {"conv.weight": torch.randn(16, 16, 3, 3), "conv.bias": torch.randn(16)}


def test_a_training_checkpoint_is_read_without_running_it(tmp_path, weights):
    beside = {
        "best": np.float64(0.9),
        "args": argparse.Namespace(rate=0.1, data=pathlib.Path("data")),
        "config": Config(depth=3),
        "counts": collections.defaultdict(int, a=1),
        "day": datetime.date(2020, 1, 1),
        "random": np.random.RandomState(0).get_state(),
        "hook": Creates(tmp_path / "made"),
    }
    torch.save({"model": weights, **beside}, tmp_path / "source")
    allowed = set(torch.serialization.get_safe_globals())
    assert mk.pack(tmp_path / "source", tmp_path / "packed").left_out == list(beside)
    assert mk.verify(tmp_path / "packed", tmp_path / "source") == 2
    assert not (tmp_path / "made").exists()
    assert set(torch.serialization.get_safe_globals()) == allowed


def test_no_weight_is_dropped_for_its_name(tmp_path, weights):
    mean = np.asfortranarray(np.arange(6.0).reshape(2, 3))
    torch.save({"model": weights, "upscaler": weights, "optimizer": weights, "mean": mean}, tmp_path / "source")
    assert mk.pack(tmp_path / "source", tmp_path / "packed").left_out == []
    packed = mk.load(tmp_path / "packed")
    assert {"conv.weight", "upscaler.conv.weight", "optimizer.conv.weight"} <= packed.keys()
    assert (packed["mean"] == mean).all()


def test_verify_does_not_pass_over_a_weight_that_was_left_out(tmp_path, weights):
    torch.save({"model": weights, "ema": torch.nn.Linear(4, 4)}, tmp_path / "source")
    (left_out,) = mk.pack(tmp_path / "source", tmp_path / "packed").left_out
    assert left_out.startswith("ema (its tensors are inside a torch.nn.modules.linear.Linear")
    with pytest.raises(mk.ArtifactError, match="'ema' is missing"):
        mk.verify(tmp_path / "packed", tmp_path / "source")


def test_another_pickle_protocol_names_its_remedy(tmp_path, weights):
    torch.save(weights, tmp_path / "source", pickle_protocol=4)
    with pytest.raises(mk.SourceError, match="pickle protocol.*save it again"):
        mk.pack(tmp_path / "source", tmp_path / "packed")


def test_an_unknown_type_and_leading_spaces_pass_through(tmp_path):
    header = b"  " + json.dumps({"w": {"dtype": "F6_E2M3", "shape": [2, 4], "data_offsets": [0, 6]}}).encode()
    (tmp_path / "source").write_bytes(len(header).to_bytes(8, "little") + header + b"abcdef")
    mk.pack(tmp_path / "source", tmp_path / "packed")
    assert mk.verify(tmp_path / "packed", tmp_path / "source") == 1
    mk.unpack(tmp_path / "packed", tmp_path / "plain")
    assert safetensors_contents(tmp_path / "plain")[1] == {"w": ("F6_E2M3", [2, 4], b"abcdef")}


def test_fp8_through_dlpack():
    values = torch.randn(4, 4).to(torch.float8_e4m3fn)

    class Foreign:
        __dlpack__, __dlpack_device__ = values.__dlpack__, values.__dlpack_device__

    assert (mk.from_dense(Foreign(), dtype="f32").to_dense() == values.float().numpy()).all()


def test_more_shards_than_open_files(tmp_path):
    where = {f"w{index}": f"part-{index}.safetensors" for index in range(300)}
    for index, (name, part) in enumerate(where.items()):
        save_file({name: torch.full((2,), index)}, tmp_path / part)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": where}))
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/proc/self/fd")) + 100, before[1]))
    try:
        mk.pack(tmp_path, tmp_path / "packed")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)
    assert mk.load(tmp_path / "packed")["w299"].tolist() == [299, 299]


@pytest.mark.parametrize(
    ("address", "revision", "file"),
    [
        ("hf://me/net@refs/pr/1/vae", "refs/pr/1", "vae/net.safetensors"),
        ("hf://me/net@feature%2Fx/vae/net.safetensors", "feature/x", "vae/net.safetensors"),
        ("hf://models/me/net/vae/", None, "vae/net.safetensors"),
        ("hf://me/net", None, None),
    ],
)
def test_hub_addresses(tmp_path, monkeypatch, weights, address, revision, file):
    import huggingface_hub

    def download(model, name, revision):
        asked.append((model, revision, name))
        return tmp_path / "source"

    asked, names = [], ["vae/net.safetensors", "unet/net.safetensors.index.json", "unet/net-1.safetensors"]
    save_file(weights, tmp_path / "source")
    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda model, revision: names)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    if file is None:
        with pytest.raises(mk.SourceError, match="name one of unet/net.safetensors.index.json, vae/net.safetensors"):
            mk.pack(address, tmp_path / "packed")
    else:
        mk.pack(address, tmp_path / "packed")
        assert asked == [("me/net", revision, file)]


def test_guesses_leave_masks_and_do_not_grow_the_file(tmp_path):
    state = {"mask": torch.ones(1, 1, 256, 256).tril(), **{f"thin{i}": torch.randn(2, 2, 31, 31) for i in range(40)}}
    save_file({**state, "conv": torch.randn(64, 64, 3, 3)}, tmp_path / "source")
    packed = mk.pack(tmp_path / "source", tmp_path / "packed").packed
    assert "conv" in packed
    assert "mask" not in packed
    assert (tmp_path / "packed").stat().st_size < 1.1 * (tmp_path / "source").stat().st_size


def test_patterns_mark_linear_and_conv1d_weights(tmp_path, rng):
    shapes = {
        "a.weight": (8, 4),
        "a.bias": (8,),
        "b.weight": (4, 8),
        "b.bias": (8,),
        "c.weight": (8, 4, 3),
        "e": (5, 5),
    }
    state = {name: normal(rng, *shape) for name, shape in shapes.items()}
    mk.pack(state, tmp_path / "packed", linear="*.weight", conv1d="*")
    packed, x = mk.load(tmp_path / "packed"), normal(rng, 3, 4)
    np.testing.assert_allclose(mk.Linear(packed["a.weight"])(x), x @ state["a.weight"].T, atol=1e-5)
    np.testing.assert_allclose(mk.Linear(packed["b.weight"])(x), x @ state["b.weight"], atol=1e-5)
    assert (packed["c.weight"].role.kind, type(packed["e"])) == ("conv", np.ndarray)
    assert mk.verify(tmp_path / "packed", state) == len(state)
    with pytest.raises(ValueError, match="'c.*' matches no 2-D weight"):
        mk.pack(state, tmp_path / "packed", linear="c*")


@pytest.mark.parametrize(("text", "cause"), [(" \n", "empty"), ('{"tensors": {} // none\n}', "comment at line 1")])
def test_a_plan_that_is_not_json(tmp_path, weights, text, cause):
    (tmp_path / "plan").write_text(text)
    with pytest.raises(mk.Error, match=cause):
        mk.pack(weights, tmp_path / "packed", plan=tmp_path / "plan")


def test_a_tiny_file_of_a_huge_tensor(tmp_path):
    torch.save({"w": torch.ones(1).expand(10**6, 10**6)}, tmp_path / "source")
    with pytest.raises(mk.SourceError, match="limit of 64 times its size"):
        mk.pack(tmp_path / "source", tmp_path / "packed")


def test_a_tiny_graph_of_huge_shapes(tmp_path):
    nodes = [helper.make_node("Shape", ["x"], ["s0"]), helper.make_node("Relu", ["x"], ["r"])]
    nodes += [helper.make_node("Concat", [f"s{i}", f"s{i}"], [f"s{i + 1}"], axis=0) for i in range(40)]
    nodes.append(helper.make_node("Conv", ["r", "w"], ["y"]))
    source = write(tmp_path / "source", nodes, (1, 1, 32), [numpy_helper.from_array(np.ones((8, 1, 9), "f4"), "w")])
    assert mk.plan(source)["tensors"]["w"]["input_size"] == [1, 1, 32]


def test_onnx_weights_are_packed_or_listed(tmp_path, rng):
    def branch(name):
        output = helper.make_tensor_value_info("z", onnx.TensorProto.FLOAT, None)
        inner = numpy_helper.from_array(normal(rng, 6, 6), name)
        return helper.make_graph([helper.make_node("MatMul", ["c", name], ["z"])], name, [], [output], [inner])

    nodes = [
        helper.make_node("Gemm", ["x", "scaled"], ["a"], alpha=0.5),
        helper.make_node("Cast", ["half"], ["wide"], to=onnx.TensorProto.FLOAT),
        helper.make_node("MatMul", ["a", "wide"], ["b"]),
        helper.make_node("Transpose", ["turned"], ["upright"]),
        helper.make_node("MatMul", ["b", "upright"], ["c"]),
        helper.make_node("If", ["flag"], ["y"], then_branch=branch("first"), else_branch=branch("second")),
    ]
    values = {"scaled": normal(rng, 6, 6), "half": normal(rng, 6, 6).astype("f2"), "turned": normal(rng, 6, 6)}
    initializers = [numpy_helper.from_array(x, name) for name, x in {**values, "flag": np.array(True)}.items()]
    report = mk.pack(write(tmp_path / "source", nodes, (3, 6), initializers), tmp_path / "packed")
    assert report.packed == ["first", "second"]
    for name in (*values, "first", "second"):
        assert name in report.packed or any(name in part for part in report.left_out), report


def test_weights_inside_a_loop_and_of_an_old_opset_are_packed(tmp_path, rng):
    state, result = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in ("h", "z"))
    inner = numpy_helper.from_array(normal(rng, 6, 6), "inner")
    step, goes_on = helper.make_empty_tensor_value_info("step"), helper.make_empty_tensor_value_info("goes on")
    product = helper.make_node("MatMul", ["h", "inner"], ["z"])
    body = helper.make_graph([product], "body", [step, goes_on, state], [goes_on, result], [inner])
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["c"], strides=[2], pads=[1, 0]),
        helper.make_node("Loop", ["", "", "c"], ["y"], body=body),
    ]
    path = write(tmp_path / "source", nodes, (1, 4, 13), [numpy_helper.from_array(normal(rng, 8, 4, 3), "w")])
    model = onnx.load(path)
    model.opset_import[0].version = 7
    onnx.save(model, path)
    assert mk.pack(path, tmp_path / "packed").packed == ["w", "inner"]
    role = mk.load(tmp_path / "packed")["w"].role
    assert (role.stride, role.padding, role.input_size) == ((2,), ((1, 0),), (1, 4, 13))
