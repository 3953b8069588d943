"""A file that is overwritten while it is open gives the old result or an error, and never a signal."""

import copy
import os
import pickle
import shutil
import threading

import numpy as np
import onnx
import pytest
import torch
from building import Model
from support import not_sanitized, run_code

import mkldnn_py as mk
from mkldnn_py.checkpoints import checkpoint
from mkldnn_py.torch import load, save, to_mkldnn

X = np.ones((1, 512), np.float32)
overwritten = pytest.raises(mk.ArtifactError, match="overwritten in place")
any_width = pytest.mark.parametrize("width", [16, 512, 640])


def network_file(path, value, width=512):
    m = Model()
    onnx.save(m.proto(m.MatMul(m.input(X, ["rows", 512]), np.full((512, width), value))), f"{path}.onnx")
    mk.compile_network(f"{path}.onnx", path)
    return path


def artifact_file(path, value, width=512):
    weight = mk.reorder_linear_weight(np.full((width, 512), value, np.float32))
    mk.save(path, {"weight": weight, "bias": np.full(width, value, np.float32)})
    return path


@any_width
def test_a_network(tmp_path, width):
    network = mk.Network(network_file(tmp_path / "served", 1.0))
    assert (network(X) == 512).all()
    shutil.copyfile(network_file(tmp_path / "new", 2.0, width), network.path)
    for _ in range(2):
        with overwritten:
            network(X)
    assert (mk.Network(network.path)(X) == 1024).all()


def test_a_copy_that_keeps_the_time_and_the_size(tmp_path):
    network, new = mk.Network(network_file(tmp_path / "served", 1.0)), network_file(tmp_path / "new", 2.0)
    before = os.stat(network.path)
    shutil.copyfile(new, network.path)
    os.utime(network.path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with overwritten:
        network(X)


def test_what_changes_no_byte_does_no_harm(tmp_path):
    network = mk.Network(path := network_file(tmp_path / "served", 1.0))
    for change in (lambda: os.utime(path, (1, 1)), lambda: path.chmod(0o400), lambda: network_file(path, 2.0)):
        change()
        assert (network(X) == 512).all()


@any_width
def test_in_the_middle_of_calls(tmp_path, width):
    old, new = network_file(tmp_path / "old", 1.0), network_file(tmp_path / "new", 2.0, width)
    x = np.ones((256, 512), np.float32)
    for _ in range(20):
        network = mk.Network(shutil.copyfile(old, tmp_path / "served"))
        (writer := threading.Timer(0.003, shutil.copyfile, (new, network.path))).start()
        with overwritten:
            while True:
                assert (network(x) == 512).all()
        writer.join()


@any_width
def test_an_artifact(tmp_path, width):
    artifact = mk.load(artifact_file(tmp_path / "served", 1))
    weight, bias = artifact["weight"], artifact["bias"]
    layer = mk.Linear(weight, bias)
    assert (layer(X) == 513).all()
    shutil.copyfile(artifact_file(tmp_path / "new", 2, width), artifact.path)
    assert (bias == 1).all()
    for use in (
        lambda: layer(X),
        weight.to_dense,
        lambda: weight.raw,
        lambda: pickle.dumps(weight),
        lambda: mk.save(tmp_path / "again", {"weight": weight}),
        artifact.verify,
    ):
        with overwritten:
            use()
    assert not (tmp_path / "again").exists()


def test_a_converted_model(tmp_path):
    paths = [tmp_path / "served", tmp_path / "new"]
    for path in paths:
        save(path, to_mkldnn(torch.nn.Conv2d(16, 16, 3).eval()))
    model, x = load(paths[0], torch.nn.Conv2d(16, 16, 3)), torch.ones(1, 16, 5, 5)
    model(x)
    shutil.copyfile(paths[1], paths[0])
    with overwritten:
        model(x)


def test_a_source_that_is_being_packed(tmp_path, monkeypatch):
    source, read = artifact_file(tmp_path / "source", 1), checkpoint.Checkpoint.confirm
    new = artifact_file(tmp_path / "new", 2, 16)
    monkeypatch.setattr(checkpoint.Checkpoint, "confirm", lambda self: (shutil.copyfile(new, source), read(self)))
    with pytest.raises(mk.Error, match="changed while it was being read"):
        mk.pack(source, tmp_path / "packed")
    assert not (tmp_path / "packed").exists()


@not_sanitized
def test_the_fault_of_another_mapping_still_ends_the_process(tmp_path):
    code = """
    import mmap
    network = mk.Network(sys.argv[1])
    with open(sys.argv[2], "w+b") as file:
        file.truncate(8192)
        other = mmap.mmap(file.fileno(), 0)
        file.truncate(0)
        other[5000]
    """
    run_code(code, network_file(tmp_path / "served", 1.0), tmp_path / "other", status=-7)


def test_a_copy_of_a_network_is_the_same_model_or_an_error(tmp_path):
    network = mk.Network(path := network_file(tmp_path / "served", 1.0))
    pickled = pickle.dumps(network)
    assert (pickle.loads(pickled)(X) == 512).all()
    network_file(path, 2.0)
    assert (copy.copy(network)(X) == 512).all() and (copy.deepcopy(network)(X) == 512).all()
    with pytest.raises(mk.ArtifactError, match="another network"):
        pickle.loads(pickled)


def test_a_pickle_without_a_checksum_opens(tmp_path):
    path = network_file(tmp_path / "served", 1.0)
    assert (pickle.loads(f"cmkldnn_py.network.runner\n_reopen\n(V{path}\nI01\ntR.".encode())(X) == 512).all()
