import pytest
import torch

import mkldnn_py as mk
from mkldnn_py.torch import explain, load, report, save, to_mkldnn

pytestmark = pytest.mark.large


@pytest.fixture(scope="module", params=["microsoft/resnet-50", "google/vit-base-patch16-224"])
def model(request):
    from transformers import AutoModelForImageClassification

    return AutoModelForImageClassification.from_pretrained(request.param).eval().requires_grad_(False)


@pytest.mark.parametrize("fuse", [False, True])
def test_converted_and_reloaded(tmp_path, model, fuse):
    x, before = torch.randn(1, 3, 224, 224), mk.stats()["weight_repacks"]
    fast = to_mkldnn(model, example_inputs=(x,) if fuse else None)
    save(tmp_path / "model", fast)
    with torch.device("meta"):
        skeleton = type(model)(model.config)
    for runner in (fast, load(tmp_path / "model", skeleton)):
        error = (runner(x).logits - model(x).logits).abs().max()
        assert error < 1e-3
    actions = [line.action for line in report(fast)]
    print("largest error", error, {action: actions.count(action) for action in set(actions)})
    assert actions.count("fused") >= (53 if model.config.model_type == "resnet" else 12)
    assert mk.stats()["weight_repacks"] == before


def test_through_the_backend(model):
    first, x = torch.randn(2, 1, 3, 224, 224)
    fast = torch.compile(model, backend="mkldnn_py")
    fast(first)
    error, found = (fast(x).logits - model(x).logits).abs().max(), explain(model, x)
    inside = [node for partition in found.partitions for node in partition if node.startswith("convolution")]
    print("largest error", error, len(found.partitions), "partitions")
    assert error < 1e-3
    assert len(inside) == sum(isinstance(module, torch.nn.Conv2d) for module in model.modules())
