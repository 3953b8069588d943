"""Use a library as its manual does: `python libraries.py NAME RESULT [install]`."""

import os
import pickle
import sys
import warnings
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download, snapshot_download

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
TEXTS = ["The quick brown fox jumps over the lazy dog.", "Invoice 2041 is due on Friday."]


def rapidocr():
    from PIL import Image, ImageDraw
    from rapidocr import RapidOCR

    image = Image.new("RGB", (800, 200), "white")
    ImageDraw.Draw(image).multiline_text((20, 30), "\n".join(TEXTS), "black", font_size=32, spacing=40)
    found = RapidOCR()(np.array(image))
    return [np.array(found.txts), found.boxes, np.array(found.scores, "f4").round(2)]


def fastembed():
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    folder = snapshot_download("Xenova/all-MiniLM-L6-v2", allow_patterns=["*.json", "onnx/model.onnx"])
    source = ModelSource(hf="Xenova/all-MiniLM-L6-v2")
    TextEmbedding.add_custom_model("MiniLM", PoolingType.MEAN, normalization=True, sources=source, dim=384)
    return list(TextEmbedding("MiniLM", specific_model_path=folder).embed(TEXTS))


def piper():
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load(*[hf_hub_download("rhasspy/piper-voices", VOICE + ending) for ending in ("", ".json")])
    steady = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    return [chunk.audio_float_array for chunk in voice.synthesize(" ".join(TEXTS), steady)]


def silero_vad():
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    speech = np.concatenate([np.pad(sentence, 22050) for sentence in piper()])
    sound = np.interp(np.arange(0, len(speech), 22050 / 16000), np.arange(len(speech)), speech).astype("f4")
    spans = get_speech_timestamps(torch.from_numpy(sound), load_silero_vad(onnx=True))
    return [np.array([span["start"], span["end"]]) for span in spans]


if __name__ == "__main__":
    name, result, *installs = sys.argv[1:]
    if installs:
        import mkldnn_py.onnxruntime

        mkldnn_py.onnxruntime.install()
        warnings.simplefilter("error", mkldnn_py.onnxruntime.FallbackWarning)
    Path(result).write_bytes(pickle.dumps(globals()[name]()))
