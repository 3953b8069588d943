"""Compiled networks as a release wrote them, each with its results. Run this file with a new folder to add a set."""

import sys
from pathlib import Path

import numpy as np
import pytest

import mkldnn_py as mk

pytestmark = pytest.mark.filterwarnings("ignore:.*no bf16 instructions")
X = np.sin(np.arange(2 * 3 * 24 * 24, dtype=np.float32)).reshape(2, 3, 24, 24)


@pytest.mark.parametrize("name", ["f32", "bf16", "dynamic", "s8"])
@pytest.mark.parametrize("folder", sorted(Path(__file__).parent.glob("networks*/")), ids=lambda folder: folder.name)
def test_it_gives_what_it_gave(folder, name):
    expected, tolerance = np.load(folder / f"{name}.npy"), 1e-4 if name == "f32" else 0.02
    np.testing.assert_allclose(mk.Network(folder / f"{name}.net")(X), expected, 0, tolerance * abs(expected).max())


def write(folder):
    import torch
    from torch import nn

    from mkldnn_py.torch import export

    torch.manual_seed(0)
    stem = [nn.Conv2d(3, 32, 1), nn.ReLU(), nn.Conv2d(32, 32, 3, padding=1), nn.SiLU(), nn.MaxPool2d(2)]
    middle = [nn.Conv2d(32, 32, 3, 2, groups=32), nn.Hardswish(), nn.ConvTranspose2d(32, 4, 2), nn.Flatten(2)]
    model = nn.Sequential(*stem, *middle, nn.TransformerEncoderLayer(36, 2, 16, batch_first=True)).eval()
    samples = np.concatenate([X] * 4)
    sets = {
        "f32": {},
        "bf16": {"dtype": "bf16"},
        "dynamic": {"dtype": "s8"},
        "s8": {"dtype": "s8", "calibration": samples},
    }
    folder.mkdir()
    for name, options in sets.items():
        print(export(model, torch.from_numpy(X), folder / f"{name}.net", **options))
        np.save(folder / f"{name}.npy", mk.Network(folder / f"{name}.net")(X))


if __name__ == "__main__":
    write(Path(sys.argv[1]))
