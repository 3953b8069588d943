import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from support import normal

import mkldnn_py as mk

LAYERS = {"conv": mk.Conv, "conv_transpose": mk.ConvTranspose, "linear": mk.Linear}


def write(path, nodes, shape, initializers, **options):
    values = [
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, dims) for name, dims in (("x", shape), ("y", None))
    ]
    graph = helper.make_graph(nodes, "test", values[:1], values[1:], initializers)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("other", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path, format="protobuf", **options)
    return path


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize(
    ("op", "weight", "shape", "attributes"),
    [
        ("Conv", (8, 4, 3), (1, 4, 11), {"dilations": [2], "pads": [1, 3]}),
        ("Conv", (8, 1, 3, 3), (2, 8, 9, 9), {"group": 8, "strides": [2, 1], "pads": [0, 1, 2, 1]}),
        ("Conv", (8, 4, 3, 2), (1, 4, 8, 9), {"auto_pad": "SAME_UPPER", "strides": [2, 2]}),
        ("Conv", (8, 4, 2, 2), (1, 4, 8, 9), {"auto_pad": "SAME_LOWER"}),
        ("Conv", (8, 4, 2, 2, 2), (1, 4, 4, 4, 4), {"auto_pad": "VALID"}),
        ("ConvTranspose", (4, 3, 3, 3), (1, 4, 5, 5), {"strides": [2, 2], "output_padding": [1, 0], "group": 2}),
        ("ConvTranspose", (4, 3, 3, 3), (1, 4, 5, 5), {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
        ("ConvTranspose", (4, 3, 3, 3), (1, 4, 5, 5), {"strides": [2, 2], "auto_pad": "SAME_LOWER"}),
        ("ConvTranspose", (4, 3, 3, 3), (1, 4, 5, 5), {"strides": [2, 2], "output_shape": [10, 11]}),
        ("ConvTranspose", (4, 3, 2, 2), (1, 4, 5, 5), {"strides": [3, 3], "output_shape": [15, 15]}),
        ("Gemm", (6, 6), (3, 6), {"transB": 1}),
        ("Gemm", (6, 6), (3, 6), {}),
        ("MatMul", (6, 5), (2, 3, 6), {}),
    ],
)
def test_layers_run_as_in_onnx_runtime(tmp_path, rng, op, weight, shape, attributes, external):
    values, x = normal(rng, *weight), normal(rng, *shape)
    nodes, initializers = (
        [helper.make_node(op, ["x", "w"], ["y"], **attributes)],
        [numpy_helper.from_array(values, "w")],
    )
    path = write(tmp_path / "model", nodes, shape, initializers, save_as_external_data=external, size_threshold=0)
    mk.pack(path, tmp_path / "packed")
    packed = mk.load(tmp_path / "packed")["w"]
    assert packed.role.origin == "read"
    assert packed.role.input_size is not None
    [expected] = onnxruntime.InferenceSession(path).run(None, {"x": x})
    np.testing.assert_allclose(LAYERS[packed.role.kind](packed)(x), expected, atol=1e-4)
    mk.pack(tmp_path / "packed", tmp_path / "packed")
    assert mk.verify(tmp_path / "packed", path) == 1


def test_symbolic_sizes(tmp_path, rng):
    nodes = [helper.make_node("Relu", ["x"], ["r"]), helper.make_node("Conv", ["r", "w"], ["y"])]
    path = write(tmp_path / "model", nodes, ("n", 4, "h", 9), [numpy_helper.from_array(normal(rng, 8, 4, 3, 3), "w")])
    assert mk.plan(path)["tensors"]["w"]["input_size"] is None
    for shapes in ({"x": (2, 4, 7, 9)}, (2, 4, 7, 9)):
        assert mk.plan(path, input_shapes=shapes)["tensors"]["w"]["input_size"] == [2, 4, 7, 9]
    for shapes, message in (({"z": (1,)}, "no input 'z'"), ((2, 5, 7, 9), "input 'x' must be")):
        with pytest.raises(ValueError, match=message):
            mk.plan(path, input_shapes=shapes)


def test_constants_shared_weights_and_other_domains(tmp_path, rng):
    values = normal(rng, 4, 4, 1, 1)
    nodes = [
        helper.make_node("Constant", [], ["constant"], value=numpy_helper.from_array(values)),
        helper.make_node("Identity", ["listed"], ["renamed"]),
        helper.make_node("Conv", ["x", "constant"], ["a"]),
        helper.make_node("Conv", ["a", "renamed"], ["b"]),
        helper.make_node("Conv", ["b", "shared"], ["c"]),
        helper.make_node("Conv", ["c", "shared"], ["d"], strides=[2, 2]),
        helper.make_node("Conv", ["d", "foreign"], ["y"], domain="other"),
    ]
    listed = helper.make_tensor("listed", onnx.TensorProto.FLOAT, values.shape, values.ravel().tolist())
    initializers = [listed, *(numpy_helper.from_array(values, name) for name in ("shared", "foreign"))]
    mk.pack(write(tmp_path / "model", nodes, (1, 4, 8, 8), initializers), tmp_path / "packed")
    loaded = mk.load(tmp_path / "packed")
    assert isinstance(loaded["foreign"], np.ndarray)
    for name, origin in {"constant": "read", "listed": "read", "shared": "guessed"}.items():
        assert loaded[name].role.origin == origin
        assert (loaded[name].to_dense() == values).all()


@pytest.mark.parametrize(("location", "message"), [("../secret", "its folder"), ("short", "needs 16 bytes")])
def test_bad_external_data(tmp_path, location, message):
    (tmp_path / "model").mkdir()
    (tmp_path / "secret").write_bytes(bytes(16))
    (tmp_path / "model/short").write_bytes(bytes(8))
    tensor = onnx.TensorProto(name="w", dims=[2, 2], data_type=1, data_location=onnx.TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value=location)
    path = write(tmp_path / "model/model.onnx", [helper.make_node("MatMul", ["x", "w"], ["y"])], (1, 2), [tensor])
    with pytest.raises(mk.SourceError, match=message):
        mk.pack(path, tmp_path / "packed")


def test_a_float64_weight_passes_through(tmp_path):
    nodes, initializers = [helper.make_node("MatMul", ["x", "w"], ["y"])], [numpy_helper.from_array(np.eye(4), "w")]
    assert mk.pack(write(tmp_path / "model", nodes, (1, 4), initializers), tmp_path / "packed").packed == []
