"""What the golden files hold. As a script, it writes a set for this oneDNN and instruction set.

Stored sets are never rewritten: a new format gets new files beside them.
"""

import pickle
from pathlib import Path

import numpy as np
import torch
from torch import nn

import mkldnn_py as mk
import mkldnn_py.torch


def values(*shape):
    return (np.arange(np.prod(shape), dtype=np.float32).reshape(shape) * 7 % 31 - 15) / 8


DENSE = {"conv": values(20, 8, 3, 3), "grouped": values(6, 1, 3), "up": values(4, 3, 2, 2), "linear": values(5, 9)}
SCALES = [2.0**-3, 2.0**-4] * 10
X = values(1, 8, 6, 6)


def model():
    net = nn.Sequential(nn.Conv2d(8, 4, 1), nn.BatchNorm2d(4), nn.ReLU(), nn.PReLU()).eval().requires_grad_(False)
    for value in net.parameters():
        value.copy_(torch.from_numpy(values(*value.shape)))
    return net


def write(folder):
    tensors = {
        "conv": mk.reorder_conv2d_weight(DENSE["conv"], ((1, 0), 1), input_size=X.shape),
        "grouped": mk.reorder_conv1d_weight(DENSE["grouped"], groups=6, dtype="bf16"),
        "up": mk.reorder_conv_transpose_weight(DENSE["up"], 0, 1, 2, groups=2, dtype="f16"),
        "linear": mk.reorder_linear_weight(DENSE["linear"]),
        "int8": mk.reorder_conv2d_weight(mk.quantize(DENSE["conv"], SCALES, axis=0)),
        "steps": np.array(7),
    }
    tensors["tied"] = tensors["conv"]
    fast = mkldnn_py.torch.to_mkldnn(model(), example_inputs=(torch.from_numpy(X),))
    objects = {"layer": mk.Conv(tensors["conv"], values(20)), "desc": tensors["conv"].desc, "model": fast}
    folder.mkdir()
    mk.save(folder / "tensors.safetensors", tensors, {"note": "golden"})
    mkldnn_py.torch.save(folder / "model.safetensors", fast)
    mk.plan(folder / "tensors.safetensors", folder / "plan.json")
    (folder / "tensors.pickle").write_bytes(pickle.dumps(tensors, 2))
    (folder / "objects.pickle").write_bytes(pickle.dumps(objects, 5))


if __name__ == "__main__":
    write(Path(__file__).with_name(f"format{mk.values.record.FORMAT}-onednn{mk.info()['onednn']}-{mk.info()['isa']}"))
