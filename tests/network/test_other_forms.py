"""Recurrent layers, ONNX Runtime's own ops and old opsets give what ONNX Runtime gives."""

import numpy as np
import pytest
from building import assert_as_onnx_runtime, compiled, declared
from onnx import helper, numpy_helper
from support import normal

RNG = np.random.default_rng(0)
MICROSOFT = "com.microsoft"
SECOND_OUTPUTS = {("TopK", "y1"): np.int64(0), ("EmbedLayerNormalization", "y1"): np.int32(0)}


def floats(*shape):
    return normal(RNG, *shape) * np.float32(0.3)


def one_node(op, given, stored, outputs=1, opset=17, **attributes):
    """Return a model, whose first inputs are given at a call, and that call. None leaves an input out."""
    values = {f"v{index}": x for index, x in enumerate([*given, *stored]) if x is not None}
    names = [f"v{index}" * (x is not None) for index, x in enumerate([*given, *stored])]
    feed = {name: values.pop(name) for name in names[: len(given)] if name}
    node = helper.make_node(op, names, [f"y{index}" for index in range(outputs)], **attributes)
    graph = helper.make_graph(
        [node],
        "model",
        [declared(name, x, x.shape) for name, x in feed.items()],
        [declared(name, SECOND_OUTPUTS.get((op, name), X)) for name in node.output],
        [numpy_helper.from_array(x, name) for name, x in values.items()],
    )
    imports = [helper.make_opsetid("", opset), helper.make_opsetid(MICROSOFT, 1)]
    return helper.make_model(graph, opset_imports=imports, ir_version=8), feed


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("op", "gates", "attributes"),
    [
        ("LSTM", 4, {}),
        ("LSTM", 4, {"clip": 0.5}),
        ("LSTM", 4, {"input_forget": 1}),
        ("GRU", 3, {}),
        ("GRU", 3, {"linear_before_reset": 1}),
        ("RNN", 1, {}),
    ],
)
def test_recurrent_layers_run_on_packed_weights(op, gates, attributes, direction):
    ways, size = 1 + (direction == "bidirectional"), 20
    stored = [floats(ways, gates * size, 6), floats(ways, gates * size, size), floats(ways, 2 * gates * size)]
    stored += [np.int32([5, 2, 1]), floats(ways, 3, size)]
    stored += [floats(ways, 3, size), floats(ways, 3 * size)] * (op == "LSTM")
    options = {"hidden_size": size, "direction": direction, **attributes}
    model, feed = one_node(op, [floats(5, 3, 6)], stored, 2 + (op == "LSTM"), **options)
    [step] = [step for step in assert_as_onnx_runtime(model, feed).explain(**feed) if step.op == "Recur"]
    assert op.lower() in step.kernel


def test_an_lstm_with_quantized_weights():
    weights = [RNG.integers(-60, 60, (2, depth, 64), np.int8) for depth in (6, 16)]
    scales = [np.float32([0.01, 0.005]), np.int8([0, 0])]
    stored = [*weights, floats(2, 128), None, None, None, None, *scales, *scales]
    options = {"hidden_size": 16, "direction": "bidirectional", "domain": MICROSOFT}
    assert_as_onnx_runtime(*one_node("DynamicQuantizeLSTM", [floats(5, 2, 6)], stored, 3, **options), tolerance=0.02)


X, BIAS, MASK = floats(2, 5, 16), floats(16), np.int32([[1, 1, 1, 0, 0], [1] * 5])
PROJECTION = [floats(16, 48), floats(48)]
FUSED = {
    "Gelu": ([X], [], {}),
    "BiasGelu": ([X], [BIAS], {}),
    "FastGelu": ([X], [BIAS], {}),
    "QuickGelu": ([X], [], {"alpha": 1.5}),
    "SkipLayerNormalization": ([X, -2 * X[::-1]], [BIAS + 1, BIAS, BIAS], {"epsilon": 1e-3}),
    "SkipSimplifiedLayerNormalization": ([X, 2 * X[::-1]], [BIAS + 1], {}),
    "EmbedLayerNormalization": (
        [3 * MASK, MASK],
        [floats(4, 16), floats(9, 16), floats(2, 16), BIAS + 1, BIAS, MASK],
        {"outputs": 2},
    ),
    "FusedMatMul": ([X, X], [], {"transB": 1, "alpha": 0.5}),
    "FusedMatMul of batches": ([X, X], [], {"transBatchA": 1, "transBatchB": 1, "transA": 1}),
    "FusedGemm": ([X[0]], [*PROJECTION], {"activation": "LeakyRelu", "activation_alpha": 0.2}),
    "FusedConv": ([X[None]], [floats(4, 2, 3, 3), floats(4)], {"activation": "Clip", "activation_params": [0.0, 0.2]}),
    "Attention": ([X], [*PROJECTION, MASK], {"num_heads": 4}),
    "Attention with lengths": ([X], [*PROJECTION, np.int32([3, 5])], {"num_heads": 2, "scale": 0.7}),
    "Attention that is causal": ([X], [*PROJECTION, MASK], {"num_heads": 2, "unidirectional": 1}),
    "Attention with a past": ([X], [*PROJECTION, None, floats(2, 2, 2, 3, 8)], {"num_heads": 2, "outputs": 2}),
    "MultiHeadAttention": ([X, -X, 2 * X], [floats(48), MASK, floats(2, 4, 5, 5)], {"num_heads": 4}),
    "MultiHeadAttention with a past": (
        [X, -X, 2 * X],
        [None, None, None, *floats(2, 2, 4, 3, 4)],
        {"num_heads": 4, "outputs": 3},
    ),
}


@pytest.mark.parametrize("name", FUSED)
def test_fused_ops(name):
    given, stored, options = FUSED[name]
    assert_as_onnx_runtime(*one_node(name.split()[0], given, stored, domain=MICROSOFT, **options))


IMAGE = floats(1, 2, 4, 5)
OLD = {
    "Upsample": (7, [], {"scales": [1.0, 1.0, 2.0, 1.5], "mode": "linear"}),
    "Upsample by an input": (9, [np.float32([1, 1, 1.7, 3])], {}),
    "Resize": (10, [np.float32([1, 1, 0.6, 2.5])], {}),
    "Slice": (9, [], {"starts": [1, -3], "ends": [100, -1], "axes": [2, 3]}),
    "Pad": (10, [], {"pads": [0, 0, 1, 2, 0, 0, 2, 1], "value": 3.0}),
    "Clip": (10, [], {"min": -0.1}),
    "TopK": (9, [], {"k": 2, "outputs": 2}),
    "Softmax": (8, [], {}),
    "Dropout": (7, [], {"ratio": 0.3}),
    "BatchNormalization": (7, list(np.abs(floats(4, 2, 4, 5)) + 0.1), {"spatial": 0}),
    "ImageScaler": (8, [], {"scale": 2.0, "bias": [1.0, 2.0]}),
}


@pytest.mark.parametrize("name", OLD)
def test_old_opsets(name):
    opset, stored, options = OLD[name]
    assert_as_onnx_runtime(*one_node(name.split()[0], [IMAGE], stored, opset=opset, **options))


def test_opset_6_broadcasts_from_an_axis():
    model, feed = one_node("Add", [IMAGE], [np.float32([1, 2])], opset=6, broadcast=1, axis=1)
    np.testing.assert_array_equal(compiled(model)(**feed), IMAGE + np.float32([1, 2])[:, None, None])
