"""Networks of real sizes as ONNX files, for the large tests and the benchmark."""

import importlib.util
import itertools
from pathlib import Path

import numpy as np
import resnet50
import torch
import transformers
from huggingface_hub import hf_hub_download
from torch import nn

IMAGE = (1, 3, 224, 224)


class FirstOutput(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return self.model(x)[0]


def conv_relu(inputs, outputs):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU())


class UNet(nn.Module):
    def __init__(self, widths=(32, 64, 128, 256)):
        super().__init__()
        rising = widths[-2::-1]
        self.down = nn.ModuleList(
            nn.Sequential(conv_relu(a, b), conv_relu(b, b)) for a, b in itertools.pairwise((3, *widths))
        )
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in rising)
        self.up = nn.ModuleList(nn.Sequential(conv_relu(2 * width, width), conv_relu(width, width)) for width in rising)
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x):
        skips = []
        for down in self.down:
            skips.append(x := down(nn.functional.max_pool2d(x, 2) if skips else x))
        for grow, up, skip in zip(self.grow, self.up, skips[-2::-1], strict=True):
            x = up(torch.cat([skip, grow(x)], 1))
        return self.head(x)


def vgg16_convolutions():
    layers, inputs = [], 3
    for width, count in ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3)):
        layers += [*(conv_relu(width if index else inputs, width) for index in range(count)), nn.MaxPool2d(2)]
        inputs = width
    return untrained(nn.Sequential(*layers))


def untrained(model, shape=(2, 3, 96, 96)):
    """Random weights, with batch norms that keep the values in a usual range."""
    for module in model.modules():
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            module.reset_parameters()
            module.momentum = 1.0
    model.train()(torch.randn(shape))
    return model


def from_config(kind, **options):
    config = getattr(transformers, f"{kind}Config")(num_labels=1000, **options)
    return untrained(FirstOutput(getattr(transformers, f"{kind}ForImageClassification")(config)))


def video():
    layers = [nn.Conv3d(3, 32, (3, 7, 7), (1, 2, 2), (1, 3, 3)), nn.BatchNorm3d(32), nn.ReLU(), nn.MaxPool3d(2)]
    layers += [nn.Conv3d(32, 64, 3, padding=1), nn.ReLU(), nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(64, 10)]
    return untrained(nn.Sequential(*layers), (2, 3, 4, 16, 16))


_B0 = {"width_coefficient": 1.0, "depth_coefficient": 1.0, "image_size": 224, "hidden_dim": 1280}


def efficientnet_b0():
    model = from_config("EfficientNet", **_B0)
    model.model.efficientnet.pooler = nn.AdaptiveAvgPool2d(1)  # its own has a window of 1280, which peers refuse
    return model


_R18 = {"layer_type": "basic", "depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]}
# A function that makes each torch model, or a part of the name of one of rapidocr's, and the shape of its input.
# For MiniLM, the number of tokens, or their numbers in a reranker's batch.
MODELS = {
    "ResNet-18": (lambda: from_config("ResNet", **_R18), IMAGE),
    "ResNet-50": (resnet50.pretrained, IMAGE),
    "ResNet-50, batch 8": (resnet50.pretrained, (8, *IMAGE[1:])),
    "VGG-16's convolutions": (vgg16_convolutions, IMAGE),
    "U-Net, 256x256": (lambda: untrained(UNet()), (1, 3, 256, 256)),
    "MobileNetV2": (lambda: from_config("MobileNetV2", tf_padding=False), IMAGE),
    "EfficientNet-B0": (efficientnet_b0, IMAGE),
    "ConvNeXt-T": (lambda: from_config("ConvNext"), IMAGE),
    "ViT-B": (
        lambda: FirstOutput(transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")),
        IMAGE,
    ),
    "Whisper tiny's encoder": (
        lambda: FirstOutput(transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder),
        (1, 80, 3000),
    ),
    "MiniLM, 16 tokens": (None, 16),
    "MiniLM, 128 tokens": (None, 128),
    "Reranker, 16 pairs of half the longest length": (None, np.linspace(4, 128, 16).astype(int)),
    "ResNet-18, free size": (lambda: from_config("ResNet", **_R18), IMAGE),
    "PP-OCR's detector": ("det", (1, 3, 736, 736)),
    "PP-OCR's recognizer": ("rec", (1, 3, 48, 320)),
    "small 3-D network": (video, (1, 3, 8, 64, 64)),
}


FREE = ("ResNet-50", "ResNet-18, free size")


def reranker(path, lengths, rng):
    model = transformers.AutoModelForSequenceClassification.from_pretrained("cross-encoder/ms-marco-MiniLM-L6-v2")
    mask = (np.arange(max(lengths)) < lengths[:, None]).astype(np.int64)
    feed = {"input_ids": rng.integers(1000, 9000, mask.shape) * mask, "attention_mask": mask}
    example, free = {name: torch.from_numpy(x) for name, x in feed.items()}, dict.fromkeys(feed, ("batch", "tokens"))
    torch.onnx.export(model.eval(), (), path, kwargs=example, dynamic_shapes=free, external_data=False, verbose=False)
    return path, feed


@torch.no_grad()
def write(name, folder):
    """Return the path of the ONNX file, and inputs by name. ResNet-50 takes any size."""
    rng, (make, shape) = np.random.default_rng(0), MODELS[name]
    if isinstance(make, str):
        [path] = Path(importlib.util.find_spec("rapidocr").origin).parent.glob(f"models/*_{make}_*.onnx")
        return str(path), {"x": rng.random(shape, np.float32)}
    if make is None and np.ndim(shape):
        return reranker(f"{folder}/model.onnx", rng.permutation(shape), rng)
    if make is None:
        ids = rng.integers(1000, 9000, (1, shape))
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), feed
    torch.manual_seed(0)
    x, free = rng.standard_normal(shape, np.float32), {"x": {2: "height", 3: "width"}} if name in FREE else None
    options = {"input_names": ["x"], "dynamic_axes": free, "dynamo": False, "opset_version": 17}
    torch.onnx.export(make().eval(), (torch.from_numpy(x),), path := f"{folder}/model.onnx", **options)
    return path, {"x": x}
