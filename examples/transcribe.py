"""Write down what is said in a WAV file of 16 bits, without torch. It needs the tokenizers library.

mkldnn-py compile hf://openai/whisper-tiny -o whisper
python transcribe.py whisper speech.wav [language]
"""

import sys
import wave

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from tokenizers import Tokenizer

import mkldnn_py as mk

RATE, WINDOW, HOP, BANDS = 16000, 400, 160, 80
PIECE, MOST_TOKENS = 30 * RATE, 224


def read(path: str) -> np.ndarray:
    with wave.open(path) as file:
        if file.getsampwidth() != 2:
            sys.exit(f"{path}: its samples must have 16 bits")
        sound = np.frombuffer(file.readframes(file.getnframes()), "<i2").reshape(-1, file.getnchannels()).mean(1)
        factor = RATE / file.getframerate()
    return np.fft.irfft(np.fft.rfft(sound), round(len(sound) * factor)) * factor / 32768


def features(sound: np.ndarray) -> np.ndarray:
    """Return the logarithm of the power in bands whose edges are even up to 1 kHz, and then grow by a factor."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2000) / step, BANDS + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp(step * (mels - 15)))
    pitches = np.fft.rfftfreq(WINDOW, 1 / RATE)
    bands = [np.interp(pitches, own, [0, 2 / (own[2] - own[0]), 0]) for own in sliding_window_view(edges, 3)]
    padded = np.pad(np.pad(sound, (0, PIECE - len(sound))), WINDOW // 2, "reflect")
    frames = sliding_window_view(padded, WINDOW)[::HOP][:-1] * np.hanning(WINDOW + 1)[:-1]
    levels = np.log10(np.maximum(bands @ np.abs(np.fft.rfft(frames)).T ** 2, 1e-10))
    return (np.maximum(levels, levels.max() - 8) / 4 + 1)[None].astype(np.float32)


def main(folder: str, path: str, language: str = "en") -> None:
    encoder, decoder = mk.Network(f"{folder}/encoder.net"), mk.Network(f"{folder}/decoder.net")
    tokenizer, sound = Tokenizer.from_pretrained("openai/whisper-tiny"), read(path)
    prompt = f"<|startoftranscript|><|{language}|><|transcribe|><|notimestamps|>"
    end = tokenizer.token_to_id("<|endoftext|>")  # only special tokens come after it
    for start in range(0, len(sound), PIECE):
        stream, tokens = decoder.stream(last=True), []
        heard = encoder(features(sound[start : start + PIECE]))
        logits = stream([tokenizer.encode(prompt, add_special_tokens=False).ids], encoder_hidden_states=heard)
        while (token := int(logits[0, -1, : end + 1].argmax())) != end and len(tokens) < MOST_TOKENS:
            tokens.append(token)
            logits = stream([[token]])
        print(tokenizer.decode(tokens).strip())


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) in (3, 4) else sys.exit(__doc__)
