"""Networks as a backend for `onnx.backend.test`."""

import tempfile

import onnx
from onnx.backend.base import Backend, BackendRep

import mkldnn_py as mk


def compiled(model, **options):
    """The mapping outlives the files."""
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, f"{folder}/model.onnx")
        mk.compile_network(f"{folder}/model.onnx", f"{folder}/model.net", **options)
        return mk.Network(f"{folder}/model.net")


class Prepared(BackendRep):
    def __init__(self, model):
        self.network = compiled(model)

    def run(self, inputs, **options):
        return self.network.run(None, {port.name: x for port, x in zip(self.network.inputs, inputs, strict=True)})


class OurBackend(Backend):
    @classmethod
    def prepare(cls, model, device="CPU", **options):
        return Prepared(model)

    @classmethod
    def supports_device(cls, device):
        return device == "CPU"
