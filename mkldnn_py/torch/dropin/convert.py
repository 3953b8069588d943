"""`to_mkldnn`."""

from collections import Counter
from typing import Any

import torch
from torch import nn

from mkldnn_py.errors import ArgumentError, ArgumentTypeError, Error
from mkldnn_py.torch import folding
from mkldnn_py.torch.dropin import copying, eligibility, example_run, modules, patterns, tracing
from mkldnn_py.torch.dropin.fusion import FusedForward
from mkldnn_py.torch.dropin.modules import KINDS, FoldedBatchNorm, PackedLayer, SharedWeight
from mkldnn_py.torch.dropin.reports import ATTRIBUTE, Line
from mkldnn_py.torch.dropin.tracing import Signature
from mkldnn_py.torch.tensors import FLOAT_TYPES, agree, is_channels_last
from mkldnn_py.values.dtypes import Shape

_BATCH_NORMS = {3: nn.BatchNorm1d, 4: nn.BatchNorm2d, 5: nn.BatchNorm3d}
# Below this, torch's own float32 Linear was measured to be faster.
_FEW_WEIGHTS = 2**18


def to_mkldnn(module: nn.Module, dtype: torch.dtype = torch.float32, *, example_inputs: Any = None) -> nn.Module:
    """Return a copy of a model, for inference, whose convolutions and linear layers run packed weights.

    Parameters
    ----------
    module
        It is left untouched.
    dtype : {torch.float32, torch.bfloat16, torch.float16}
        The type to store packed weights in.
    example_inputs : tuple, optional
        Arguments for the model. With them layouts are tuned, batch norms are folded, and activations and
        residual additions are fused. Other inputs keep working.

    Returns
    -------
    torch.nn.Module
        Ordinary tensors go in and out. `report` tells what was done.
    """
    if not isinstance(module, nn.Module):
        raise ArgumentTypeError(f"to_mkldnn: expected a torch.nn.Module, not {type(module).__name__}")
    if dtype not in FLOAT_TYPES:
        raise ArgumentError(f"to_mkldnn: dtype must be torch.float32, torch.bfloat16 or torch.float16, not {dtype}")
    with torch.inference_mode(False), torch.no_grad():
        if example_inputs is None:
            return _Conversion(module, dtype, {}).build()
        inputs = tuple(example_inputs) if isinstance(example_inputs, (tuple, list)) else (example_inputs,)
        expected, calls = example_run.run(module, inputs)
        conversion = _Conversion(module, dtype, calls)
        conversion.find_regions("", module)
        fast = conversion.build()
        exact = all(value is torch.float32 for value in (dtype, *(output.dtype for output in expected)))
        if not conversion.regions or _still_gives(fast, inputs, expected, 1e-3 if exact else 0.1):
            return fast
        conversion = _Conversion(module, dtype, calls)
        conversion.lines.append(Line("", "left", "not fused: its traced form gave other outputs for the example"))
        return conversion.build()


def _still_gives(fast: nn.Module, inputs: tuple[Any, ...], expected: list[torch.Tensor], tolerance: float) -> bool:
    """Catch what tracing cannot see, such as a branch on ``type(x)``."""
    try:
        return agree(example_run.run(fast, inputs)[0], expected, tolerance)
    except Exception:  # the wrong branch may raise anything
        return False


