"""Pack ResNet-50 once, then run it from the mapped file without torch.

python resnet.py pack resnet50.safetensors     # needs huggingface_hub and safetensors
python resnet.py run resnet50.safetensors [images.npy]
"""

import sys
from collections.abc import Mapping

import numpy as np

import mkldnn_py as mk

BLOCKS = [f"layer{stage}.{block}" for stage, depth in enumerate((3, 4, 6, 3), 1) for block in range(depth)]
RELU = mk.Attr().eltwise("relu")


def pack(state: Mapping[str, np.ndarray], path: str, image_size: int | None = 224) -> None:
    """Fold each batch norm into its convolution, and pack for one image of this size, or for any if None."""
    tensors = {"fc.weight": mk.reorder_linear_weight(state["fc.weight"], 1), "fc.bias": state["fc.bias"]}

    def fold(conv: str, norm: str, shrink: int, stride: int = 1) -> None:
        factor = state[f"{norm}.weight"] / np.sqrt(state[f"{norm}.running_var"] + 1e-5)
        weight = state[f"{conv}.weight"] * factor[:, None, None, None]
        size = image_size and (1, weight.shape[1], image_size // shrink, image_size // shrink)
        tensors[f"{conv}.weight"] = mk.reorder_conv2d_weight(weight, weight.shape[2] // 2, stride, input_size=size)
        tensors[f"{conv}.bias"] = state[f"{norm}.bias"] - state[f"{norm}.running_mean"] * factor

    fold("conv1", "bn1", 1, stride=2)
    shrink = 4
    for block in BLOCKS:
        stride = 2 if block.endswith(".0") and block != "layer1.0" else 1
        fold(f"{block}.conv1", f"{block}.bn1", shrink)
        fold(f"{block}.conv2", f"{block}.bn2", shrink, stride)
        fold(f"{block}.conv3", f"{block}.bn3", shrink * stride)
        if block.endswith(".0"):
            fold(f"{block}.downsample.0", f"{block}.downsample.1", shrink, stride)
        shrink *= stride
    mk.save(path, tensors)


def max_pool(x: np.ndarray) -> np.ndarray:
    """3x3 with stride 2 and padding 1, one axis at a time, keeping the memory channels-last."""
    for _ in range(2):
        pooled, odd = x[:, :, ::2].copy(order="K"), x[:, :, 1::2]
        left, right = pooled[:, :, : odd.shape[2]], pooled[:, :, 1:]
        np.maximum(left, odd, out=left)
        np.maximum(right, odd[:, :, : right.shape[2]], out=right)
        x = pooled.swapaxes(2, 3)
    return x


class ResNet50:
    def __init__(self, path: str) -> None:
        weights = mk.load(path)
        names = [name.removesuffix(".weight") for name in weights if name.endswith(".weight") and name != "fc.weight"]
        # Each weight remembers its stride and padding.
        self.convs = {name: mk.Conv(weights[f"{name}.weight"], weights[f"{name}.bias"]) for name in names}
        self.fc = mk.Linear(weights["fc.weight"], weights["fc.bias"])

    def __call__(self, images: np.ndarray) -> np.ndarray:
        convs = self.convs
        x = max_pool(convs["conv1"](images, RELU))
        for block in BLOCKS:
            shortcut = convs[f"{block}.downsample.0"](x) if block.endswith(".0") else x
            x = convs[f"{block}.conv2"](convs[f"{block}.conv1"](x, RELU), RELU)
            x = convs[f"{block}.conv3"](x, mk.Attr().sum(shortcut).eltwise("relu"), out=shortcut)
        return self.fc(x.mean(axis=(2, 3)))


def main(command: str = "", path: str = "resnet50.safetensors", images: str = "") -> None:
    if command == "pack":
        from huggingface_hub import hf_hub_download
        from safetensors.numpy import load_file

        pack(load_file(hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors")), path)
    elif command == "run":
        logits = ResNet50(path)(np.load(images) if images else np.ones((1, 3, 224, 224), np.float32))
        print("classes", logits.argmax(axis=1), "with", mk.stats()["weight_repacks"], "weight repacks")
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    main(*sys.argv[1:])
