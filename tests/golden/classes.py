"""An instance of every class that can be pickled or saved. As a script, it writes a set with the installed release.

Stored sets are never rewritten. Their pickles name `Block` in this module.
"""

import pickle
from pathlib import Path

import torch
from contents import DENSE, SCALES, X, values
from torch import nn

import mkldnn_py as mk
import mkldnn_py.torch
from mkldnn_py import errors
from mkldnn_py.checkpoints.sources.hub import HubError

ERRORS = [kind for kind in vars(errors).values() if isinstance(kind, type) and issubclass(kind, Exception)] + [HubError]
RESIDUAL, SLOPES = values(1, 20, 6, 6), values(20)


class Block(nn.Module):
    """A layer of each kind, with a batch norm to fold, a residual to fuse, a padding mode and a tie."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(8, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8)
        self.up = nn.ConvTranspose2d(8, 4, 2, stride=2, groups=2)
        self.line, self.tied = (nn.Conv1d(4, 4, 3, padding=1, padding_mode="reflect") for _ in range(2))
        self.tied.weight = self.line.weight
        self.volume, self.head = nn.Conv3d(4, 2, 1), nn.Linear(6, 3)

    def forward(self, x):
        y = self.up(torch.relu(self.norm(self.conv(x)) + x))
        y = self.volume(self.tied(self.line(y.flatten(2)).tanh()).reshape(-1, 4, 4, 6, 6))
        return self.head(y)


def block():
    net = Block().eval().requires_grad_(False)
    for value in (*net.parameters(), net.norm.running_mean):
        value.copy_(torch.from_numpy(values(*value.shape) / 4))
    return net


def converted():
    example = (torch.from_numpy(X),)
    return {
        "plain": mkldnn_py.torch.to_mkldnn(block()),
        "fused": mkldnn_py.torch.to_mkldnn(block(), example_inputs=example),
        "bf16": mkldnn_py.torch.to_mkldnn(block(), torch.bfloat16),  # which holds these weights exactly
    }


def objects(folder):
    int8 = mk.reorder_conv2d_weight(mk.quantize(DENSE["conv"], SCALES, axis=0), padding=1)
    conv = mk.Conv(DENSE["conv"], values(20), padding=1)
    attr = mk.Attr().sum(RESIDUAL, 0.5).prelu(SLOPES).eltwise("clamp", -4, 4, 2).binary("mul", mk.from_dense(X[0, 0]))
    layer = nn.Conv2d(8, 4, 1)
    return {
        "conv": conv,
        "int8": mk.Conv(int8),
        "up": mk.ConvTranspose(mk.reorder_conv_transpose_weight(DENSE["up"], stride=2), values(3)),
        "linear": mk.Linear(mk.reorder_linear_weight(DENSE["linear"], 2), values(5)),
        "attr": attr,
        "quantizing": mk.Attr(0.5, 3, "s8").bias(SLOPES).eltwise("relu"),
        "step": attr.steps[2],
        "types": list(mk.DataType),
        "desc": mk.MemoryDesc((3, 20), "bf16", "aB8b"),
        "role": int8.role,
        "geometry": int8.role.geometry,
        "quantization": int8.quantization,
        "explanation": conv.explain(X.shape, attr),
        "pack report": mk.pack({"w": DENSE["conv"], "epoch": 3}, folder / "s8.safetensors", dtype="s8"),
        "torch report": mkldnn_py.torch.report(converted()["fused"]),
        "torch explanation": mkldnn_py.torch.explain(lambda x: layer(x).relu().erf(), torch.from_numpy(X)),
        "errors": {kind.__name__: kind("the message") for kind in ERRORS},
        "functions": {
            f"{module.__name__}.{name}": getattr(module, name)
            for module in (mk, mkldnn_py.graph, mkldnn_py.torch)
            for name in module.__all__
        },
    }


def write(folder):
    folder.mkdir()
    for protocol in (2, 5):
        (folder / f"objects{protocol}.pickle").write_bytes(pickle.dumps(objects(folder), protocol))
    for name, model in converted().items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(model, 4))
        torch.save(model, folder / f"{name}.pt")
        torch.save(model.state_dict(), folder / f"{name}.state.pt")
        mkldnn_py.torch.save(folder / f"{name}.safetensors", model)


if __name__ == "__main__":
    import classes  # so that pickles name this module, and not __main__

    classes.write(Path(__file__).with_name(f"classes-onednn{mk.info()['onednn']}-{mk.info()['isa']}"))
