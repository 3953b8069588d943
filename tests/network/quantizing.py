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


def exact_session(path):
    """Without VNNI, its kernels for u8 by s8 saturate unless it is told otherwise."""
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(path, options)


def distance(actual, expected):
    return float(np.linalg.norm(np.subtract(actual, expected)) / np.linalg.norm(expected))
