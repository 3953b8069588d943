"""`load` of what `pack` writes."""

import copy
import pickle

import pytest
import torch
import transformers
from nets import NETS, Depthwise, ready
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional

import mkldnn_py as mk
from mkldnn_py.torch import MkldnnTensor, load, report, save, to_mkldnn
from mkldnn_py.torch.dropin.packed_value import PackedValue


@pytest.fixture
def packed(tmp_path):
    def pack(state, **options):
        mk.pack(state.state_dict() if isinstance(state, nn.Module) else state, tmp_path / "packed", **options)
        return tmp_path / "packed"

    return pack


@pytest.fixture
def never_unpacks(monkeypatch):
    monkeypatch.setattr(PackedValue, "copy", lambda self: pytest.fail(f"a weight of {self.shape} was unpacked"))


def on_meta(make):
    with torch.device("meta"):
        return make()


def mapped_ranges(path):
    with open("/proc/self/maps") as maps:
        return [range(*(int(end, 16) for end in line.split()[0].split("-"))) for line in maps if str(path) in line]


@pytest.mark.filterwarnings("ignore::mkldnn_py.RepackWarning", "ignore:Using padding='same'")
@pytest.mark.parametrize("name", NETS)
def test_any_net_gives_the_dense_outputs(packed, name):
    make, shape = NETS[name]
    model, x = ready(make()), torch.randn(shape)
    ranks = {value.ndim for value in model.state_dict().values()}
    path = packed(model, linear="*" if 2 in ranks else None, conv1d="*" if 3 in ranks else None)
    fast = load(path, skeleton := on_meta(make))
    torch.testing.assert_close(fast(x), model(x), atol=1e-4, rtol=1e-4)
    assert any(line.action == "converted" for line in report(fast))
    assert all(value.is_meta for value in skeleton.parameters())


def test_weights_run_from_the_mapping_with_the_modules_geometry(packed, never_unpacks):
    def make():
        return nn.Sequential(nn.Conv2d(32, 32, 3, 2, 1), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 32, 3, groups=32))

    model, x, before = ready(make()), torch.randn(1, 32, 20, 20), mk.stats()["weight_repacks"]
    fast = load(path := packed(model), on_meta(make))
    torch.testing.assert_close(fast(x), model(x), atol=1e-4, rtol=1e-4)
    assert mk.stats()["weight_repacks"] == before
    assert (fast[0].weight.tensor.role.stride, fast[0].weight.tensor.role.origin) == ((2, 2), "given")
    for address in (mk.tensor.stored_bytes(fast[0].weight.tensor).ctypes.data, fast[1].running_mean.data_ptr()):
        assert any(address in mapped for mapped in mapped_ranges(path))


# Whether 16-bit weights run as stored on f32 input depends on the CPU and on oneDNN's version.
may_repack = pytest.mark.filterwarnings("ignore::mkldnn_py.RepackWarning")


def test_repacks_get_one_warning(packed):
    path = packed(ready(Depthwise()), dtype="s8", linear="*")
    with pytest.warns(mk.RepackWarning, match=r"\d+ of its weights cannot run as stored") as caught:
        load(path, on_meta(Depthwise))(torch.randn(1, 3, 16, 16))
    assert [each.filename for each in caught] == [__file__]


@may_repack
@pytest.mark.parametrize("dtype", ["s8", "bf16", "f16"])
def test_other_types_give_real_values(packed, tmp_path, dtype):
    model, x = ready(Depthwise()), torch.randn(1, 3, 16, 16)
    path = packed(model, dtype=dtype, linear="*")
    fast = load(path, on_meta(Depthwise))
    mk.unpack(path, tmp_path / "plain")
    model.load_state_dict(load_file(tmp_path / "plain"))
    torch.testing.assert_close(fast(x), model(x), atol=1e-4, rtol=1e-4)


