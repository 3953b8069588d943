"""Generating tokens, beside llama.cpp (if llama-cpp-python is installed), onnxruntime-genai and CTranslate2."""

import importlib.util
import os
import pydoc_data.topics
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import decoder_files
import numpy as np
import processes
from harness import Row, race

import mkldnn_py as mk

Call = Callable[[], object]
PROMPT, LONG, MORE, WORDS = 128, 2000, 64, 32
TOKENS = np.random.default_rng(0).integers(100, 40000, (1, LONG + MORE))
FEATURES = np.random.default_rng(0).standard_normal((1, 80, 3000), np.float32) / 4
TRANSCRIBE = [50258, 50259, 50359, 50363]  # Whisper's prompt for English without times
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def timed(go_back: Callable[[int], object], take: Callable[[np.ndarray], object], past: int) -> Call:
    """Return the call that reads the prompt, or with a `past` the one that decodes after so many tokens."""
    parts = np.split(TOKENS[:, past : past + MORE], MORE, 1) if past else [TOKENS[:, :PROMPT]]
    if past:
        take(TOKENS[:, :past])
    return lambda: (go_back(past), *map(take, parts))


def ours(path: str, past: int) -> Call:
    stream = mk.Network(path).stream(last=True)
    return timed(stream.truncate, lambda tokens: stream(tokens).argmax(), past)


def llama(path: str, past: int) -> Call:
    import llama_cpp

    threads = mk.get_num_threads()
    model = llama_cpp.Llama(path, n_ctx=past + 256, n_threads=threads, n_threads_batch=threads, verbose=False)
    return timed(partial(setattr, model, "n_tokens"), lambda tokens: model.eval(tokens[0].tolist()), past)


def genai(path: str, past: int) -> Call:
    import onnxruntime_genai as og

    config = og.Config(path)
    config.overlay(
        f'{{"model": {{"decoder": {{"session_options": {{"intra_op_num_threads": {mk.get_num_threads()}}}}}}}}}'
    )
    options = og.GeneratorParams(model := og.Model(config))
    options.set_search_options(max_length=past + 256)
    generator = og.Generator(model, options)
    return timed(generator.rewind_to, lambda tokens: generator.append_tokens(tokens[0].astype(np.int32)), past)


def our_speech(folder: str) -> Call:
    encoder, decoder = (mk.Network(f"{folder}/{part}.net") for part in ("encoder", "decoder"))

    def transcribe() -> None:
        stream = decoder.stream(last=True)
        logits = stream([TRANSCRIBE], encoder_hidden_states=encoder(FEATURES))
        for _ in range(WORDS - 1):
            logits = stream(logits.argmax(-1))

    return transcribe


def ctranslate2(path: str, kind: str) -> Call:
    """The end of the text is suppressed, so that it makes as many tokens as we do."""
    import ctranslate2

    model = ctranslate2.models.Whisper(path, compute_type=kind, intra_threads=mk.get_num_threads())
    options = {"beam_size": 1, "max_length": 2 * WORDS, "suppress_tokens": [50257]}
    call = partial(model.generate, ctranslate2.StorageView.from_array(FEATURES), [TRANSCRIBE], **options)
    if (count := len(call()[0].sequences_ids[0])) != WORDS:
        raise RuntimeError(f"CTranslate2 made {count} tokens")
    return call


def perplexities(folder: str) -> list[float]:
    """Return ours and onnxruntime-genai's, on 12 windows of 512 tokens from Python's manual."""
    import onnxruntime
    from tokenizers import Tokenizer

    text = " ".join(" ".join(pydoc_data.topics.topics.values()).split())[:200_000]
    ids = Tokenizer.from_file(str(decoder_files.checkpoint(decoder_files.LANGUAGE) / "tokenizer.json")).encode(text).ids
    windows = [np.array([ids[start : start + 512]]) for start in range(0, 72 * 512, 6 * 512)]
    network, session = mk.Network(f"{folder}/s4.net"), onnxruntime.InferenceSession(f"{folder}/genai/model.onnx")
    empty = {port.name: np.zeros((1, 3, 0, 64), np.float32) for port in session.get_inputs()[2:]}

    def loss(logits: np.ndarray, tokens: np.ndarray) -> float:
        totals = np.log(np.exp(logits[:-1], dtype=float).sum(1))
        return np.mean(totals - logits[np.arange(len(tokens) - 1), tokens[1:]])

    engines = (
        lambda x: network.stream()(x),
        lambda x: session.run(["logits"], {"input_ids": x, "attention_mask": np.ones_like(x), **empty})[0],
    )
    return [float(np.exp(np.mean([loss(engine(x)[0], x[0]) for x in windows]))) for engine in engines]


def language(folder: str) -> Iterator[Row]:
    def beside(work: str, dtype: str, peer: str, setup: Callable[[int], Call], past: int, target: float) -> Row:
        own, other = race([partial(ours, f"{folder}/{dtype}.net", past), partial(setup, past)], 5)
        count = MORE if past else PROMPT
        return Row(f"SmolLM2 in {dtype}, a token {work}", peer, own / count, other / count, target)

    yield beside("of decoding", "s4", "onnxruntime-genai, int4", partial(genai, f"{folder}/genai"), PROMPT, 2.2)
    for work, dtype, kind, past, target in [
        ("of decoding", "s4", "Q4_0", PROMPT, 1.5),
        ("of the prompt", "s4", "Q4_0", 0, 1.25),
        ("after 2,000", "s4", "Q4_0", LONG, 1.25),
        ("of decoding", "s8", "Q8_0", PROMPT, 1.3),
        ("of decoding", "f32", "F16", PROMPT, 1.15),
    ]:
        if os.path.exists(path := f"{folder}/{kind}.gguf"):
            yield beside(work, dtype, f"llama.cpp, {kind}", partial(llama, path), past, target)
    code = f"""import numpy as np, mkldnn_py as mk
stream = mk.Network("{folder}/s4.net").stream(last=True)
for count in [{PROMPT}] + [1] * {MORE}: stream(np.ones((1, count), np.int64))"""
    bare, used = (processes.private_megabytes(each, 2) / 2 for each in ("import numpy", code))
    cache = (PROMPT + MORE) * 30 * 2 * 3 * 64 * 4 / 1e6
    yield Row("A worker's private memory, beyond NumPy and the cache", "a budget", used - bare - cache, 20, 1, "MB")


def accuracy(folder: str) -> Iterator[Row]:
    yield Row("SmolLM2 in s4, perplexity", "onnxruntime-genai, int4", *perplexities(folder), 1, "")
    sizes = os.path.getsize(f"{folder}/s4.net"), sum(x.stat().st_size for x in Path(folder, "genai").glob("model.*"))
    yield Row("Its file", "the same", sizes[0] / 1e6, sizes[1] / 1e6, 1 / 1.15, "MB")


def speech(folder: str) -> Iterator[Row]:
    for kind in ("float32", "int8"):
        times = race([partial(our_speech, f"{folder}/{kind}"), partial(ctranslate2, f"{folder}/ctranslate2", kind)], 5)
        yield Row(f"Whisper tiny in {kind}, from features to {WORDS} tokens", "CTranslate2", *times, 1.2)


def decoders() -> Iterator[Row]:
    with tempfile.TemporaryDirectory(dir=".") as folder:
        for part in ("ours", "genai", "speech", *["llama"] * bool(importlib.util.find_spec("llama_cpp"))):
            processes.seconds_to_finish(f"import decoder_files; decoder_files.write_{part}({folder!r})")
        for group in (language, accuracy, speech):
            yield from group(folder)