class _Conversion:
    """The decisions about one model."""

    def __init__(self, model: nn.Module, dtype: torch.dtype, calls: dict[str, list[example_run.ModuleCall]]) -> None:
        self.model, self.dtype = model, dtype
        self.names = {module: name for name, module in model.named_modules()}
        self.calls = {module: calls.get(name, []) for module, name in self.names.items()}
        self.obstacles = eligibility.obstacles(model)
        self.ties = Counter(id(value) for module in self.names for value in module._parameters.values())
        self.regions: dict[str, Signature] = {}
        self.folds: dict[nn.Module, Any] = {}
        self.lines = [Line(*line) for line in getattr(model, ATTRIBUTE, ()) if line[1] in ("converted", "folded")]
        for layer, obstacle in self.obstacles.items():
            self.obstacles[layer] = obstacle or self._slower(layer)

    def _input_size(self, layer: nn.Module) -> Shape | None:
        """Return the one input that a layer was seen to get."""
        shapes = {call.shape for call in self.calls[layer]}
        shape = shapes.pop() if len(shapes) == 1 and self.ties[id(layer.weight)] == 1 else None
        return modules.kernel_input(layer, shape) if shape and 0 not in shape else None

    def _slower(self, layer: Any) -> str | None:
        if type(layer) is not nn.Linear or not layer.weight.dtype is self.dtype is torch.float32:
            return None
        return "it is so small that torch is faster" if layer.weight.numel() < _FEW_WEIGHTS else None

    def find_regions(self, name: str, module: nn.Module) -> None:
        """Trace `module`, or else its children."""
        if all(self.obstacles.get(child, "no layer") for child in module.modules()):
            return
        signatures = {call.signature for call in self.calls[module]}
        if signatures and not tracing.is_leaf(module):
            try:
                if len(signatures) > 1 or (signature := signatures.pop()) is None or "forward" in vars(module):
                    raise tracing.Untraceable("its arguments vary or are not plain, or its forward was replaced")
                self._find_folds(module, tracing.trace(module, signature))
                self.regions[name] = signature
                return
            except tracing.Untraceable as reason:
                self.lines.append(Line(name, "left", f"not traced as a whole: {reason}"))
        for child in module.children():
            self.find_regions(self.names[child], child)

    def _find_folds(self, region: nn.Module, graph: torch.fx.Graph) -> None:
        """Pair each convolution with the batch norm that alone, and always, follows it."""
        uses = Counter(id(tracing.callee(node)) for node in graph.nodes)
        for node in graph.nodes:
            conv, norm = tracing.callee(node), tracing.callee(user := next(iter(node.users), node))
            if len(node.users) != 1 or not isinstance(conv, nn.Module) or self.obstacles.get(conv, "no layer"):
                continue
            rank = conv.get_parameter("weight").ndim
            if type(norm) is not _BATCH_NORMS.get(rank) or norm.running_var is None or not patterns.name_of(user):
                continue
            alone = all(uses[id(m)] == 1 and len(self.calls[m]) == len(self.calls[region]) for m in (conv, norm))
            untied = all(self.ties[id(value)] == 1 for m in (conv, norm) for value in m.parameters())
            batched = all(len(call.shape or ()) == rank for call in self.calls[conv])
            if alone and untied and batched and not self._is_read(norm, graph):
                self.folds[conv] = norm

    def _is_read(self, norm: nn.Module, graph: torch.fx.Graph) -> bool:
        return any(node.meta.get("reads_attribute") is norm for node in graph.nodes)

    def build(self) -> nn.Module:
        """Return the converted copy."""
        replacements: dict[int, nn.Module] = {}
        shared: dict[int, SharedWeight] = {}
        for layer, obstacle in self.obstacles.items():
            try:
                packed = None if obstacle else self._pack(layer, shared)
            except Error as error:
                packed, obstacle = None, str(error)
            if packed is None:
                self.lines.append(Line(self.names[layer], "left", obstacle or ""))
                continue
            replacements[id(layer)], weight = packed, packed.layer.weight
            tuning = f"tuned for {weight.role.input_size}" if weight.role and weight.role.input_size else "general"
            self.lines.append(
                Line(self.names[layer], "converted", f"{type(layer).__name__}, {weight.layout}, {tuning}")
            )
            if (norm := self.folds.get(layer)) is not None:
                replacements[id(norm)] = FoldedBatchNorm()
                self.lines.append(Line(self.names[norm], "folded", f"into {self.names[layer]}"))
        fast = copying.finish(copying.substituted(self.model, replacements), self.regions, [])
        return copying.finish(fast, {}, [*self.lines, *_fusions(fast)])

    def _pack(self, layer: Any, shared: dict[int, SharedWeight]) -> PackedLayer:
        weight, bias = layer.weight, layer.bias
        if (norm := self.folds.get(layer)) is not None:
            statistics = norm.weight, norm.bias, norm.running_mean, norm.running_var
            weight, bias = folding.fold(weight, bias, statistics, norm.eps, layer.groups, layer.transposed)
        if id(layer.weight) not in shared:
            tensor = modules.pack(layer, KINDS[type(layer)], weight, self.dtype, self._input_size(layer))
            shared[id(layer.weight)] = SharedWeight(tensor, layer.weight.dtype, is_channels_last(layer.weight))
        return PackedLayer(layer, shared[id(layer.weight)], bias, layer in self.folds)


def _fusions(fast: nn.Module) -> list[Line]:
    names: dict[Any, str] = {module: name for name, module in fast.named_modules()}
    programs = [
        forward.program(forward.signature)
        for module in names
        if isinstance(forward := vars(module).get("forward"), FusedForward)
    ]
    steps = [step for program in programs if program for step in program.steps if step.post_ops]
    return [
        Line(names[step.layer], "fused", ", ".join(patterns.name_of(n) or "" for n in step.nodes[1:])) for step in steps
    ]
