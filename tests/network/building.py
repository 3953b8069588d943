"""Build ONNX models one node at a time, with the reference evaluator's value for each result."""

import tempfile

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import mkldnn_py as mk


def compiled(model, **options):
    """The mapping outlives the files."""
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, f"{folder}/model.onnx")
        mk.compile_network(f"{folder}/model.onnx", f"{folder}/model.net", **options)
        return mk.Network(f"{folder}/model.net")


def parsed(text, opset=21, **constants):
    imports = f'["" : {opset}, "com.microsoft" : 1]'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: {imports}> f {text}")
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items())
    return model


def assert_as_onnx_runtime(model, *feeds, tolerance=2e-5):
    """Return the network."""
    import onnxruntime

    network, session = compiled(model), onnxruntime.InferenceSession(model.SerializeToString())
    for feed in feeds:
        for actual, expected in zip(network.run(None, feed), session.run(None, feed), strict=True):
            assert_near(actual, expected, tolerance)
    return network


def declared(name, value, shape=None):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), shape)


class Model:
    """`m.Add(x, 1.0)` adds a node. An argument that is not a name becomes a constant, of float32 if it is a float."""

    def __init__(self, opset=21):
        self.opset, self.nodes, self.values, self.constants, self.inputs = opset, [], {}, [], []

    def input(self, value, shape=None, name=None):
        name = name or f"x{len(self.inputs)}"
        self.values[name] = value = np.asarray(value)
        self.inputs.append(declared(name, value, value.shape if shape is None else shape))
        return name

    def constant(self, value):
        value, name = np.asarray(value), f"c{len(self.values)}"
        self.values[name] = value.astype(np.float32) if value.dtype == np.float64 else value
        self.constants.append(numpy_helper.from_array(self.values[name], name))
        return name

    def node(self, op, *inputs, outputs=1, **attributes):
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        made = [f"v{len(self.values) + index}" for index in range(outputs)]
        node = helper.make_node(op, names, made, name=f"{op.lower()}{len(self.nodes)}", **attributes)
        feed = {name: self.values[name] for name in names if name}
        graph = helper.make_graph(
            [node],
            "one",
            [declared(*pair) for pair in feed.items()],
            [helper.make_empty_tensor_value_info(name) for name in made],
        )
        with np.errstate(all="ignore"):
            self.values.update(
                zip(
                    made,
                    map(np.asarray, ReferenceEvaluator(graph, opsets={"": self.opset}).run(None, feed)),
                    strict=True,
                )
            )
        self.nodes.append(node)
        return made if outputs > 1 else made[0]

    def known(self, op, value, *inputs, **attributes):
        """Add a node whose result the caller has worked out."""
        names, made = [x if isinstance(x, str) else self.constant(x) for x in inputs], f"v{len(self.values)}"
        self.nodes.append(helper.make_node(op, names, [made], **attributes))
        self.values[made] = value
        return made

    def __getattr__(self, op):
        if not op[0].isupper():
            raise AttributeError(op)
        return lambda *inputs, **attributes: self.node(op, *inputs, **attributes)

    def shape(self, name):
        return self.values[name].shape

    @property
    def feed(self):
        return {port.name: self.values[port.name] for port in self.inputs}

    def proto(self, *outputs):
        graph = helper.make_graph(
            self.nodes, "model", self.inputs, [declared(name, self.values[name]) for name in outputs], self.constants
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)

    def check(self, *outputs, tolerance=1e-5, **options):
        """Compile it, compare the results with the reference's, and return the network and its steps."""
        network, feed = compiled(self.proto(*outputs), **options), {name: x.copy() for name, x in self.feed.items()}
        for _ in range(2):  # the second call finds an arena that is not fresh
            for name, y in zip(outputs, network.run(None, feed), strict=True):
                assert_near(y, self.values[name], tolerance)
        for name, x in feed.items():
            np.testing.assert_array_equal(x, self.values[name])
        return network, network.explain(**feed)


def assert_near(actual, expected, tolerance=1e-5):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind != "f":
        return np.testing.assert_array_equal(actual, expected)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=1e-3)
    return np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * largest)
