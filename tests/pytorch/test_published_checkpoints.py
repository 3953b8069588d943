"""One `pack` command and one `load` for checkpoints of the hub."""

import pytest
import resnet50
import torch
import transformers
from support import cli, run_code

import mkldnn_py as mk
from mkldnn_py.torch import load

pytestmark = pytest.mark.large

LINEAR = ["--linear", "*"]
PUBLISHED = {
    "timm/resnet50.a1_in1k": (None, []),
    "google/vit-base-patch16-224": ("ViTForImageClassification", LINEAR),
    "openai/whisper-tiny": ("WhisperForConditionalGeneration", [*LINEAR, "--conv1d", "*"]),
    "facebook/wav2vec2-base-960h": ("Wav2Vec2ForCTC", [*LINEAR, "--conv1d", "*.conv.weight"]),
    "distilbert/distilgpt2": ("GPT2LMHeadModel", LINEAR),
}


def inputs_for(name):
    tokens = torch.randint(5000, (1, 12))
    if "whisper" in name:
        return {"input_features": torch.randn(1, 80, 3000), "decoder_input_ids": tokens}
    if "wav2vec2" in name:
        return {"input_values": torch.randn(1, 16000)}
    if "gpt2" in name:
        return {"input_ids": tokens}
    return {"x" if "resnet" in name else "pixel_values": torch.randn(1, 3, 224, 224)}


@pytest.mark.parametrize("name", PUBLISHED)
def test_the_dense_outputs_with_no_repack(tmp_path, name):
    kind, options = PUBLISHED[name]
    cli("pack", f"hf://{name}", "-o", tmp_path / "packed", *options)
    cli("inspect", tmp_path / "packed", "--check")
    model = getattr(transformers, kind).from_pretrained(name) if kind else resnet50.pretrained()
    with torch.device("meta"):
        skeleton = type(model)(model.config) if kind else type(model)()
    inputs, before = inputs_for(name), mk.stats()["weight_repacks"]
    with torch.no_grad():
        actual, expected = (each(**inputs) for each in (load(tmp_path / "packed", skeleton), model))
    actual, expected = (getattr(each, "logits", each) for each in (actual, expected))
    print(name, "largest error", float((actual - expected).abs().max() / expected.abs().max()))
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4 * expected.abs().max())
    assert mk.stats()["weight_repacks"] == before


def test_three_workers_share_the_weights(tmp_path):
    cli("pack", "hf://google/vit-base-patch16-224", "-o", tmp_path / "packed", *LINEAR)
    code = """
        import torch, transformers
        from mkldnn_py.torch import load
        def private():
            return 1024 * next(int(x.split()[1]) for x in open("/proc/self/smaps_rollup") if x.startswith("Anonymous"))
        with torch.device("meta"):
            model = transformers.ViTForImageClassification(transformers.ViTConfig(num_labels=1000))
        before = private()
        fast = load(sys.argv[1], model)
        loaded = private()
        fast(torch.zeros(1, 3, 224, 224))
        print(loaded - before, private() - before)
    """
    added = [[int(part) for part in run_code(code, tmp_path / "packed").split()] for _ in range(3)]
    print(added, (tmp_path / "packed").stat().st_size)
    assert sum(loaded for loaded, _ in added) < (tmp_path / "packed").stat().st_size / 10
