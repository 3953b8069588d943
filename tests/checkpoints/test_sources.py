import json
import os
import sys
import zipfile

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from support import safetensors_contents

import mkldnn_py as mk


@pytest.fixture
def state():
    torch.manual_seed(0)
    return {
        "conv.weight": torch.randn(8, 4, 3, 3).contiguous(memory_format=torch.channels_last),
        "half.weight": torch.randn(8, 8, 1, 1).half(),
        "double.weight": torch.randn(2, 2, 1, 1).double(),
        "embedding": torch.randn(5, 4),
        "tiny": torch.tensor([1e-42, -0.0]),
        "steps": torch.tensor(3),
        "mask": torch.tensor([True, False]),
    }


def contiguous(state):
    return {name: value.contiguous().clone() for name, value in state.items()}


def write_shards(state, path, save=save_file):
    path.mkdir()
    where = {name: f"part-{index % 2}" for index, name in enumerate(state)}
    for part in set(where.values()):
        save({name: value for name, value in contiguous(state).items() if where[name] == part}, path / part)
    (path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": where}))


def write_npz(state, path, save=np.savez, order="="):
    with open(path, "wb") as file:
        save(file, **{name: v.numpy().astype(v.numpy().dtype.newbyteorder(order)) for name, v in state.items()})


def write_recompressed(state, path):
    torch.save(state, path.with_name("stored"))
    with zipfile.ZipFile(path.with_name("stored")) as old, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name))


WRITERS = {
    "safetensors": lambda state, path: save_file(contiguous(state), path),
    "shards": write_shards,
    "torch shards": lambda state, path: write_shards(state, path, torch.save),
    "torch zip": torch.save,
    "torch zip, recompressed": write_recompressed,
    "torch old": lambda state, path: torch.save(state, path, _use_new_zipfile_serialization=False),
    "torch nested": lambda state, path: torch.save({"epoch": 3, "model": {"state_dict": state}}, path),
    "npz": write_npz,
    "npz compressed, big-endian": lambda state, path: write_npz(state, path, np.savez_compressed, ">"),
    "artifact": mk.pack,
}


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("suffix", [".onnx", ".safetensors"])
def test_every_format_unpacks_bit_for_bit_whatever_its_suffix(tmp_path, state, kind, suffix):
    WRITERS[kind](state, source := tmp_path / f"source{suffix}")
    assert set(mk.pack(source, tmp_path / "packed").packed) == {"conv.weight", "half.weight"}
    assert mk.verify(tmp_path / "packed", source) == len(state)
    mk.unpack(tmp_path / "packed", tmp_path / "plain")
    save_file(contiguous(state), tmp_path / "expected")
    assert safetensors_contents(tmp_path / "plain") == safetensors_contents(tmp_path / "expected")


def test_types_that_numpy_lacks_and_tied_weights(tmp_path, state):
    state |= {"tied": state["conv.weight"].detach(), "head": state["embedding"], "part": state["embedding"][:2]}
    state |= {"bf16": torch.randn(8, 8, 1, 1).bfloat16(), "fp8": torch.randn(2, 2, 1, 1).to(torch.float8_e4m3fn)}
    torch.save(state, tmp_path / "source")
    for source in (tmp_path / "source", state, tmp_path / "packed"):
        mk.pack(source, tmp_path / "packed")
        assert state.keys() - safetensors_contents(tmp_path / "packed")[1].keys() == {"tied", "head"}
    mk.unpack(tmp_path / "packed", tmp_path / "plain")
    save_file(contiguous(state), tmp_path / "expected")
    assert safetensors_contents(tmp_path / "plain") == safetensors_contents(tmp_path / "expected")


def test_what_is_left_out_is_listed(tmp_path, state):
    optimizer = {"state": {0: {"exp_avg": torch.ones(2)}}}
    report = mk.pack({"state_dict": state, "epoch": 3, "optimizer": optimizer}, tmp_path / "packed")
    assert report.left_out == ["epoch", "optimizer"]
    report = mk.pack({"g": state, "d": {"w": torch.eye(2).to_sparse()}, "optim_g": optimizer}, tmp_path / "packed")
    assert [part.split()[0] for part in report.left_out] == ["d.w", "optim_g"]
    assert "g.conv.weight" in mk.load(tmp_path / "packed")
    np.savez(tmp_path / "source.npz", w=np.ones(2), config=np.array({}, object))
    assert mk.pack(tmp_path / "source.npz", tmp_path / "packed").left_out == ["config (needs pickle)"]


