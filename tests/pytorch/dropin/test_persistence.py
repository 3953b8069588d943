import copy
import io
import pickle

import pytest
import torch
from nets import NETS, Depthwise, ready
from support import run_code
from torch import nn

import mkldnn_py as mk
from mkldnn_py.torch import load, report, save, to_mkldnn

pytestmark = pytest.mark.filterwarnings("ignore::mkldnn_py.RepackWarning", "ignore:Using padding='same'")


def through_torch_save(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("name", NETS)
@pytest.mark.parametrize("fuse", [False, True])
def test_every_way_to_store_a_model(tmp_path, name, fuse):
    make, shape = NETS[name]
    x = torch.randn(shape)
    fast = to_mkldnn(ready(make()), example_inputs=(x,) if fuse else None)
    expected, before = fast(x), mk.stats()["weight_repacks"]
    save(tmp_path / "model", fast)
    mk.pack(tmp_path / "model", tmp_path / "repacked")
    with torch.device("meta"):
        skeleton = make()
    loaded = [load(tmp_path / file, skeleton) for file in ("model", "repacked")]
    for twin in (*loaded, copy.deepcopy(fast), pickle.loads(pickle.dumps(fast)), through_torch_save(fast)):
        torch.testing.assert_close(twin(x), expected, atol=1e-6 if twin is loaded[1] else 0, rtol=0)
        assert report(twin) == report(fast)
    assert mk.stats()["weight_repacks"] == before
    assert all(value.is_meta for value in skeleton.parameters())


def test_state_dict_is_the_dense_one_and_loading_repacks():
    first, second, x = ready(Depthwise()), ready(Depthwise()), torch.randn(1, 3, 16, 16)
    fast = to_mkldnn(first)
    assert list(fast.state_dict()) == list(first.state_dict())
    torch.testing.assert_close(fast.state_dict(), first.state_dict(), atol=0, rtol=0)
    fast.load_state_dict(second.state_dict())
    torch.testing.assert_close(fast(x), second(x))
    with pytest.raises(RuntimeError, match=r"(?s)Missing.*gate.bias.*mismatch for gate.weight"):
        fast.load_state_dict({"gate.weight": torch.ones(1)})


def test_a_model_converted_twice(tmp_path):
    model, x = ready(Depthwise()), torch.randn(1, 3, 16, 16)
    save(tmp_path / "model", to_mkldnn(to_mkldnn(model, example_inputs=x)))
    torch.testing.assert_close(load(tmp_path / "model", model)(x), model(x))


def test_meta_tensors_that_are_not_stored_are_refused(tmp_path):
    model = nn.Sequential(nn.Conv1d(1, 1, 1))
    save(tmp_path / "model", to_mkldnn(model))
    model.tables = [torch.ones(1, device="meta")]
    with pytest.raises(mk.ArtifactError, match="tables holds meta"):
        load(tmp_path / "model", model)


def test_ties_and_unlisted_buffers_come_back_and_writes_stay_private(tmp_path):
    def make():
        model = nn.ModuleList([nn.Embedding(3, 3), nn.Linear(3, 3), nn.Conv1d(2, 2, 1), nn.Conv1d(2, 2, 1)])
        model[1].weight, model[3].weight = model[0].weight, model[2].weight
        model.register_buffer("table", torch.arange(3).bfloat16(), persistent=False)
        return model

    save(tmp_path / "model", to_mkldnn(make()))
    with torch.device("meta"):
        fast = load(tmp_path / "model", make())
    assert fast[0].weight is fast[1].weight
    assert fast[2].layer.weight is fast[3].layer.weight
    assert fast.table.add_(1).tolist() == [1, 2, 3]
    assert mk.load(tmp_path / "model")["table"].tolist() == [0, 1, 2]


def test_a_misfit_names_the_keys(tmp_path):
    save(tmp_path / "model", to_mkldnn(ready(Depthwise())))
    other = Depthwise()
    other.gate, other.extra = nn.Conv2d(64, 64, 3), nn.Linear(1, 1, bias=False)
    del other.head
    with pytest.raises(mk.ArtifactError, match=r"model lacks head.1.weight.*gate.weight is.*file lacks extra.weight"):
        load(tmp_path / "model", other)
    mk.save(tmp_path / "model", {})
    with pytest.raises(mk.ArtifactError, match="file lacks stem.0.weight.*more"):
        load(tmp_path / "model", other)


def test_loading_imports_nothing_heavy(tmp_path):
    save(tmp_path / "model", to_mkldnn(nn.Conv2d(2, 2, 1)))
    code = """
        import torch, mkldnn_py.torch
        mk.torch.load(sys.argv[1], torch.nn.Conv2d(2, 2, 1))(torch.ones(1, 2, 1, 1))
        print("sympy" in sys.modules)
    """
    assert run_code(code, tmp_path / "model") == "False\n"
