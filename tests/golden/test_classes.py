"""What release 2d3729a pickled or saved opens, and gives its old values."""

import importlib
import pickle
from pathlib import Path

import classes
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from contents import DENSE, SCALES, X, values

import mkldnn_py as mk
import mkldnn_py.torch

pytestmark = pytest.mark.filterwarnings("ignore::mkldnn_py.RepackWarning")
FOLDERS = [
    Path(__file__).with_name(f"classes-{name}") for name in ("onednn3.2.0-avx512_core_bf16", "onednn3.12.1-avx2")
]
each_set = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)


@pytest.fixture(params=[folder / f"objects{protocol}.pickle" for folder in FOLDERS for protocol in (2, 5)])
def objects(request):
    return pickle.loads(request.param.read_bytes())


def in_torch(function, *arrays, **options):
    return function(*map(torch.from_numpy, arrays), **options).numpy()


def test_layers_and_steps(objects):
    y = in_torch(F.conv2d, X, DENSE["conv"], padding=1)
    np.testing.assert_array_equal(objects["int8"](X), y)
    y += values(20, 1, 1)
    np.testing.assert_array_equal(objects["conv"](X), y)
    stepped = in_torch(F.prelu, y + classes.RESIDUAL / 2, classes.SLOPES).clip(-4, 4) * 2 * X[0, 0]
    np.testing.assert_array_equal(objects["conv"](X, objects["attr"]), stepped)
    quantized = objects["conv"](X, objects["quantizing"])
    assert (quantized.data_type, quantized.quantization) == (mk.DataType.s8, (0.5, 3, None))
    expected = np.rint(np.maximum(y + values(20, 1, 1), 0) * 2) + 3
    np.testing.assert_array_equal(quantized.to_dense(), expected.clip(max=127))
    up = in_torch(F.conv_transpose2d, X[:, :4], DENSE["up"], values(3), stride=2)
    np.testing.assert_array_equal(objects["up"](X[:, :4]), up)
    np.testing.assert_array_equal(objects["linear"](values(2, 9)), values(2, 9) @ DENSE["linear"].T + values(5))


def test_values(objects):
    pairs = ((1, 1), (1, 1))
    assert objects["types"] == list(mk.DataType)
    assert objects["desc"] == mk.MemoryDesc((3, 20), "bf16", "aB8b")
    assert (type(objects["role"]), objects["role"]) == (mk.Role, mk.Role("conv", (1, 1), pairs, (1, 1), 1, (0, 0)))
    assert (type(objects["geometry"]), objects["geometry"].padding) == (type(objects["role"].geometry), pairs)
    assert type(objects["quantization"]) is mk.Quantization
    assert objects["quantization"] == (tuple(SCALES), (0,) * 20, 0)
    [step] = mk.Attr().eltwise("clamp", -4, 4).steps
    assert (type(objects["step"]), type(objects["step"].op), objects["step"]) == (type(step), type(step.op), step)


def test_explanations_and_reports(objects):
    assert (type(objects["explanation"]), objects["explanation"].unfused[-1]) == (mk.layers.Explanation, "mul")
    report = objects["pack report"]
    assert (type(report), report.packed, report.left_out) == (mk.checkpoints.Report, ["w"], ["epoch"])
    assert 0 < report.errors["w"].relative < 0.01
    assert "into conv" in str(objects["torch report"])
    assert objects["torch report"][1].action == "folded"
    assert objects["torch explanation"].partitions == [["convolution", "relu"]]
    assert "it has no mapping" in str(objects["torch explanation"])


def test_errors_and_functions(objects):
    kinds = {kind.__name__: kind for kind in classes.ERRORS}
    assert len(objects["errors"]) == 12
    for name, error in objects["errors"].items():
        assert (type(error), str(error)) == (kinds[name], "the message")
    for label, function in objects["functions"].items():
        module, _, name = label.rpartition(".")
        assert function is getattr(importlib.import_module(module), name)


@each_set
@pytest.mark.parametrize("name", ["plain", "fused", "bf16"])
def test_converted_models(folder, name):
    emptied = classes.converted()[name]
    state = torch.load(folder / f"{name}.state.pt")
    emptied.load_state_dict({key: torch.zeros_like(value) for key, value in state.items()})
    emptied.load_state_dict(state)
    for model in (
        pickle.loads((folder / f"{name}.pickle").read_bytes()),
        torch.load(folder / f"{name}.pt", weights_only=False),
        mkldnn_py.torch.load(folder / f"{name}.safetensors", classes.block()),
        emptied,
    ):
        for x in (torch.from_numpy(X), torch.from_numpy(values(2, 8, 6, 6))):
            torch.testing.assert_close(model(x), classes.block()(x))
        assert isinstance(model.conv, mkldnn_py.torch.PackedLayer)
        assert model.tied.layer.weight is model.line.layer.weight
