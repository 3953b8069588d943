"""Models of transformers that generate, from their folders to their tokens."""

import json
import shutil
import sys

import numpy as np
import onnx
import pytest
import torch
import transformers
from building import assert_near, compiled
from hypothesis import given
from stream_trials import assert_as_whole_texts
from support import ROOT, cli, run, scaled_examples, seeds
from tiny_decoders import assert_greedy_tokens, tiny

import mkldnn_py as mk
from mkldnn_py.torch import export

pytestmark = pytest.mark.filterwarnings("ignore")
PROMPT = {
    "input_ids": torch.tensor([[0, 0, 5, 9, 3], [7, 4, 8, 3, 6]]),
    "attention_mask": torch.tensor([[0, 0, 1, 1, 1], [1] * 5]),
}


def assert_fused(stream, layers):
    steps = stream.explain(np.ones((2, 1), np.int64))
    assert [step.kernel for step in steps if step.op == "Attend"] == ["attention:in place"] * layers
    assert "all native" in str(steps)
    assert not [step for step in steps if step.op in ("Reshape", "Expand", "Softmax")]
    return steps


def test_a_folder_compiles_and_any_use_gives_what_the_whole_text_does(tmp_path):
    (model := tiny("llama")).save_pretrained(tmp_path)
    assert "Tracing 2 layers" in cli("compile", tmp_path, "-o", tmp_path / "net").stderr
    network = mk.Network(tmp_path / "net")
    steps = assert_fused(stream := assert_greedy_tokens(model, network, PROMPT), 2)
    assert [[step.op for step in steps].count(op) for op in ("Linear", "Rotate", "Append")] == [9, 4, 4]
    with pytest.raises(IndexError, match="has 600 positions"):
        stream(np.ones((2, 590), np.int64))
    scaled_examples(0.125)(given(seeds)(lambda rng: assert_as_whole_texts(network, rng, 100, pads_anywhere=True)))()
    mk.compile_network(network.path, tmp_path / "s4", dtype="s4")
    narrow = mk.Network(tmp_path / "s4").stream()
    assert np.corrcoef(narrow(**PROMPT)[1].ravel(), network.stream()(**PROMPT)[1].ravel())[0, 1] > 0.8
    assert_fused(narrow, 2)


@pytest.mark.parametrize(
    "family",
    [
        "gemma2",
        "opt",
        *[pytest.param(x, marks=pytest.mark.large) for x in ("neox", "mistral", "qwen3", "phi3", "gpt2")],
    ],
)
def test_other_families(tmp_path, family):
    export(model := tiny(family, num_hidden_layers=1), {"input_ids": PROMPT["input_ids"]}, tmp_path / "net")
    assert_fused(assert_greedy_tokens(model, mk.Network(tmp_path / "net"), PROMPT), 1)


def test_an_encoder_and_its_decoder_share_their_table(tmp_path):
    export(model := tiny("t5"), None, folder := tmp_path / "pair")
    encoder, decoder = (mk.Network(folder / f"{name}.net") for name in ("encoder", "decoder"))
    assert sum(path.stat().st_size for path in folder.iterdir()) < 1.2 * 4 * model.num_parameters()
    steps = assert_fused(stream := assert_greedy_tokens(model, decoder, PROMPT, encoder), 2)
    assert [step.shape[1] for step in steps if step.op == "Linear"] == [1] * 7
    with pytest.raises(ValueError, match="'encoder_hidden_states' differs from that of the first call"):
        stream([[1], [1]], encoder_hidden_states=encoder(**PROMPT) + 1)
    mk.compile_network(encoder.path, tmp_path / "alone.net")
    assert_near(mk.Network(tmp_path / "alone.net")(**PROMPT), encoder(**PROMPT))
    with pytest.raises(mk.ArtifactError, match=r"shares weights with the 'decoder\.net'"):
        mk.Network(shutil.copy(encoder.path, tmp_path))
    mk.compile_network(decoder.path, tmp_path / "decoder.net", dtype="s8")
    with pytest.raises(mk.ArtifactError, match="this one holds others"):
        mk.Network(tmp_path / "encoder.net")


def test_what_the_exporter_of_transformers_writes(tmp_path):
    from transformers.exporters import OnnxConfig, OnnxExporter
    from transformers.exporters.utils import decompose_for_generation

    model = tiny("mistral", num_hidden_layers=1, attn_implementation="sdpa")
    parts = decompose_for_generation(model, dict(PROMPT), multi_token_decode=True)
    OnnxExporter().export(*parts["decode"], OnnxConfig(dynamic=True)).save_pretrained(tmp_path)
    steps = assert_fused(assert_greedy_tokens(model, compiled(onnx.load(tmp_path / "model.onnx")), PROMPT), 1)
    assert [step.shape[2] for step in steps if step.op == "Where"] == [1]


