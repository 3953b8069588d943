"""Quantize a model with ONNX Runtime's tools, and samples to do that on."""

import numpy as np
import onnxruntime
from onnxruntime import quantization


class Reader(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self.feeds = iter(feeds)

    def get_next(self):
        return next(self.feeds, None)


def statically(source, output, feeds, form="QDQ", activations="QUInt8", weights="QInt8", **options):
    types = {"activation_type": quantization.QuantType[activations], "weight_type": quantization.QuantType[weights]}
    quantization.quantize_static(source, output, Reader(feeds), quantization.QuantFormat[form], **types, **options)
    return output


def dynamically(source, output, **options):
    quantization.quantize_dynamic(source, output, **options)
    return output


def plain_session(path):
    """It computes each op as written, as its fused kernels for u8 by s8 saturate without VNNI."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options)


def distance(actual, expected):
    return float(np.linalg.norm(np.subtract(actual, expected)) / np.linalg.norm(expected))


def crops(count, seed):
    """Return squares of scikit-learn's two photographs, as ImageNet's models take them."""
    from PIL import Image
    from sklearn.datasets import load_sample_images

    rng, photographs, found = np.random.default_rng(seed), load_sample_images().images, []
    for index in range(count):
        photograph, side = photographs[index % 2], int(rng.integers(150, 420))
        top, left = (int(rng.integers(size - side)) for size in photograph.shape[:2])
        found.append(Image.fromarray(photograph[top : top + side, left : left + side]).resize((224, 224)))
    normalized = (np.array(found) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return np.ascontiguousarray(normalized.transpose(0, 3, 1, 2), np.float32)
