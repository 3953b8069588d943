"""Published models in int8, beside ONNX Runtime's."""

import numpy as np
import pytest
import quantizing
import real_models
from quantizing import crops, distance, plain_session

import mkldnn_py as mk

pytestmark = [pytest.mark.large, pytest.mark.filterwarnings("ignore")]


def feeds_of(images):
    return [{"x": x[None]} for x in images]


def error_of(engine, source, feeds):
    def results(runner):
        return np.array([runner.run(None, feed)[0] for feed in feeds])

    return distance(results(engine), results(plain_session(source)))


def errors(quantized, source, feeds):
    """Ours and ONNX Runtime's, on one file."""
    assert mk.compile_network(quantized, f"{quantized}.net").narrow
    found = [error_of(engine, source, feeds) for engine in (mk.Network(f"{quantized}.net"), plain_session(quantized))]
    print(found)
    return found


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize("name", ["ResNet-50", "MobileNetV2"])
def test_statically_quantized(tmp_path, name, form):
    source, _ = real_models.write(name, tmp_path)
    options = {"per_channel": True, "reduce_range": True}
    quantized = quantizing.statically(source, tmp_path / "q.onnx", feeds_of(crops(16, seed=0)), form, **options)
    ours, theirs = errors(quantized, source, feeds_of(crops(16, seed=1)))
    assert ours < 1.05 * theirs


def test_dynamically_quantized(tmp_path):
    source, feed = real_models.write("MiniLM, 128 tokens", tmp_path)
    ours, theirs = errors(quantizing.dynamically(source, tmp_path / "q.onnx", reduce_range=True), source, [feed])
    assert ours < 1.05 * theirs


def test_our_calibration(tmp_path):
    source, _ = real_models.write("ResNet-50", tmp_path)
    samples, others = crops(32, seed=0), feeds_of(crops(32, seed=1))
    report = mk.compile_network(source, tmp_path / "net", dtype="s8", calibration=samples)
    quantized = quantizing.statically(source, tmp_path / "q.onnx", feeds_of(samples), per_channel=True)
    ours, theirs = (error_of(each, source, others) for each in (mk.Network(tmp_path / "net"), plain_session(quantized)))
    print(report, ours, theirs)
    assert ours < 1.05 * theirs
    assert report.nbytes < 0.3 * (tmp_path / "model.onnx").stat().st_size
