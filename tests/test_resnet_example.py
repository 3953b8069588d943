import re
import runpy

import numpy as np
import pytest
import resnet50
import torch
from support import ROOT, normal, run, run_code

import mkldnn_py as mk

SCRIPT = ROOT / "examples/resnet.py"
EXAMPLE = runpy.run_path(str(SCRIPT))


def pack(model, path, size):
    EXAMPLE["pack"]({name: value.numpy() for name, value in model.state_dict().items()}, path, size)
    return EXAMPLE["ResNet50"](path)


def test_with_random_weights(tmp_path, rng):
    model, x = resnet50.ResNet50().eval().requires_grad_(False), normal(rng, 1, 3, 64, 64)
    np.testing.assert_allclose(pack(model, tmp_path / "model", 64)(x), model(torch.tensor(x)), atol=1e-5)


@pytest.mark.large
def test_the_real_model_in_a_process_without_torch(tmp_path, rng):
    x = normal(rng, 1, 3, 224, 224)
    np.save(tmp_path / "x.npy", x.transpose(0, 2, 3, 1).copy())
    run(SCRIPT, "pack", tmp_path / "model")
    assert "with 0 weight repacks" in run(SCRIPT, "run", tmp_path / "model").stdout
    code = """
        import runpy
        sys.modules["torch"] = None
        model = runpy.run_path(sys.argv[1])["ResNet50"](sys.argv[2] + "/model")
        np.save(sys.argv[2] + "/y.npy", model(np.load(sys.argv[2] + "/x.npy").transpose(0, 3, 1, 2)))
    """
    log = run_code(code, SCRIPT, tmp_path, ONEDNN_VERBOSE="1")
    assert re.findall(r"exec,cpu,(\w+)", log) == ["convolution"] * 53 + ["inner_product"]
    assert log.count("sum+eltwise_relu") == 16
    error = np.abs(np.load(tmp_path / "y.npy") - resnet50.pretrained()(torch.tensor(x)).numpy()).max()
    print("largest error", error)
    assert error < 1e-3


@pytest.mark.large
@pytest.mark.parametrize("threads", [1, 2])
def test_general_layouts_never_repack(tmp_path, rng, threads):
    model = resnet50.pretrained()
    ours, before = pack(model, tmp_path / "model", None), mk.stats()["weight_repacks"]
    mk.set_num_threads(threads)
    for batch, size in [(1, 224), (8, 224), (1, 320), (8, 320)]:
        x = normal(rng, batch, 3, size, size)
        np.testing.assert_allclose(ours(x), model(torch.tensor(x)), atol=1e-3)
    assert mk.stats()["weight_repacks"] == before
