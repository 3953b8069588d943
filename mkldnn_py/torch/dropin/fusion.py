"""Run a traced module with post-ops fused, and with activations channels-last between its layers."""

import inspect
from typing import Any, NamedTuple

import torch
from torch import fx, nn

from mkldnn_py.attr import Attr
from mkldnn_py.errors import ArgumentError
from mkldnn_py.onednn import cache
from mkldnn_py.torch.dropin import patterns, tracing
from mkldnn_py.torch.dropin.modules import PackedLayer, runs_packed
from mkldnn_py.torch.dropin.snapshots import Snapshot
from mkldnn_py.torch.dropin.tracing import Signature, callee
from mkldnn_py.torch.tensors import in_format, is_channels_last

_NO_STEPS = Attr()
_MAX_SIGNATURES = 8


class FusedNodes(NamedTuple):
    """One node, or a layer's node with those that are fused behind it."""

    nodes: list[fx.Node]
    layer: PackedLayer | None = None
    post_ops: tuple[patterns.Eltwise | fx.Node, ...] = ()  # a node stands for adding its value


class TracedForward:
    """The steps of a graph, in an order that keeps its meaning."""

    def __init__(self, graph: fx.Graph) -> None:
        self._graph, nodes = graph, list(graph.nodes)
        self._inputs = [node for node in nodes if node.op == "placeholder"]
        placed: dict[fx.Node, FusedNodes] = {}
        taken = set(self._inputs)
        for node in nodes:
            if node not in taken:
                step, place = _grow(node, taken)
                placed[place] = step
                taken.update(step.nodes)
        self.steps = [placed[node] for node in nodes if node in placed]
        self._blind = {node for node in nodes if patterns.name_of(node)}
        self._in_place = {node for node in self._blind if patterns.is_in_place(node)}
        self._any_format = {node for node in nodes if all(self._accepts(user, node) for user in node.users)}
        last_uses = {
            source: k for k, step in enumerate(self.steps) for node in step.nodes for source in node.all_input_nodes
        }
        self._dead: list[list[fx.Node]] = [[] for _ in self.steps]
        for source, index in last_uses.items():
            self._dead[index].append(source)
        made = {step.nodes[-1] for step in self.steps if step.layer is not None}
        # A residual may be overwritten if a layer made it, and only layers have read it, for the last time here.
        self._spare = {
            step.nodes[0]: residual
            for step, dead in zip(self.steps, self._dead, strict=True)
            if step.post_ops
            and isinstance(residual := step.post_ops[0], fx.Node)
            and residual in made
            and residual in dead
            if all(user is step.nodes[1] or patterns.layer_of(user) for user in residual.users)
        }

    def _accepts(self, user: fx.Node, value: fx.Node) -> bool:
        """Tell whether `user` may be given `value` in another memory format than the dense model's."""
        if user in self._in_place and user.args[0] is value:
            return len(value.users) == 1
        layer = patterns.layer_of(user)
        return user in self._blind or patterns.reads_shape(user) or (layer is not None and layer.layer.weight.ndim > 2)

    def __call__(self, inputs: list[torch.Tensor]) -> Any:
        values: dict[fx.Node, Any] = dict(zip(self._inputs, inputs, strict=True))
        # For each value that is in our format: whether the dense model would have it channels-last.
        formats: dict[fx.Node, bool] = {}
        for step, dead in zip(self.steps[:-1], self._dead, strict=False):
            if step.layer is None:
                self._run_node(step.nodes[0], values, formats)
            else:
                self._run_layer(step, step.layer, values, formats)
            last = step.nodes[-1]
            if last in formats and last not in self._any_format:
                values[last] = in_format(values[last], formats.pop(last))
            for node in dead:
                values.pop(node, None)
        return _resolve(self.steps[-1].nodes[0].args[0], values)

    def _run_node(self, node: fx.Node, values: dict[fx.Node, Any], formats: dict[fx.Node, bool]) -> None:
        args, kwargs = _resolve(node.args, values), _resolve(node.kwargs, values)
        function = getattr(args[0], callee(node)) if node.op == "call_method" else callee(node)
        values[node] = result = function(*args[node.op == "call_method" :], **kwargs)
        if node not in self._blind or not isinstance(result, torch.Tensor):
            return
        sources = node.all_input_nodes[: 1 if node in self._in_place else None]
        if any(source in formats for source in sources):
            sources = [source for source in sources if getattr(values[source], "ndim", -1) == result.ndim]
            if patterns.name_of(node) != "cat":
                sources = [source for source in sources if values[source].shape == result.shape][:1] or sources[:1]
            formats[node] = bool(sources) and all(_format_of(source, values, formats) for source in sources)

    def _run_layer(
        self, step: FusedNodes, layer: PackedLayer, values: dict[fx.Node, Any], formats: dict[fx.Node, bool]
    ) -> None:
        [source] = step.nodes[0].all_input_nodes
        x, rest, result = values[source], step.nodes[1:], None
        if not runs_packed(x):
            for node in step.nodes:
                self._run_node(node, values, formats)
            return
        if rest and (attr := _attr(step, x, values)) is not None:
            try:
                spare = step.nodes[0] in self._spare and x.dtype is torch.float32
                result, rest = layer.run(x, attr, out=attr.steps[0].values() if spare else None), []
            except ArgumentError:  # the other side of the addition is the larger one, say
                result = None
        done = step.nodes[-1 - len(rest)]
        values[done] = layer.run(x) if result is None else result
        if layer.layer.weight.ndim > 2:
            formats[done] = layer.gives_channels_last(_format_of(source, values, formats))
            for node, post_op in zip(step.nodes[1:], step.post_ops if not rest else (), strict=False):
                if (
                    isinstance(post_op, fx.Node)
                    and node.args[0] is post_op
                    and values[post_op].shape == values[done].shape
                ):
                    formats[done] = _format_of(post_op, values, formats)
        for node in rest:
            self._run_node(node, values, formats)


