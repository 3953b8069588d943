import pytest
import safetensors
from huggingface_hub import hf_hub_download
from support import safetensors_contents

import mkldnn_py as mk

pytestmark = pytest.mark.large


@pytest.mark.parametrize(("model", "convs"), [("timm/resnet50.a1_in1k", 53)])
def test_safetensors_models_unpack_bit_for_bit(tmp_path, model, convs):
    assert len(mk.pack(f"hf://{model}", tmp_path / "packed").packed) == convs
    count = mk.verify(tmp_path / "packed", f"hf://{model}")
    with safetensors.safe_open(tmp_path / "packed", "np") as file:
        assert len(file.keys()) == count
    mk.unpack(tmp_path / "packed", tmp_path / "plain")
    same = safetensors_contents(tmp_path / "plain") == safetensors_contents(hf_hub_download(model, "model.safetensors"))
    assert same
