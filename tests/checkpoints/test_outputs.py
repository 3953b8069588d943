"""An output never destroys an input, and keeps what the file system knew of the file that it replaces."""

import itertools
import json
import os
import struct
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from support import BF16, cli, normal

import mkldnn_py as mk

WEIGHT = np.linspace(-1, 1, 16 * 8 * 9, dtype=np.float32).reshape(16, 8, 3, 3)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, y = helper.make_tensor_value_info("x", 1, [1, 8, 8, 8]), helper.make_tensor_value_info("y", 1, None)
    nodes, weights = [helper.make_node("Conv", ["x", "w"], ["y"])], [numpy_helper.from_array(WEIGHT, "w")]
    model = helper.make_model(helper.make_graph(nodes, "g", [x], [y], weights))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    save_file({"a": WEIGHT}, "one")
    save_file({"b": WEIGHT}, "two")
    (tmp_path / "index").write_text(json.dumps({"weight_map": {"a": "one", "b": "two"}}))
    (tmp_path / "config.json").write_text('{"layers": 3}')
    mk.plan("one", "plan")
    mk.pack("one", "packed")
    os.link("two", "hard")
    os.symlink("two", "soft")
    (tmp_path / "blobs").mkdir()
    save_file({"a": WEIGHT}, "blobs/0123")
    os.symlink("blobs/0123", "cached")
    return tmp_path


@pytest.mark.parametrize(
    "job",
    [
        lambda: mk.pack("m.onnx", "m.data"),
        lambda: mk.pack("m.onnx", "m.onnx"),
        lambda: mk.pack("index", "index"),
        lambda: mk.pack("index", "one"),
        lambda: mk.pack("index", "hard"),
        lambda: mk.pack("index", "soft"),
        lambda: mk.pack("one", "plan", plan="plan"),
        lambda: mk.pack("one", "one", dtype="s8"),
        lambda: mk.pack(mk.load("packed"), "packed", dtype="bf16"),
        lambda: mk.pack("cached", "cached"),
        lambda: mk.plan("m.onnx", "m.data"),
        lambda: mk.plan("index", "index"),
        lambda: mk.plan("one", "config.json"),
    ],
)
def test_no_input_is_replaced(folder, job):
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    with pytest.raises(ValueError, match="choose another output"):
        job()
    assert {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()} == before


def test_a_converted_model_is_not_unpacked_over_itself(tmp_path):
    import torch

    from mkldnn_py.torch import save, to_mkldnn

    save(tmp_path / "model", to_mkldnn(torch.nn.Conv2d(4, 4, 1)))
    with pytest.raises(ValueError, match="would lose its torch model"):
        mk.unpack(tmp_path / "model", tmp_path / "model")


def test_a_link_stays_and_its_target_is_replaced(folder):
    os.symlink("blobs/new", "dangling")
    for link in ("soft", "dangling"):
        mk.save(link, {"w": WEIGHT})
        assert os.path.islink(link)
        assert list(mk.load(os.readlink(link))) == ["w"]


def test_owner_mode_and_access_list_are_kept(folder):
    owner = (1234, 4321) if os.geteuid() == 0 else (os.geteuid(), os.getgroups()[-1])
    os.chown("packed", *owner)
    os.chmod("packed", 0o640)
    mk.pack("packed", "packed")
    status = os.stat("packed")
    assert (status.st_uid, status.st_gid, status.st_mode & 0o7777) == (*owner, 0o640)
    entries = [(1, 6, -1), (2, 4, 77), (4, 0, -1), (16, 4, -1), (32, 0, -1)]  # user 77 may read, the group may not
    acl = struct.pack("I", 2) + b"".join(struct.pack("HHi", *entry) for entry in entries)
    try:
        os.setxattr("packed", "system.posix_acl_access", acl)
    except OSError:
        pytest.skip("this file system has no access lists")
    mk.pack("packed", "packed")
    assert os.getxattr("packed", "system.posix_acl_access") == acl


def test_standard_output_works_or_is_refused(folder):
    assert json.loads(cli("plan", "one", "-o", "-").stdout) == mk.plan("one")
    for arguments in (("pack", "one"), ("unpack", "packed")):
        assert "standard output" in cli(*arguments, "-o", "-", status=1).stderr
    assert not os.path.exists("-")
    os.symlink("/proc/self/fd/1", "stdout")
    (folder / "log").write_text("earlier lines")
    with open("log", "a") as log:
        command = [sys.executable, "-P", "-m", "mkldnn_py", "pack", "one", "-o", "stdout"]
        assert "standard output" in subprocess.run(command, stdout=log, stderr=subprocess.PIPE, text=True).stderr
    assert (os.path.islink("stdout"), (folder / "log").read_text()) == (True, "earlier lines")


@pytest.mark.parametrize("dtype", [np.float32, np.float16, BF16, np.float64])
def test_whatever_pack_writes_verifies_against_its_source(tmp_path, rng, dtype):
    source = {"w": normal(rng, 8, 8, 3, 3).astype(dtype)}
    options = [{"dtype": name} for name in ("f32", "bf16", "f16", "s8")] + [{"dtype": "s8", "reduce_range": True}]
    for first, second in itertools.product(options, [*options, {"exclude": "w"}]):
        mk.pack(source, tmp_path / "a", plan={"tensors": {"w": {"kind": "conv2d", "dtype": "f32"}}}, **first)
        mk.pack(tmp_path / "a", tmp_path / "b", **second)
        assert mk.verify(tmp_path / "a", source) == mk.verify(tmp_path / "b", tmp_path / "a") == 1


def test_an_artifact_that_another_tool_saved_again(folder):
    with safe_open("packed", "np") as file:
        save_file(load_file("packed"), "licensed", {**file.metadata(), "license": "mit"})
    with pytest.raises(mk.ArtifactError, match="another tool has edited or re-saved it.*mkldnn_py.save"):
        mk.load("licensed")
    mk.save("licensed", mk.load("packed"), {"license": "mit"})
    assert mk.verify("licensed", "one") == 1