def test_quantized_torch_tensors_keep_their_scales(tmp_path):
    weight = torch.quantize_per_tensor(torch.randn(8, 8, 1, 1), 0.1, 0, torch.qint8)
    torch.save({"w": weight}, tmp_path / "source")
    mk.pack(tmp_path / "source", tmp_path / "packed")
    loaded = mk.load(tmp_path / "packed")["w"]
    assert (loaded.data_type.name, loaded.quantization.scale, loaded.role.kind) == ("s8", 0.1, "conv")
    assert (loaded.to_dense() == weight.int_repr().numpy()).all()


def test_data_that_starts_at_an_odd_byte(tmp_path):
    values = np.arange(64 * 64 * 9, dtype=np.float32).reshape(64, 64, 3, 3)
    header = json.dumps({"w": {"dtype": "F32", "shape": values.shape, "data_offsets": [0, values.nbytes]}}).ljust(201)
    (tmp_path / "source").write_bytes((201).to_bytes(8, "little") + header.encode() + values.tobytes())
    mk.pack(tmp_path / "source", tmp_path / "source")
    assert (mk.load(tmp_path / "source")["w"].to_dense() == values).all()


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\n"), "git lfs pull"),
        (lambda path: path.write_text("\ufeff\n<!DOCTYPE html><title>404</title>"), "HTML"),
        (lambda path: path.touch(), "empty"),
        (lambda path: path.write_text('{"error": "not found"}'), "no weight_map"),
        (lambda path: path.write_bytes(b"PK\3\4cut"), "truncated zip"),
        (lambda path: path.write_bytes(b"\x80\2X\xff"), "torch cannot read"),
        (lambda path: path.write_bytes(b"\x08\xff"), "like ONNX"),
        (lambda path: path.mkdir(), "no checkpoint"),
        (lambda path: torch.save(torch.nn.Linear(1, 1), path), "whole model.*state_dict"),
        (lambda path: torch.save(torch.ones(1), path), "not a dict"),
        (
            lambda path: torch.jit.freeze(torch.jit.script(torch.nn.Linear(1, 1).eval())).save(str(path)),
            "before you freeze",
        ),
    ],
)
def test_things_that_are_not_checkpoints(tmp_path, write, message):
    write(tmp_path / "model.pt")
    with pytest.raises(mk.SourceError, match=f"model.pt: .*{message}"):
        mk.pack(tmp_path / "model.pt", tmp_path / "packed")
    assert os.listdir(tmp_path) == ["model.pt"]


def test_a_missing_extra_gets_its_install_command(tmp_path, monkeypatch):
    (tmp_path / "model").write_bytes(b"\x08\x09")
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match="pip install onnx$"):
        mk.pack(tmp_path / "model", tmp_path / "packed")


@pytest.mark.parametrize("name", ["../outside", "sub/../../outside", "{outside}", "link"])
def test_a_shard_cannot_leave_its_folder(tmp_path, name):
    save_file({"w": torch.ones(1)}, tmp_path / "outside")
    (tmp_path / "model").mkdir()
    (tmp_path / "model/link").symlink_to(tmp_path / "outside")
    (tmp_path / "model/index").write_text(json.dumps({"weight_map": {"w": name.format(outside=tmp_path / "outside")}}))
    with pytest.raises(mk.SourceError, match="its folder"):
        mk.pack(tmp_path / "model/index", tmp_path / "packed")


def test_shards_in_the_hubs_cache(tmp_path, state, monkeypatch):
    import huggingface_hub

    write_shards(state, tmp_path / "blobs")
    (snapshot := tmp_path / "snapshots/main").mkdir(parents=True)
    for name in os.listdir(tmp_path / "blobs"):
        (snapshot / name).symlink_to(f"../../blobs/{name}")
    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda model, revision: os.listdir(snapshot))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda model, name, revision: snapshot / name)
    mk.pack("hf://owner/name", tmp_path / "packed")
    assert mk.verify(tmp_path / "packed", snapshot) == len(state)


def test_a_folders_own_output_is_not_its_source(tmp_path):
    for value in (1, 2):
        np.savez(tmp_path / "net.npz", w=np.full((8, 8, 1, 1), value, np.float32))
        mk.pack(tmp_path, tmp_path / "net.packed.safetensors")
        assert (mk.load(tmp_path / "net.packed.safetensors")["w"].to_dense() == value).all()
    with pytest.raises(ValueError, match="not a plan"):
        mk.plan(tmp_path, tmp_path / "net.npz")


def test_packing_in_place_loses_nothing(tmp_path, state):
    torch.save({"model": state, "epoch": 3}, tmp_path / "source")
    with pytest.raises(ValueError, match="would lose epoch"):
        mk.pack(tmp_path / "source", tmp_path / "source")
    np.savez(tmp_path / "void.npz", w=np.zeros(2, "V2"))
    with pytest.raises(mk.SourceError, match="no array"):
        mk.pack(tmp_path / "void.npz", tmp_path / "packed")
