"""A stored network of each form that has its own bytes. Run this file with a new folder to add a set."""

import sys
from pathlib import Path

import numpy as np
import pytest

import mkldnn_py as mk

IDS = np.array([[5, 1, 9, 30, 2, 7, 7, 11]])
MAPS = np.sin(np.arange(16 * 9 * 11, dtype=np.float32)).reshape(1, 16, 9, 11)
STEPS = MAPS.reshape(1, 99, 16)[:, :6]
INPUTS = {"s4": IDS, "s8": IDS, "halves": IDS, "chain": MAPS, "recurrent": STEPS}


def result(path):
    network = mk.Network(path)
    if path.stem == "decoder":
        stream = network.stream(last=True)
        return np.stack([stream(input_ids=part) for part in np.split(IDS, [6, 7], 1)])
    found = network(INPUTS[path.stem])
    return found if isinstance(found, np.ndarray) else found[0]


@pytest.mark.parametrize("path", sorted(Path(__file__).parent.glob("forms*/*.net")), ids=lambda path: path.stem)
def test_it_gives_what_it_gave(path):
    expected, tolerance = np.load(path.with_suffix(".npy")), 0.02 if path.stem in ("s4", "s8") else 1e-4
    np.testing.assert_allclose(result(path), expected, 0, tolerance * abs(expected).max())


def write(folder):
    import torch
    import transformers
    from torch import nn

    from mkldnn_py.torch import export

    torch.manual_seed(0)
    folder.mkdir()
    text = nn.Sequential(nn.Embedding(40, 64), nn.Linear(64, 128), nn.GELU(), nn.Linear(128, 64), nn.LayerNorm(64))
    text = text.eval().bfloat16().float()
    for name, options in {"s4": {"dtype": "s4"}, "s8": {"dtype": "s8"}, "halves": {}}.items():
        export(text, torch.from_numpy(IDS), folder / f"{name}.net", **options)
    block = nn.Conv2d(16, 48, 1), nn.ReLU6(), nn.Conv2d(48, 48, 3, padding=1, groups=48), nn.Conv2d(48, 16, 1)
    export(nn.Sequential(*block).eval(), torch.from_numpy(MAPS), folder / "chain.net")
    export(nn.LSTM(16, 8, batch_first=True).eval(), torch.from_numpy(STEPS), folder / "recurrent.net")
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=40, initializer_range=0.5, eos_token_id=None, **sizes)
    export(transformers.LlamaForCausalLM(config).eval(), None, folder / "decoder.net")
    for path in folder.glob("*.net"):
        np.save(path.with_suffix(".npy"), result(path))


if __name__ == "__main__":
    write(Path(sys.argv[1]))
