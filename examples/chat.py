"""Talk to a language model, without torch. It needs the tokenizers, jinja2 and huggingface_hub libraries.

mkldnn-py compile hf://HuggingFaceTB/SmolLM2-135M-Instruct -o smol.net --dtype s8
python chat.py smol.net ["A question"] [--model owner/name] [--temperature 0.7]
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import mkldnn_py as mk

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("network")
parser.add_argument("question", nargs="?", help="without one, each line that you type is answered")
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="whose tokenizer to use")
parser.add_argument("--temperature", type=float, default=0)
parser.add_argument("--most-tokens", type=int, default=300)
arguments = parser.parse_args()

folder = Path(
    snapshot_download(arguments.model, allow_patterns=["tokenizer*.json", "generation_config.json", "*.jinja"])
)
tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
settings = json.loads((folder / "tokenizer_config.json").read_bytes())
ends = np.ravel(json.loads((folder / "generation_config.json").read_bytes())["eos_token_id"])
if not settings.get("chat_template") and not (folder / "chat_template.jinja").exists():
    parser.error(f"{arguments.model} has no chat template; take a model that was tuned to follow instructions")
source = settings.get("chat_template") or (folder / "chat_template.jinja").read_text("utf-8")
template = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True).from_string(source)

stream, rng = mk.Network(arguments.network).stream(last=True), np.random.default_rng()
messages, taken = [], []  # `taken` has the tokens that the stream holds
for question in [arguments.question] if arguments.question else sys.stdin:
    messages.append({"role": "user", "content": question.strip()})
    text = template.render(settings, messages=messages, add_generation_prompt=True)
    prompt = tokenizer.encode(text, add_special_tokens=False).ids
    agree = [old == new for old, new in zip(taken, prompt[:-1], strict=False)]
    stream.truncate([*agree, False].index(False))  # what it has read already is not read again
    logits, taken, words, answer = stream([prompt[stream.length :]]), prompt, DecodeStream(skip_special_tokens=True), ""
    for _ in range(arguments.most_tokens):
        token = int(np.argmax(logits[0, -1] + arguments.temperature * rng.gumbel(size=logits.shape[-1])))
        if token in ends:
            break
        answer += (piece := words.step(tokenizer, token) or "")
        print(piece, end="", flush=True)
        logits = stream([[token]])
        taken.append(token)
    print()
    messages.append({"role": "assistant", "content": answer})
