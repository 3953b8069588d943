import numpy as np
import onnx
import onnxruntime
import pytest
import resnet50
import safetensors
import torch
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from support import assert_same_bits, safetensors_contents

import mkldnn_py as mk

pytestmark = pytest.mark.large


@pytest.mark.parametrize(
    ("model", "convs"), [("timm/resnet50.a1_in1k", 53), ("microsoft/resnet-50", 53), ("google/vit-base-patch16-224", 1)]
)
def test_safetensors_models_unpack_bit_for_bit(tmp_path, model, convs):
    assert len(mk.pack(f"hf://{model}", tmp_path / "packed").packed) == convs
    count = mk.verify(tmp_path / "packed", f"hf://{model}")
    with safetensors.safe_open(tmp_path / "packed", "np") as file:
        assert len(file.keys()) == count
    mk.unpack(tmp_path / "packed", tmp_path / "plain")
    same = safetensors_contents(tmp_path / "plain") == safetensors_contents(hf_hub_download(model, "model.safetensors"))
    assert same


def test_an_onnx_model_unpacks_bit_for_bit(tmp_path):
    model = "Xenova/all-MiniLM-L6-v2"
    assert len(mk.pack(f"hf://{model}", tmp_path / "packed", input_shapes=(1, 128)).packed) == 36
    mk.unpack(tmp_path / "packed", tmp_path / "plain")
    plain, initializers = (
        load_file(tmp_path / "plain"),
        onnx.load(hf_hub_download(model, "onnx/model.onnx")).graph.initializer,
    )
    assert mk.verify(tmp_path / "packed", f"hf://{model}/onnx/model.onnx") == len(plain) == len(initializers)
    for tensor in initializers:
        assert_same_bits(plain[tensor.name], onnx.numpy_helper.to_array(tensor))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_each_conv_of_an_exported_resnet_matches_onnx_runtime(tmp_path):
    x = torch.randn(1, 3, 224, 224)
    torch.onnx.export(resnet50.pretrained(), (x,), tmp_path / "model.onnx", input_names=["x"], dynamo=False)
    mk.pack(tmp_path / "model.onnx", tmp_path / "packed")
    weights, model = mk.load(tmp_path / "packed"), onnx.load(tmp_path / "model.onnx")
    convs = [node for node in model.graph.node if node.op_type == "Conv"]
    names = sorted({name for node in convs for name in (node.input[0], node.output[0])} - {"x"})
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    results = onnxruntime.InferenceSession(model.SerializeToString()).run(names, {"x": x.numpy()})
    values, before = {"x": x.numpy(), **dict(zip(names, results, strict=True))}, mk.stats()["weight_repacks"]
    for node in convs:
        y = mk.Conv(weights[node.input[1]], weights[node.input[2]])(values[node.input[0]])
        np.testing.assert_allclose(y, values[node.output[0]], atol=1e-3)
    assert (len(convs), mk.stats()["weight_repacks"]) == (53, before)