def _format_of(node: fx.Node, values: dict[fx.Node, Any], formats: dict[fx.Node, bool]) -> bool:
    return formats[node] if node in formats else is_channels_last(values[node])


def _resolve(argument: Any, values: dict[fx.Node, Any]) -> Any:
    """Replace nodes by their values, in plain containers where fx has immutable ones."""
    if isinstance(argument, fx.Node):
        return values[argument]
    if isinstance(argument, dict):
        return {key: _resolve(item, values) for key, item in argument.items()}
    if isinstance(argument, list) or type(argument) is tuple:
        items = [_resolve(item, values) for item in argument]
        return items if isinstance(argument, list) else tuple(items)
    return fx.node.map_arg(argument, values.__getitem__)


@cache.memoized(64)
def _alone(eltwise: patterns.Eltwise) -> Attr:
    return _NO_STEPS.eltwise(*eltwise)


def _attr(step: FusedNodes, x: torch.Tensor, values: dict[fx.Node, Any]) -> Attr | None:
    attr = _NO_STEPS
    for post_op in step.post_ops:
        if not isinstance(post_op, fx.Node):
            attr = _alone(post_op) if attr is _NO_STEPS else attr.eltwise(*post_op)
        elif runs_packed(other := values[post_op]) and other.dtype is x.dtype and not other.requires_grad:
            attr = attr.sum(other)
        else:
            return None
    return attr


def _grow(first: fx.Node, taken: set[fx.Node]) -> tuple[FusedNodes, fx.Node]:
    """Return the step that starts at `first`, and the node at whose place it must run."""
    layer, nodes, place = patterns.layer_of(first), [first], first
    post_ops: list[patterns.Eltwise | fx.Node] = []
    while layer is not None and len(nodes[-1].users) == 1 and (user := next(iter(nodes[-1].users))) not in taken:
        if eltwise := patterns.eltwise_of(user):
            post_ops.append(eltwise)
        elif patterns.is_plain_add(user) and _can_wait(place, user, nodes):
            [other] = [node for node in user.all_input_nodes if node is not nodes[-1]]
            if patterns.is_in_place(user) and user.args[0] is other and not patterns.is_private(other):
                break
            post_ops.append(other)
            place = user
        else:
            break
        nodes.append(user)
    return FusedNodes(nodes, layer, tuple(post_ops)), place


def _can_wait(place: fx.Node, until: fx.Node, own: list[fx.Node]) -> bool:
    """Tell whether a layer may run later, because nothing on the way can change its input."""
    node = place.next
    while node is not until and (node in own or patterns.is_harmless(node)):
        node = node.next
    return node is until


class FusedForward:
    """The ``forward`` of a module that was traced.

    The module's own forward stays valid, and runs for other arguments. A change to the module, such as a new
    hook or child, is noticed and traced anew. Pickles name this class, and hold only the module and the signature.
    """

    def __init__(self, module: nn.Module, signature: Signature) -> None:
        self.module, self.signature = module, signature
        self._traced: dict[Signature, tuple[TracedForward | None, Snapshot]] = {}

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(type(self.module).forward.__get__(self.module))

    def program(self, signature: Signature) -> TracedForward | None:
        """Return the steps for the module as it is now, or None if it cannot be traced for these arguments."""
        traced = self._traced.get(signature)
        if traced is None or not traced[1].holds():
            try:
                program = TracedForward(tracing.trace(self.module, signature))
            except tracing.Untraceable:
                program = None
            traced = program, Snapshot(self.module.modules())
            self._traced = {**dict(list(self._traced.items())[-_MAX_SIGNATURES + 1 :]), signature: traced}
        return traced[0]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        watched = torch.compiler.is_compiling() or torch._C._get_tracing_state() or torch.is_autocast_enabled("cpu")
        hooked = nn.modules.module._global_forward_hooks or nn.modules.module._global_forward_pre_hooks
        signature = None if watched or hooked else tracing.signature_of(args, kwargs)
        # Other arguments are traced only to be sure that they respect the folded batch norms.
        if signature is not None and (program := self.program(signature)) and signature == self.signature:
            return program([value for value in (*args, *kwargs.values()) if isinstance(value, torch.Tensor)])
        return type(self.module).forward(self.module, *args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        return {"module": self.module, "signature": self.signature, "_traced": {}}
