"""Write one language model, and one for speech, in the form that each engine takes."""

import ctypes
import json
import subprocess
import sys
from pathlib import Path

import numpy as np

import mkldnn_py as mk

LANGUAGE, SPEECH = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai/whisper-tiny"


def checkpoint(name: str) -> Path:
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(name, allow_patterns=["*.json", "*.safetensors", "*.txt"]))


def write_ours(folder: str) -> None:
    mk.compile_network(f"hf://{LANGUAGE}", f"{folder}/f32.net")
    for dtype in ("s8", "s4"):
        mk.compile_network(f"{folder}/f32.net", f"{folder}/{dtype}.net", dtype=dtype)


def write_genai(folder: str) -> None:
    options = ["-i", checkpoint(LANGUAGE), "-o", f"{folder}/genai", "-c", f"{folder}/cache", "-p", "int4", "-e", "cpu"]
    builder = ["env", "ORT_DISABLE_TELEMETRY=1", sys.executable, "-m", "onnxruntime_genai.models.builder"]
    subprocess.run([*builder, *options], check=True, capture_output=True)


def write_llama(folder: str) -> None:
    """These files are for timing: the rows of q and k are not put into llama.cpp's order."""
    import gguf
    import llama_cpp
    from safetensors.torch import load_file

    source = checkpoint(LANGUAGE)
    config, words = (json.loads((source / f"{name}.json").read_text()) for name in ("config", "tokenizer"))
    writer = gguf.GGUFWriter(f"{folder}/F16.gguf", "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(words["model"]["vocab"], key=words["model"]["vocab"].get))
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in words["model"]["merges"]])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, x in load_file(source / "model.safetensors").items():
        values = x.float().numpy().astype(np.float16 if x.ndim > 1 else np.float32)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    quiet = llama_cpp.llama_log_callback(lambda *_: None)
    llama_cpp.llama_log_set(quiet, None)
    for kind in ("Q8_0", "Q4_0"):
        options = llama_cpp.llama_model_quantize_default_params()
        options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
        paths = [f"{folder}/{name}.gguf".encode() for name in ("F16", kind)]
        if llama_cpp.llama_model_quantize(*paths, ctypes.byref(options)):
            raise RuntimeError(f"llama.cpp could not write {kind}")


def write_speech(folder: str) -> None:
    from ctranslate2.converters import TransformersConverter

    mk.compile_network(f"hf://{SPEECH}", f"{folder}/float32")
    mk.compile_network(f"hf://{SPEECH}", f"{folder}/int8", dtype="s8")
    TransformersConverter(SPEECH).convert(f"{folder}/ctranslate2")
