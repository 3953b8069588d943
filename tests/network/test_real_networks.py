"""Published models against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
import real_models
from building import assert_near
from support import run_code

import mkldnn_py as mk

pytestmark = [pytest.mark.large, pytest.mark.filterwarnings("ignore")]


@pytest.mark.parametrize("name", real_models.MODELS)
def test_it_matches_onnx_runtime_with_no_numpy_step(tmp_path, name):
    source, feed = real_models.write(name, tmp_path)
    mk.compile_network(source, tmp_path / "net")
    network = mk.Network(tmp_path / "net")
    assert_near(network.run(None, feed)[0], onnxruntime.InferenceSession(source).run(None, feed)[0], 1e-4)
    assert not any(step.in_numpy for step in network.explain(**feed))


def test_one_resnet_at_twenty_sizes(tmp_path):
    source, _ = real_models.write("ResNet-50", tmp_path)
    mk.compile_network(source, tmp_path / "net")
    code = """
        network, results = mk.Network(sys.argv[1] + "/net"), []
        for threads in (1, 2):
            mk.set_num_threads(threads)
            results.append([network(np.ones((1, 3, 64 + 13 * k, 300 - 9 * k), "f4")) for k in range(20)])
        np.save(sys.argv[1] + "/y.npy", results)
        print({"torch", "onnx"} & set(sys.modules), mk.stats()["weight_repacks"])
    """
    assert run_code(code, tmp_path).strip() == "set() 0"
    session = onnxruntime.InferenceSession(source)
    expected = [session.run(None, {"x": np.ones((1, 3, 64 + 13 * k, 300 - 9 * k), "f4")})[0] for k in range(20)]
    assert_near(np.load(tmp_path / "y.npy"), np.array([expected] * 2), 1e-4)
