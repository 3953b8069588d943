import json
import os

import numpy as np
import onnx
import pytest
from building import Model, assert_near, compiled, declared
from onnx import TensorProto, helper
from support import cli, normal, run_code, split_safetensors

import mkldnn_py as mk

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def model_of(nodes, inputs=None, opset=21, **options):
    graph = helper.make_graph(nodes, "model", inputs or [declared("x", X, ["rows", 3])], [declared("y", X)])
    imports = [helper.make_opsetid(domain, version) for domain, version in (("", opset), ("local", 1))]
    return helper.make_model(graph, opset_imports=imports, **options)


def constant(name, value):
    return helper.make_node("Constant", [], [name], value=onnx.numpy_helper.from_array(np.asarray(value)))


@pytest.fixture
def small(tmp_path, rng):
    m = Model()
    x = m.input(normal(rng, 1, 3, 8, 8), ["batch", 3, 8, 8], "image")
    y = m.Clip(m.BatchNormalization(m.Conv(x, normal(rng, 40, 3, 3, 3)), *np.abs(normal(rng, 4, 40))), 0.0)
    onnx.save(
        m.proto(y), tmp_path / "model.onnx", save_as_external_data=True, location="model.data", size_threshold=200
    )
    np.save(tmp_path / "x.npy", m.values[x])
    return m.values[x], m.values[y]


def test_every_missing_op_is_counted_in_one_short_message():
    nodes = [
        *[helper.make_node("Det", [f"d{i - 1}" if i else "x"], [f"d{i}"], f"det{i}") for i in range(500)],
        helper.make_node("Binarizer", ["d499"], ["e"], "classic", domain="ai.onnx.ml"),
        helper.make_node("Custom", ["e"], ["f"], "theirs", domain="local"),
        helper.make_node("Cast", ["f"], ["y"], "text", to=TensorProto.STRING),
    ]
    with pytest.raises(mk.UnsupportedError) as caught:
        compiled(model_of(nodes))
    for part in ("Det at 'det0'", "497 more", "ai.onnx.ml.Binarizer", "local.Custom at 'theirs'", "STRING"):
        assert part in str(caught.value)
    assert len(str(caught.value)) < 400


@pytest.mark.parametrize(
    ("nodes", "opset", "message"),
    [
        ([helper.make_node("Relu", ["x"], ["y"])], 5, "its opset is 5"),
        ([helper.make_node("Relu", ["x"], ["y"])], 999, "its opset is 999"),
        ([helper.make_node("Relu", ["z"], ["y"])], 21, "nothing makes the value 'z'"),
        ([helper.make_node("Relu", ["y"], ["y"])], 21, "cycle"),
        ([helper.make_node("Relu", ["x"], ["y"])] * 2, 21, "made twice"),
        ([helper.make_node("Add", ["x"], ["y"])], 21, "number of inputs"),
        ([helper.make_node("Softmax", ["x"], ["y"], axes=[1])], 21, "no attribute 'axes'"),
        ([helper.make_node("Linear", ["x", "x"], ["y"])], 21, "not supported"),
    ],
)
def test_models_that_are_refused(nodes, opset, message):
    with pytest.raises(mk.Error, match=message):
        compiled(model_of(nodes, opset=opset))


def test_functions_have_their_own_opset_and_attributes():
    softmax = helper.make_node("Softmax", ["a"], ["b"])
    softmax.attribute.append(helper.make_attribute_ref("axis", onnx.AttributeProto.INT))
    inner = helper.make_function("local", "Old", ["a"], ["b"], [softmax], [helper.make_opsetid("", 11)], ["axis"])
    calls = [
        helper.make_node("Old", ["h"], ["y"], domain="local"),
        helper.make_node("Old", ["x"], ["h"], domain="local", axis=0),
    ]
    first = np.exp(np.exp(X) / np.exp(X).sum())
    assert_near(compiled(model_of(calls, functions=[inner]))(X), first / first.sum(1, keepdims=True))


def test_a_function_that_calls_itself_is_refused():
    call = helper.make_node("Again", ["x"], ["y"], domain="local")
    with pytest.raises(mk.SourceError, match="limit of 32"):
        compiled(model_of([call], functions=[helper.make_function("local", "Again", ["x"], ["y"], [call], [])]))


