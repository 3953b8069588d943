"""Compile a pretrained ResNet-50 once, and then name what is in a photograph without torch.

python classify.py compile resnet50.net
python classify.py name resnet50.net [photo.jpg]
"""

import importlib.util
import json
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps

import mkldnn_py as mk

MODEL = "microsoft/resnet-50"
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def compile_model(path: str) -> None:
    import torch
    import transformers

    import mkldnn_py.torch

    model = transformers.AutoModelForImageClassification.from_pretrained(MODEL).eval()
    print(mkldnn_py.torch.export(model, torch.randn(1, 3, 224, 224), path))


def sample_photo() -> Path:
    """Return one that scikit-learn ships."""
    return Path(importlib.util.find_spec("sklearn").origin).parent / "datasets/images/china.jpg"


def name(path: str, photo: str | None = None) -> None:
    source = photo or sample_photo()
    image = ImageOps.fit(ImageOps.exif_transpose(Image.open(source)).convert("RGB"), (224, 224))
    pixels = (np.asarray(image, np.float32) / 255 - MEAN) / DEVIATION
    [logits] = mk.Network(path)(pixels.transpose(2, 0, 1)[None])
    chances = np.exp(logits - logits.max())
    labels = json.loads(Path(hf_hub_download(MODEL, "config.json")).read_text())["id2label"]
    print(f"{Path(source).name} shows:")
    for index in logits.argsort()[:-4:-1]:
        print(f"{chances[index] / chances.sum():6.1%}  {labels[str(index)]}")


if __name__ == "__main__":
    {"compile": compile_model, "name": name}[sys.argv[1]](*sys.argv[2:])
