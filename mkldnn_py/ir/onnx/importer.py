"""Read an ONNX model as a blueprint. Functions, branches and loops are inlined, and each op takes its latest form."""

import collections
import graphlib
import itertools
import math
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mkldnn_py.errors import ArgumentError, UnsupportedError, unsupported
from mkldnn_py.ir import checks
from mkldnn_py.ir.model import ELEMENT_TYPES, Blueprint, Node, Port, activation_node, element_type, needed, pruned
from mkldnn_py.ir.onnx import loops, ort_decoders, ort_fused, ort_quantized, random, recurrent
from mkldnn_py.ir.onnx.expansion import Expand, Expansion, Surroundings
from mkldnn_py.ir.onnx.file import OnnxFile
from mkldnn_py.ir.onnx.old_forms import OLD_FORMS
from mkldnn_py.ir.ops import OPS, OURS
from mkldnn_py.ir.roles import KINDS
from mkldnn_py.values import activations, limits
from mkldnn_py.values.dtypes import Array

OPSETS = range(6, 30)
_MOST_NAMED, _MOST_KINDS = 3, 40  # nodes of one op, and ops, in a refusal
_COUNT_OUTPUTS = ("Split", "MaxPool", "Attention")
_TYPES_OR_ZERO = ("output_dtype", "precision")
_ACTIVATIONS = {spelling.name for _, spelling in activations.spellings("onnx")}
_EXPANSIONS = {
    op: each
    for family in (ort_decoders, ort_fused, ort_quantized, random, recurrent)
    for op, each in family.EXPANSIONS.items()
}
_DEQUANTIZING = ("DequantizeLinear", "com.microsoft.DequantizeLinear", "com.microsoft.GatherBlockQuantized")
_LOOPS = {"Loop": loops.loop, "Scan": loops.scan}


class _Scope(NamedTuple):
    """Where nodes stand: in the model's graph, in a branch or in a function."""

    names: collections.ChainMap[str, str]  # of values, and ours for them
    opset: int
    attributes: Mapping[str, Any]  # those of the call of a function
    depth: int = 0
    steps: tuple[str, ...] = ()  # the values that count those of the loops around


