import nets
import numpy as np
import pytest
import torch
from building import assert_near
from torch import nn
from torch.utils._pytree import tree_leaves

import mkldnn_py as mk
from mkldnn_py.torch import export

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


class Sly(nn.Module):
    def forward(self, x):
        return x + 1 if torch.compiler.is_compiling() else x + 2


class Pair(nn.Module):
    def forward(self, x, *, scale):
        return {"product": x * scale, "best": x.argmax(1)}


def test_free_sizes_stay_free(tmp_path):
    model = nn.Sequential(
        nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.GELU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 4)
    ).eval()
    report = export(model, torch.randn(2, 3, 9, 9), tmp_path / "net", dynamic_shapes=({0: "batch", 2: "height"},))
    assert (report.inputs[0].shape, len(report.packed)) == (("batch", 3, "height", 9), 2)
    x = torch.randn(5, 3, 20, 9)
    assert_near(mk.Network(tmp_path / "net")(x), model(x).detach().numpy())


def test_keyword_arguments_and_several_outputs(tmp_path):
    export(Pair().eval(), {"x": torch.randn(2, 3), "scale": torch.ones(3)}, tmp_path / "net")
    product, best = mk.Network(tmp_path / "net")(x=np.float32([[1, 3, 2]] * 2), scale=[2, 2, 2])
    assert (product.tolist(), best.tolist()) == ([[2, 6, 4]] * 2, [1, 1])
    with pytest.raises(TypeError, match=r"network\(\*\*inputs\)"):
        mk.Network(tmp_path / "net")({"x": np.float32([[1, 3, 2]] * 2), "scale": [2, 2, 2]})


def test_outputs_have_lasting_names(tmp_path):
    path, inputs = tmp_path / "net", {"x": torch.randn(2, 3), "scale": torch.ones(3)}
    assert [port.name for port in export(nn.ReLU().eval(), inputs["x"], path).outputs] == ["output"]
    assert [port.name for port in export(Pair().eval(), inputs, path).outputs] == ["product", "best"]
    mk.compile_network(path, path, output_names=["best", "x"])  # a name need not be free in the graph
    np.testing.assert_array_equal(mk.Network(path).run(["x"], inputs)[0], inputs["x"].argmax(1))
    for names in (["a"], ["a", "a"], "ab", ["a", 1]):
        with pytest.raises(ValueError, match="each of the 2 outputs"):
            mk.compile_network(path, path, output_names=names)


@pytest.mark.parametrize(
    ("model", "message"), [(Sly().eval(), "differs from the model's by 1"), (nn.Dropout(), "eval")]
)
def test_a_model_that_tracing_changes_is_refused(tmp_path, model, message):
    (tmp_path / "net").write_text("old")
    with pytest.raises(mk.Error, match=message):
        export(model, (torch.randn(2, 3),), tmp_path / "net")
    assert (tmp_path / "net").read_text() == "old"


@pytest.mark.parametrize("name", ["depthwise", "unet", "video", "audio"])
def test_small_networks_from_the_older_exporter_need_no_numpy(tmp_path, name):
    make, shape = nets.NETS[name]
    model, x = nets.ready(make()), torch.randn(shape)
    torch.onnx.export(model, (x,), tmp_path / "model.onnx", dynamo=False)
    mk.compile_network(tmp_path / "model.onnx", tmp_path / "net")
    network = mk.Network(tmp_path / "net")
    for y, expected in zip(network.run(None, {network.inputs[0].name: x}), tree_leaves(model(x)), strict=True):
        assert_near(y, expected.detach().numpy())
    assert not any(step.in_numpy for step in network.explain(x))


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_a_recurrent_layer_takes_any_batch_and_length(tmp_path, kind):
    model = kind(8, 16, 2, batch_first=True, bidirectional=True).eval()
    export(model, torch.randn(2, 5, 8), tmp_path / "net", dynamic_shapes=({0: "batch", 1: "steps"},))
    network = mk.Network(tmp_path / "net")
    for x in (torch.randn(1, 1, 8), torch.randn(3, 9, 8)):
        for actual, expected in zip(network(x), tree_leaves(model(x)), strict=True):
            assert_near(actual, expected.detach().numpy())
    assert [step.op for step in network.explain(x)].count("Recur") == 2


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Conv2d(3, 5, 3, 2, bias=False)

    def forward(self, x):
        found = self.head(x)[0].flatten(1).T
        sure = found[found[:, 4].sigmoid() > 0.6]
        return sure[sure[:, 4].argsort(descending=True)[:20], :4]


def test_a_detector_with_its_filtering(tmp_path):
    export(model := Detector().eval(), torch.randn(1, 3, 32, 32), tmp_path / "net")
    for x in (torch.randn(1, 3, 32, 32), torch.zeros(1, 3, 32, 32)):
        assert_near(mk.Network(tmp_path / "net")(x), model(x).detach().numpy())