def test_an_if_that_shapes_or_data_decide():
    def branch(*nodes):
        return helper.make_graph(nodes, "branch", [], [declared("r", X)])

    one = branch(constant("axis", [0]), helper.make_node("Squeeze", ["x", "axis"], ["r"]))
    nodes = [
        helper.make_node("Shape", ["x"], ["rows"], end=1),
        constant("one", [1]),
        helper.make_node("Equal", ["rows", "one"], ["c"]),
    ]
    choice = helper.make_node(
        "If", ["c"], ["y"], "choice", then_branch=one, else_branch=branch(helper.make_node("Neg", ["x"], ["r"]))
    )
    network = compiled(model_of([*nodes, choice]))
    assert (network(X[:1]).tolist(), network(X).tolist()) == (X[0].tolist(), (-X).tolist())
    by_value = [helper.make_node("ReduceMax", ["x"], ["m"]), helper.make_node("IsNaN", ["m"], ["c"]), choice]
    network = compiled(model_of(by_value))
    assert (network(X[:1] * np.nan).shape, network(X[:1]).tolist()) == (X[0].shape, (-X[:1]).tolist())


def test_a_tiny_file_cannot_fold_into_a_huge_one(tmp_path):
    nodes = [
        constant("shape", [10**5, 10**6]),
        helper.make_node("ConstantOfShape", ["shape"], ["z"]),
        helper.make_node("Exp", ["z"], ["y"]),
    ]
    onnx.save(model_of(nodes), tmp_path / "model.onnx")
    assert mk.compile_network(tmp_path / "model.onnx", tmp_path / "model.net").nbytes < 10_000
    with pytest.raises(MemoryError, match="400,000,000,000 bytes"):
        mk.Network(tmp_path / "model.net")(X)


def test_sizes_that_share_a_name_by_mistake_can_be_told_apart():
    model = model_of(
        [helper.make_node("Concat", ["a", "b"], ["y"], axis=0)], [declared(name, X, ["n", 3]) for name in "ab"]
    )
    assert compiled(model, input_shapes={"a": (2, 3), "b": (1, 3)})(X, X[:1]).shape == (3, 3)
    with pytest.raises(ValueError, match="axis 1 needs the size 3"):
        compiled(model, input_shapes=(2, 4))


def test_a_compiled_file_is_laid_out_again_without_onnx(small, tmp_path):
    mk.compile_network(tmp_path, path := tmp_path / "model.net")
    run_code("sys.modules['onnx'] = None; mk.compile_network(sys.argv[1], sys.argv[1], isa='sse41')", path)
    assert mk.load(path).packed_by["isa"] == "sse41"
    assert_near(mk.Network(path)(small[0]), small[1])
    assert mk.verify(path, against=tmp_path / "model.onnx") == 2


@pytest.mark.parametrize("name", ["model.onnx", "model.data"])
def test_the_output_never_replaces_the_source(small, tmp_path, name):
    before = (tmp_path / name).read_bytes()
    with pytest.raises(ValueError, match="being read"):
        mk.compile_network(tmp_path / "model.onnx", tmp_path / name)
    assert (tmp_path / name).read_bytes() == before


def test_weights_and_networks_are_not_taken_for_each_other(small, tmp_path):
    mk.compile_network(tmp_path / "model.onnx", network := tmp_path / "model.net")
    mk.pack(tmp_path / "model.onnx", weights := tmp_path / "weights")
    assert json.loads(split_safetensors(network)[0]["__metadata__"]["mkldnn_py"])["requires"] == ["network", "program"]
    for function in (mk.pack, mk.unpack, mk.plan):
        with pytest.raises(mk.SourceError, match="compiled network"):
            function(network, tmp_path / "other")
    for attempt in (lambda: mk.Network(weights), lambda: mk.compile_network(weights, tmp_path / "other")):
        with pytest.raises(mk.ArtifactError, match="weights but no network"):
            attempt()


def test_verify_notices_another_source(small, tmp_path):
    mk.compile_network(tmp_path / "model.onnx", tmp_path / "model.net")
    with open(tmp_path / "model.data", "r+b") as data:
        data.write(np.float32(7).tobytes())
    with pytest.raises(mk.ArtifactError, match="differs"):
        mk.verify(tmp_path / "model.net", against=tmp_path / "model.onnx")


def test_the_commands(small, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "1 Conv, 1 clip" in cli("compile", "model.onnx", "-o", "model.net", "--input-shape", "1,3,8,8").stdout
    shown = cli("run", "model.net", "--input", "image=x.npy", "-o", "out.npz", "--profile").stdout
    assert "panels:direct" in shown
    assert "1x40x6x6" in shown
    assert_near(*np.load("out.npz").values(), small[1])
    shown = cli("inspect", "model.net").stdout
    assert "input  image: float32 [batch, 3, 8, 8]" in shown
    assert "runs as stored" in shown
    assert "being read" in cli("run", "model.net", "--input", "x.npy", "-o", "x.npy", status=1).stderr
    assert "not a .npy" in cli("run", "model.net", "--input", "model.onnx", status=1).stderr
    assert "'image' is missing" in cli("run", "model.net", status=1).stderr
    assert sorted(os.listdir()) == ["model.data", "model.net", "model.onnx", "out.npz", "x.npy"]