def test_wrong_guesses_are_repacked(packed):
    def make():
        return nn.Sequential(nn.Conv2d(32, 32, 3, groups=2), nn.ConvTranspose2d(32, 32, 2, 2), nn.Linear(8, 8))

    model, x = ready(make()), torch.randn(1, 32, 6, 6)
    plan = mk.plan(model.state_dict(), linear="*")
    plan["tensors"]["2.weight"]["swapped"] = True
    with pytest.warns(mk.RepackWarning, match="[23] of its weights"):
        fast = load(packed(model, plan=plan), on_meta(make))
    torch.testing.assert_close(fast(x), model(x), atol=1e-4, rtol=1e-4)


@may_repack
def test_the_models_types_hold(packed):
    model = nn.Sequential(nn.Conv2d(16, 16, 1), nn.LayerNorm(2)).half()
    fast = load(packed(model), copy.deepcopy(model).float())
    x = torch.randn(1, 16, 2, 2)
    torch.testing.assert_close(fast(x), model.float()(x), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("saved", [False, True])
def test_prefixes_are_found(packed, tmp_path, saved):
    def file_of(model):
        if not saved:
            return packed(model)
        save(tmp_path / "saved", to_mkldnn(model))
        return tmp_path / "saved"

    def make():
        return nn.Sequential(nn.Conv2d(16, 16, 1), nn.BatchNorm2d(16))

    first, second, x = ready(make()), ready(make()), torch.randn(1, 16, 2, 2)
    torch.testing.assert_close(load(file_of(nn.ModuleDict({"module": first})), on_meta(make))(x), first(x))
    torch.testing.assert_close(load(file_of(first), nn.ModuleDict({"model": make()})).model(x), first(x))
    with pytest.raises(ValueError, match="parts a and b of the model"):
        load(file_of(first), nn.ModuleDict({"a": make(), "b": make()}))
    both = file_of(nn.ModuleDict({"net": first, "ema": second}))
    with pytest.raises(ValueError, match="equally well; choose with prefix="):
        load(both, make())
    fast = load(both, make(), prefix="ema")
    torch.testing.assert_close(fast(x), second(x))
    assert ("net.0.weight", "unused") in [line[:2] for line in report(fast)]
    with pytest.raises(ValueError, match="starts with the prefix 'other.'"):
        load(both, make(), prefix="other")


@pytest.mark.parametrize("dtype", ["f32", "s8"])
@pytest.mark.filterwarnings("ignore::mkldnn_py.RepackWarning")
def test_a_tied_embedding_reads_rows_of_the_packed_weight(packed, dtype, monkeypatch):
    def make():
        model = nn.Sequential(nn.Embedding(70, 40), nn.Linear(40, 70, bias=False))
        model[1].weight = model[0].weight
        return model

    model, tokens = make(), torch.randint(70, (2, 9))
    fast = load(packed({"0.weight": model[0].weight.detach()}, linear="*", dtype=dtype), on_meta(make))
    assert fast[0].weight is fast[1].weight
    table = fast[0].weight.to_dense()
    torch.testing.assert_close(table, model[0].weight, atol=0.02 * (dtype == "s8"), rtol=0)
    with pytest.raises(IndexError):
        fast[0](torch.tensor([70]))
    assert torch.equal(fast[0].weight[torch.tensor([-1])], table[-1:])
    monkeypatch.setattr(PackedValue, "lend", lambda self: pytest.fail("it was unpacked"))
    assert torch.equal(fast[0].weight[tokens], table[tokens])
    torch.testing.assert_close(fast(tokens), functional.linear(table[tokens], table), atol=1e-4, rtol=1e-4)
    with pytest.raises(mk.ArtifactError, match="1.weight is tied to 0.weight in the model"):
        load(packed({"0.weight": table, "1.weight": table + 1}), make())


def test_missing_and_extra_keys_name_their_remedies(packed):
    def make():
        return nn.Sequential(nn.Conv2d(16, 16, 1), nn.BatchNorm2d(16))

    state = ready(make()).state_dict()
    del state["1.num_batches_tracked"]
    assert load(packed(state), on_meta(make))[1].num_batches_tracked == 0
    del state["1.running_var"]
    path = packed({**state, "head": torch.ones(2)})
    with pytest.raises(
        mk.ArtifactError, match="model lacks head .*strict=False.*file lacks 1.running_var .*strict=False"
    ):
        load(path, make())
    assert load(path, make(), strict=False)[1].running_var.tolist() == [1] * 16
    with pytest.raises(mk.ArtifactError, match="file lacks 1.running_var"):
        load(path, on_meta(make), strict=False)


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.mask = nn.Linear(4, 4), nn.Parameter(torch.ones(4))
        self.register_buffer("scale", torch.arange(4.0), persistent=False)

    def forward(self, x):
        return self.layer(x * self.mask if self.training else x) * self.scale


def test_what_checkpoints_leave_out(packed, tmp_path):
    model, x = Masked().eval(), torch.randn(2, 4)
    path = packed({key: value for key, value in model.state_dict().items() if key != "mask"})
    with pytest.raises(mk.ArtifactError, match="scale is on the meta device.*build the model on the CPU"):
        load(path, on_meta(Masked))
    save(tmp_path / "saved", fast := load(path, Masked()))
    for twin in (
        fast,
        copy.deepcopy(fast),
        pickle.loads(pickle.dumps(fast)),
        load(tmp_path / "saved", on_meta(Masked)),
    ):
        torch.testing.assert_close(twin(x), model(x))
        with pytest.raises(mk.ArtifactError, match="reads mask, which its file lacks"):
            twin.train()(x)


@pytest.mark.filterwarnings("ignore:.*weight_norm")
def test_the_models_own_loading_code_runs(packed):
    class Doubling(nn.Conv1d):
        def _load_from_state_dict(self, state, prefix, *arguments):
            state[prefix + "weight"] = 2 * state[prefix + "weight"]
            super()._load_from_state_dict(state, prefix, *arguments)

    def make():
        return nn.Sequential(nn.utils.parametrizations.weight_norm(nn.Conv1d(4, 4, 3)), Doubling(4, 4, 1))

    state = nn.Sequential(nn.utils.weight_norm(nn.Conv1d(4, 4, 3)), nn.Conv1d(4, 4, 1)).state_dict()
    model, x = make(), torch.randn(1, 4, 9)
    model.load_state_dict(state)
    torch.testing.assert_close(load(packed(state, conv1d="*"), on_meta(make))(x), model(x))


def test_torchs_own_transformer_layers_get_dense_weights(packed):
    model, x = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval(), torch.randn(2, 5, 16)
    fast = load(packed(model, linear="*"), model)
    assert not any(isinstance(value, MkldnnTensor) for value in fast.parameters())
    torch.testing.assert_close(fast(x), model(x))


@pytest.mark.parametrize("family", ["GPT2", "Bert", "ViT", "Llama"])
def test_what_transformers_saves(tmp_path, family, never_unpacks):
    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 96}
    config = getattr(transformers, f"{family}Config")(**sizes, vocab_size=100, image_size=32)
    head = {"GPT2": "LMHeadModel", "Bert": "ForMaskedLM", "ViT": "ForImageClassification", "Llama": "ForCausalLM"}
    kind = getattr(transformers, family + head[family])
    model, x = kind(config).eval(), torch.randn(1, 3, 32, 32) if family == "ViT" else torch.randint(100, (2, 7))
    model.save_pretrained(tmp_path / "model")
    mk.pack(tmp_path / "model", tmp_path / "packed", linear="*")
    fast = load(tmp_path / "packed", on_meta(lambda: kind(config)))
    torch.testing.assert_close(fast(x).logits, model(x).logits, atol=1e-4, rtol=1e-4)
    assert sum(line.action == "converted" for line in report(fast)) >= 10


def test_a_network_is_refused(tmp_path):
    mk.torch.export(model := nn.Linear(2, 2).eval(), torch.ones(1, 2), tmp_path / "net")
    with pytest.raises(mk.ArtifactError, match="compiled network"):
        load(tmp_path / "net", model)