class Importer:
    """Reads the whole `blueprint` of a file, with a reason for each node that cannot run. `read` gives a tensor."""

    def __init__(self, file: OnnxFile, read: Callable[[Any], Array]) -> None:
        self.onnx, self.read, model = file.onnx, read, file.model
        self.tensors: dict[str, Any] = {}  # as the file has them, of any type, by our names
        self.initializers: set[str] = set()
        self.nibbles: set[str] = set()
        self.functions = {(each.domain, each.name, each.overload): each for each in model.functions}
        self.nodes: list[Node] = []
        self.constants: dict[str, Any] = {}
        self.refusals: dict[int, str] = {}  # by the id of a node
        self.port_refusals: list[str] = []
        self.taken: set[str] = set()
        self._numbers, self._visits = itertools.count(), itertools.count()

        graph, initialized = model.graph, {tensor.name: tensor for tensor in model.graph.initializer}
        optional = _inputs_with_defaults(model)
        required = [value for value in graph.input if value.name not in initialized]
        inputs = tuple(self.port(value, "input") for value in (*required, *optional))
        outputs = tuple(self.port(value, "output") for value in self.typed_outputs(model))
        if max(len(inputs), len(outputs)) > limits.PORTS:
            raise ArgumentError(f"it has more inputs or outputs than the limit of {limits.PORTS:,}")
        self.taken.update(port.name for port in inputs)
        scope = _Scope(collections.ChainMap({port.name: port.name for port in inputs}), _opset_of(model), {})
        defaults = {value.name: self.tensor(initialized[value.name]) for value in optional}
        results = tuple(self.add_graph(graph, scope, defaults))
        self.blueprint = Blueprint(inputs, outputs, results, _in_order(self.nodes), self.constants, {}, (), defaults)

    def typed_outputs(self, model: Any) -> Any:
        """Return the outputs, with the types that onnx finds for those that have only a name."""
        if all(value.HasField("type") for value in model.graph.output):
            return model.graph.output
        try:
            inferred = self.onnx.shape_inference.infer_shapes(model).graph
        except self.onnx.shape_inference.InferenceError as error:
            raise ArgumentError(f"an output has no type, and none can be found: {error}") from None
        typed = {value.name: value for value in (*inferred.output, *inferred.value_info) if value.HasField("type")}
        return [typed.get(value.name, value) for value in model.graph.output]

    def fresh(self, name: str) -> str:
        """Return `name`, or one like it that no value has."""
        while name in self.taken or not name or name == "__metadata__":
            name = f"{name[:100]}~{next(self._numbers)}"
        self.taken.add(name)
        return name

    def type_name(self, code: int) -> str:
        """Return NumPy's name for an ONNX type that networks have."""
        try:
            name = str(self.onnx.helper.tensor_dtype_to_np_dtype(code).name)
        except KeyError:
            name = ""
        if name not in ELEMENT_TYPES:
            known = dict(map(reversed, self.onnx.TensorProto.DataType.items()))
            raise UnsupportedError(f"networks have no type {known.get(code, code)}")
        return name

    def add_constant(self, name: str, value: Array) -> str:
        self.constants[name := self.fresh(name)] = value
        return name

    def refuse(self, node: Node, reason: str) -> None:
        self.nodes.append(node)
        self.refusals[id(node)] = reason

    def add_graph(self, graph: Any, scope: _Scope, defaults: Container[str] = ()) -> list[str]:
        """Add the initializers and the nodes of a graph, and return the names of its results."""
        for tensor in (*graph.initializer, *graph.sparse_initializer):
            given = tensor.name if hasattr(tensor, "name") else tensor.values.name
            if given in defaults:
                continue
            scope.names[given] = name = self.fresh(given)
            self.tensors[name] = tensor
            self.initializers.add(name)
            try:
                self.constants[name] = self.initializer(name, tensor)
            except UnsupportedError as error:
                self.refuse(Node("Constant", given, (), (name,), {}), str(error))
        self.add_nodes(graph.node, scope)
        return [_look_up(scope, value.name) for value in graph.output]

    def initializer(self, name: str, tensor: Any) -> Array:
        """One of 4 bits becomes bytes, which only the ops that dequantize may read."""
        kinds = {self.onnx.TensorProto.INT4: np.int8, self.onnx.TensorProto.UINT4: np.uint8}
        if (kind := kinds.get(getattr(tensor, "data_type", None))) is None:
            return self.tensor(tensor)
        self.nibbles.add(name)
        return self.read(tensor).astype(kind)

    def tensor(self, tensor: Any) -> Array:
        if not hasattr(tensor, "data_type"):
            raise UnsupportedError("sparse tensors are not supported")
        self.type_name(tensor.data_type)
        return self.read(tensor)

    def add_nodes(self, nodes: Any, scope: _Scope) -> None:
        if scope.depth > limits.NESTING:
            raise ArgumentError(f"its functions and branches nest deeper than the limit of {limits.NESTING}")
        given = [name for node in nodes for name in node.output if name]
        if repeated := [
            name for name, count in collections.Counter([*given, *scope.names.maps[0]]).items() if count > 1
        ]:
            raise ArgumentError(f"the value {repeated[0]!r} is made twice")
        scope.names.update({name: self.fresh(name) for name in given})
        for proto in nodes:
            if next(self._visits) >= limits.NODES:
                raise ArgumentError(f"it has more nodes than the limit of {limits.NODES:,}")
            self.add_node(proto, scope)

    def add_node(self, proto: Any, scope: _Scope) -> None:
        inputs, outputs = ([name and _look_up(scope, name) for name in side] for side in (proto.input, proto.output))
        if proto.op_type == "Split":  # which cuts by the number of its outputs, wanted or not
            outputs = [name or self.fresh("unused") for name in outputs]
        present = [each for each in proto.attribute if not each.ref_attr_name or each.ref_attr_name in scope.attributes]
        given = {each.name: scope.attributes[each.ref_attr_name] if each.ref_attr_name else each for each in present}
        op = proto.op_type if proto.domain in ("", "ai.onnx") else f"{proto.domain}.{proto.op_type}"
        label = proto.name or next(filter(None, proto.output), "")
        node = Node(op, label, _without_absent_tail(inputs), _without_absent_tail(outputs), {})
        if op == "Constant" and "value" in given and node.outputs:
            self.tensors[node.outputs[0]] = given["value"].t
        try:
            if function := self.functions.get((proto.domain, proto.op_type, proto.overload)):
                self.add_call(node, function, given, scope)
            elif op == "If":
                self.add_branches(node, given, scope)
            elif any(outputs):
                self.add_op(node, given, scope)
        except UnsupportedError as error:
            self.refuse(node, str(error))

    def add_call(self, node: Node, function: Any, given: dict[str, Any], scope: _Scope) -> None:
        names = collections.ChainMap(
            dict(itertools.zip_longest(function.input, node.inputs[: len(function.input)], fillvalue=""))
        )
        defaults = {attribute.name: attribute for attribute in function.attribute_proto}
        inner = _Scope(names, _opset_of(function) or scope.opset, defaults | given, scope.depth + 1, scope.steps)
        self.add_nodes(function.node, inner)
        for old, new in zip(function.output, node.outputs, strict=False):
            self.nodes.append(Node("Identity", node.name, (_look_up(inner, old),), (new,), {}))

    def add_branches(self, node: Node, given: dict[str, Any], scope: _Scope) -> None:
        if set(given) != {"then_branch", "else_branch"} or len(node.inputs) != 1:
            raise ArgumentError(f"{node} needs a condition and two branches")
        inputs = list(node.inputs)
        for name in ("then_branch", "else_branch"):
            results = self.add_graph(
                given[name].g, scope._replace(names=scope.names.new_child(), depth=scope.depth + 1)
            )
            if len(results) < len(node.outputs):
                raise ArgumentError(f"a branch of {node} lacks outputs")
            inputs += results[: len(node.outputs)]
        self.nodes.append(node._replace(inputs=tuple(inputs)))

    def loop_expansion(self, node: Node, graph: Any, scope: _Scope) -> Expand:
        def body(step: str, inputs: Sequence[str]) -> list[str]:
            if len(inputs) != len(graph.input):
                raise ArgumentError(f"the body of {node} needs {len(inputs)} inputs")
            names = scope.names.new_child({value.name: name for value, name in zip(graph.input, inputs, strict=True)})
            inner = scope._replace(names=names.new_child(), depth=scope.depth + 1, steps=(*scope.steps, step))
            return self.add_graph(graph, inner)

        declared = [self.port(value, None) for value in graph.output]
        return lambda expansion: _LOOPS[node.op](expansion, body, declared)

    def add_expansion(self, node: Node, expand: Expand, scope: _Scope) -> None:
        expansion = Expansion(node, Surroundings(self.fresh, self.add_constant, scope.steps, next(self._numbers)))
        try:
            made = expand(expansion)
        except KeyError as error:
            raise ArgumentError(f"{node} lacks the attribute, or does not know the value, {error}") from None
        except (IndexError, AttributeError) as error:
            raise ArgumentError(f"{node} has an attribute of the wrong form: {error}") from None
        parts = list(map(_in_our_form, expansion.nodes))
        pairs = itertools.zip_longest([made] if isinstance(made, str) else made, node.outputs)
        for position, (result, name) in enumerate(pairs):
            if name and not result:
                raise UnsupportedError(f"it is not supported with its output {position}")
            parts += [Node("Identity", node.name, (result,), (name,), {})] if name else []
        self.nodes += parts

    def add_op(self, node: Node, given: dict[str, Any], scope: _Scope) -> None:
        op, opset = node.op, scope.opset
        since, old_form = OLD_FORMS.get(op, (0, None))
        expand = old_form if opset < since else _EXPANSIONS.get(op)
        is_ours = op in OPS or op in _ACTIVATIONS or op in ("Constant", "ConstantOfShape", *_LOOPS)
        if op in OURS or not (expand or is_ours):
            raise UnsupportedError("it is not supported")
        if op not in _DEQUANTIZING and not self.nibbles.isdisjoint(node.inputs):
            raise UnsupportedError("networks have no type of 4 bits, but for weights that are dequantized")
        if "." not in op:
            self.check_schema(node, given, opset)
        if op in _LOOPS and "body" in given:
            expand = self.loop_expansion(node, given.pop("body").g, scope)
        attributes = {name: self.attribute(attribute) for name, attribute in given.items()}
        attributes = {
            name: value for name, value in attributes.items() if name not in (*_TYPES_OR_ZERO, "auto_pad") or value
        }
        for name in attributes.keys() & {"to", "dtype", *_TYPES_OR_ZERO}:
            attributes[name] = self.type_name(attributes[name])
        if op == _DEQUANTIZING[-1] and node.input(0) in self.nibbles:
            attributes["bits"] = 0
        node = node._replace(attributes=attributes)
        if expand is not None:
            self.add_expansion(node, expand, scope)
        elif op == "Constant":
            self.constants[node.outputs[0]] = _constant_of(node)
        elif op == "ConstantOfShape":
            value = self.add_constant(
                f"{node.name}.value", attributes.get("value", np.zeros((), np.float32)).reshape(())
            )
            self.nodes.append(_in_our_form(Node("Expand", node.name, (value, *node.inputs), node.outputs, {})))
        else:
            self.nodes.append(_in_our_form(node))

    def check_schema(self, node: Node, given: dict[str, Any], opset: int) -> None:
        schemas, op = self.onnx.defs, node.op
        is_later = opset > OPSETS[-1] and not (
            opset <= schemas.onnx_opset_version()
            and schemas.has(op, opset)
            and schemas.get_schema(op, opset).since_version <= OPSETS[-1]
        )
        if op != "Constant" and (is_later or opset < OPSETS[0]):
            raise UnsupportedError(
                f"its opset is {opset}, and {OPSETS[0]} to {OPSETS[-1]} are known; export it with one of those"
            )
        if not is_later and schemas.has(op, opset):  # ONNX Runtime's tools write some ops before their time
            declared = schemas.get_schema(op, opset).attributes
            for name, attribute in given.items():
                if name not in declared or int(declared[name].type) != attribute.type:
                    raise ArgumentError(f"{node}: opset {opset} has no attribute {name!r} of its type")

    def attribute(self, attribute: Any) -> Any:
        value = self.onnx.helper.get_attribute_value(attribute)
        if isinstance(value, (self.onnx.TensorProto, self.onnx.SparseTensorProto)):
            return self.tensor(value)
        return tuple(map(_as_text, value)) if isinstance(value, list) else _as_text(value)

    def port(self, value: Any, side: str | None) -> Port:
        """One that has no `side` is no input or output of the model, and is never refused."""
        kind = value.type.tensor_type
        try:
            if not value.type.HasField("tensor_type"):
                raise UnsupportedError("it is not declared as a tensor")
            dtype = element_type(self.type_name(kind.elem_type))
        except UnsupportedError as error:
            self.port_refusals += [f"{side} {value.name!r} ({error})"] if side else []
            dtype = np.dtype(np.float32)
        sizes = [
            dim.dim_value
            if dim.HasField("dim_value") and dim.dim_value >= 0
            else dim.dim_param
            if _is_name(dim.dim_param)
            else f"{value.name}_{axis}"
            for axis, dim in enumerate(kind.shape.dim)
        ]
        return Port(value.name, dtype, tuple(sizes) if kind.HasField("shape") else None)


