import json
import pickle
from pathlib import Path

import contents
import numpy as np
import pytest
import torch
import torch.nn.functional as F

import mkldnn_py as mk
import mkldnn_py.torch

pytestmark = pytest.mark.filterwarnings("ignore::mkldnn_py.RepackWarning")
FOLDERS = sorted(Path(__file__).parent.glob("format*"))
each_set = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)


def test_both_versions_and_two_instruction_sets_are_there():
    packers = [mk.load(folder / "tensors.safetensors").packed_by for folder in FOLDERS]
    assert len({(packer["onednn"], packer["isa"]) for packer in packers}) >= 4


@each_set
def test_tensors(folder):
    artifact = mk.load(folder / "tensors.safetensors")
    assert artifact.metadata == {"note": "golden"}
    for tensors in (artifact, pickle.loads((folder / "tensors.pickle").read_bytes())):
        for name, dense in contents.DENSE.items():
            np.testing.assert_array_equal(tensors[name].to_dense("f32"), dense, strict=True)
        np.testing.assert_array_equal(mk.dequantize(tensors["int8"]), contents.DENSE["conv"], strict=True)
        assert (tensors["steps"], tensors["tied"] is tensors["conv"]) == (7, True)
        assert tensors["up"].role == ("conv_transpose", (2, 2), ((0, 0), (0, 0)), (1, 1), 2, (1, 1), None, "given")


@each_set
def test_layers_and_models_run(folder):
    objects, x = pickle.loads((folder / "objects.pickle").read_bytes()), torch.from_numpy(contents.X)
    weight, bias = torch.from_numpy(contents.DENSE["conv"]), torch.from_numpy(contents.values(20))
    np.testing.assert_array_equal(objects["layer"](x), F.conv2d(F.pad(x, (1, 1, 1, 0)), weight, bias))
    assert objects["desc"] == objects["layer"].weight.desc
    for fast in (objects["model"], mkldnn_py.torch.load(folder / "model.safetensors", contents.model())):
        torch.testing.assert_close(fast(x), contents.model()(x))


@each_set
def test_plans(folder, tmp_path):
    mk.pack(folder / "tensors.safetensors", tmp_path / "packed", plan=folder / "plan.json")
    layouts = {
        name: entry["layout"] for name, entry in json.loads((folder / "plan.json").read_text())["tensors"].items()
    }
    assert {name: mk.load(tmp_path / "packed")[name].layout for name in layouts} == layouts