def test_a_folder_that_is_no_decoder(tmp_path):
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], layer_type="basic")
    (model := transformers.ResNetForImageClassification(config).eval()).save_pretrained(tmp_path)
    report, x = mk.compile_network(tmp_path, tmp_path / "net"), torch.randn(3, 3, 224, 224)
    assert str(report.inputs[0]) == "pixel_values: float32 [batch, 3, 224, 224]"
    assert_near(mk.Network(tmp_path / "net")(x), model(x).logits.detach().numpy(), 1e-4)


@pytest.mark.parametrize(("given", "sides"), [(None, (28, 42)), ((1, 3, 14, 14), (14, 14))])
def test_an_image_has_the_size_of_the_caller_or_else_of_the_processor(tmp_path, given, sides):
    config = transformers.Dinov2Config(hidden_size=8, num_hidden_layers=1, num_attention_heads=1, image_size=70)
    (model := transformers.Dinov2Model(config).eval()).save_pretrained(tmp_path)
    processor = '{"do_center_crop": true, "crop_size": {"height": 28, "width": 42}}'
    (tmp_path / "preprocessor_config.json").write_text(processor)
    mk.compile_network(tmp_path, tmp_path / "net", input_shapes=given)
    x = torch.randn(1, 3, *sides)
    assert_near(mk.Network(tmp_path / "net")(x)[0], model(x)[0].detach().numpy(), 1e-4)


def test_folders_that_are_refused(tmp_path, monkeypatch):
    tiny("llama").save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    for changes, cause in [
        (
            {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}},
            "no code of a repository",
        ),
        ({"num_hidden_layers": 3}, "lacks 9 weights"),
        ({"quantization_config": {"quant_method": "gptq"}}, "quantized already"),
    ]:
        (tmp_path / "config.json").write_text(json.dumps(config | changes))
        with pytest.raises(mk.SourceError, match=cause):
            mk.compile_network(tmp_path, tmp_path / "net")
    assert not (tmp_path / "ran").exists()
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(ImportError, match="'pretrained' extra"):
        mk.compile_network(tmp_path, tmp_path / "net")


@pytest.mark.large
@pytest.mark.parametrize(
    "name",
    ["HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2", "google/flan-t5-small", "openai/whisper-tiny"],
)
def test_from_a_hub_name(tmp_path, name):
    mk.compile_network(f"hf://{name}", path := tmp_path / "net")
    kind = getattr(transformers, transformers.AutoConfig.from_pretrained(name).architectures[0])
    model = kind.from_pretrained(name, dtype=torch.float32).eval()
    if "whisper" in name:
        tone = np.sin(np.arange(48000) ** 1.2 / 60).astype(np.float32)
        prompt = transformers.AutoFeatureExtractor.from_pretrained(name)(tone, sampling_rate=16000, return_tensors="pt")
    else:
        prompt = transformers.AutoTokenizer.from_pretrained(name)(
            "Tell me how the tides come about:", return_tensors="pt"
        )
    networks = (
        [mk.Network(path / f"{part}.net") for part in ("decoder", "encoder")] if path.is_dir() else [mk.Network(path)]
    )
    stream = assert_greedy_tokens(model, networks[0], prompt, *networks[1:], count=40)
    assert "all native" in str(stream.explain([[1]]))
    assert sum(x.stat().st_size for x in tmp_path.rglob("*") if x.is_file()) < 1.02 * 4 * model.num_parameters()


@pytest.mark.large
def test_the_examples(tmp_path):
    import wave

    import piper
    from huggingface_hub import hf_hub_download

    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    *_, path = (hf_hub_download("rhasspy/piper-voices", voice + end) for end in (".json", ""))
    with wave.open(str(tmp_path / "speech.wav"), "wb") as file:
        piper.PiperVoice.load(path).synthesize_wav("The weather is fine today.", file)
    cli("compile", "hf://openai/whisper-tiny", "-o", tmp_path / "whisper", "--dtype", "s8")
    assert (
        "weather is fine" in run(ROOT / "examples/transcribe.py", tmp_path / "whisper", tmp_path / "speech.wav").stdout
    )
    cli("compile", "hf://HuggingFaceTB/SmolLM2-135M-Instruct", "-o", tmp_path / "smol", "--dtype", "s8", timeout=900)
    assert "Paris" in run(ROOT / "examples/chat.py", tmp_path / "smol", "What is the capital of France?").stdout