def _as_text(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _constant_of(node: Node) -> Array:
    if len(node.attributes) != 1:
        raise ArgumentError(f"{node} needs one value")
    [(name, value)] = node.attributes.items()
    if "string" in name:
        raise UnsupportedError("networks have no type STRING")
    return np.asarray(value, np.float32 if "float" in name else np.int64 if "int" in name else None)


def _in_our_form(node: Node) -> Node:
    """Return a node of the latest opset as the table of ops has it, or raise what is wrong with it."""
    if node.op in _ACTIVATIONS:
        step = activations.recognise("onnx", node.op, **node.attributes)
        if step is None or len(node.inputs) != 1:
            raise UnsupportedError(
                f"it is not known with {len(node.inputs)} inputs and the attributes {node.attributes}"
            )
        return activation_node(node, node.inputs[0], step)
    if node.op in _COUNT_OUTPUTS:
        node = node._replace(attributes={**node.attributes, "outputs": len(node.outputs)})
    if mistake := checks.call_mistake(node):
        raise UnsupportedError(mistake)
    return node


def _inputs_with_defaults(model: Any) -> list[Any]:
    """Return the inputs that a call may leave out. Where a layer's weight is one, the exporter has listed them all."""
    graph = model.graph
    sizes = {tensor.name: math.prod(tensor.dims) for tensor in graph.initializer}
    listed = [value for value in graph.input if value.name in sizes]
    weights = {node.input[1] for node in graph.node if node.op_type in KINDS and len(node.input) > 1}
    are_weights = any(value.name in weights or sizes[value.name] > limits.DEFAULT_ELEMENTS for value in listed)
    return [] if model.ir_version < 4 or are_weights else listed


def _is_name(text: str) -> bool:
    """Tell whether the text for a free size names one, and does not only say that it is unknown."""
    return any(letter.isalpha() for letter in text) and text.lower() not in ("none", "unk", "unknown", "dynamic", "dyn")


def _look_up(scope: _Scope, name: str) -> str:
    if name not in scope.names:
        raise ArgumentError(f"nothing makes the value {name!r}")
    return scope.names[name]


def _without_absent_tail(names: list[str]) -> tuple[str, ...]:
    while names and not names[-1]:
        names.pop()
    return tuple(names)


def _opset_of(holder: Any) -> int:
    return max((int(each.version) for each in holder.opset_import if each.domain in ("", "ai.onnx")), default=0)


def _in_order(nodes: list[Node]) -> list[Node]:
    """Return the nodes so that each follows those that it reads. Some tools do not write them so."""
    makers = {name: index for index, node in enumerate(nodes) for name in node.outputs if name}
    sources = {index: [makers[name] for name in node.inputs if name in makers] for index, node in enumerate(nodes)}
    if all(source < index for index, found in sources.items() for source in found):
        return nodes
    try:
        return [nodes[index] for index in graphlib.TopologicalSorter(sources).static_order()]
    except graphlib.CycleError:
        raise ArgumentError("its nodes form a cycle") from None


def import_model(file: OnnxFile) -> Blueprint:
    """Return the blueprint of a model. Refuse it with all that it needs and we lack."""
    importer = Importer(file, lambda tensor: file.reader(tensor)())
    if not importer.blueprint.outputs:
        raise ArgumentError("it needs an output")
    nodes = needed(importer.blueprint.nodes, importer.blueprint.results)
    blueprint = importer.blueprint._replace(nodes=nodes)
    for mistake in checks.dataflow_mistakes(blueprint):
        raise ArgumentError(mistake)

    refusals = [(node, importer.refusals[id(node)]) for node in nodes if id(node) in importer.refusals]
    refusals += [
        (node, "its training mode is not supported")
        for node in nodes
        if node.op == "Dropout" and np.any(importer.constants.get(node.input(2), False))
    ]
    if refusals or importer.port_refusals:
        raise _refusal(refusals, importer.port_refusals)
    return pruned(blueprint)


def _refusal(refusals: list[tuple[Node, str]], ports: list[str]) -> UnsupportedError:
    by_kind = collections.defaultdict(list)
    for node, reason in refusals:
        by_kind[node.op, reason].append(repr(node.name))
    lines = list(ports[:_MOST_NAMED])
    for (op, reason), names in itertools.islice(by_kind.items(), _MOST_KINDS):
        others = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        lines.append(f"{op} at {', '.join(names[:_MOST_NAMED])}{others} ({reason})")
    lines += [f"and {len(by_kind) - _MOST_KINDS} more ops"] if len(by_kind) > _MOST_KINDS else []
    return unsupported("it cannot be compiled, as it has", lines)
