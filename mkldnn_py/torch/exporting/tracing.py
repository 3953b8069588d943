"""Have torch write a model as ONNX, with no rewrite that changes a value, and say briefly why if it cannot."""

import contextlib
import importlib
import io
import logging
import re
import sys
import traceback
import warnings
from collections.abc import Iterable, Iterator, Sequence
from types import CodeType, FrameType
from typing import Any, NamedTuple
from unittest import mock

import onnxscript.optimizer
import torch
from torch import nn

from mkldnn_py.errors import UnsupportedError
from mkldnn_py.torch.exporting import translations
from mkldnn_py.torch.exporting.example import Example

_LIBRARIES = re.compile(
    r"/(torch(?!/nn/modules/(?!module\.py))|onnx\w*|sympy|mkldnn_py)/|/contextlib\.py|^<(?!std|str|ipy)"
)
_OTHER_ROUTES = 'to_mkldnn and torch.compile(backend="mkldnn_py") take any model'
_ADVICE = {
    "GuardOnDataDependentSymNode": "a branch depends on the values of a tensor. Export the part before it, "
    "or choose with torch.where",
}


class Trace(NamedTuple):
    """What torch made of a model."""

    program: Any  # an ONNXProgram
    branches: list[Any]  # SymPy's form of each fact about sizes that the model's own code relied on


def trace(
    model: nn.Module, example: Example, dynamic_shapes: Any, path: str, step_inputs: Sequence[str] | None
) -> Trace:
    """Write the model to `path`. One step of a decoder has names for its inputs, and transformers captures it."""
    args, kwargs = example.copy()
    if args and isinstance(args[-1], dict):  # torch takes a last dict for keywords
        args = (*args, {})
    try:
        # With NNPACK on, choosing a convolution's kernel would limit the batch.
        with (
            _quietly(),
            _noting_branches() as branches,
            _suppressing_without_branches(),
            torch.backends.nnpack.flags(enabled=False),
        ):
            program = torch.onnx.export(
                model if step_inputs is None else _captured(model, kwargs, dynamic_shapes),
                args,
                kwargs=kwargs or None,
                dynamic_shapes=dynamic_shapes if step_inputs is None else None,
                input_names=step_inputs,
                dynamo=True,
                verbose=False,
                optimize=False,  # its rules take a small constant for 0, and one near 1 for 1
                custom_translation_table=translations.TABLE,
            )
            assert program is not None
            translations.slice_instead_of_sequences(program.model)
            onnxscript.optimizer.fold_constants(program.model)
            onnxscript.optimizer.remove_unused_nodes(program.model)
            program.save(path)
    except (MemoryError, OSError):
        raise
    except Exception as error:  # the model's own code runs in there, and may raise anything
        raise _failure(error) from None
    return Trace(program, branches)


def _captured(model: nn.Module, inputs: dict[str, Any], sizes: Any) -> Any:
    exporters = importlib.import_module("transformers.exporters")
    free = {name: dict.fromkeys(axes, torch.export.Dim.AUTO) for name, axes in sizes.items()}
    return exporters.DynamoExporter().export(model, inputs, exporters.DynamoConfig(dynamic_shapes=free)).program


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Torch prints its graph when it fails, and warns about its own insides."""
    earlier = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(earlier)


@contextlib.contextmanager
def _noting_branches() -> Iterator[list[Any]]:
    """Torch keeps no record of a branch whose outcome follows from what it has assumed for reasons of its own."""
    decide: Any = torch.SymBool.__bool__
    facts: list[Any] = []

    def noting(condition: torch.SymBool) -> bool:
        outcome: bool = decide(condition)
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame.f_code.co_filename == torch.__file__:  # as for `if size:`
            frame = frame.f_back
        if frame is not None and _is_the_models(frame.f_code):
            facts.append(condition.node.expr if outcome else ~condition.node.expr)
        return outcome

    torch.SymBool.__bool__ = noting  # type: ignore[method-assign]
    try:
        yield facts
    finally:
        torch.SymBool.__bool__ = decide  # type: ignore[method-assign]


def _is_the_models(code: CodeType) -> bool:
    is_torchs_guard = (code.co_filename, code.co_name) == ("<string>", "guard")  # it checks its own assumptions
    return not is_torchs_guard and not _LIBRARIES.search(code.co_filename)


@contextlib.contextmanager
def _suppressing_without_branches() -> Iterator[None]:
    """The `batched_nms` of torchvision chooses its method by the number of boxes, which a trace cannot know."""
    if (module := sys.modules.get("torchvision.ops.boxes")) is None:
        yield
        return

    def batched_nms(boxes: torch.Tensor, scores: torch.Tensor, idxs: torch.Tensor, iou_threshold: float) -> Any:
        corners = torch.cat([boxes.flatten(), boxes.new_zeros(1)])
        apart = boxes + idxs.to(boxes)[:, None] * (corners.max() - corners.min() + 1)
        return module.nms(apart, scores, iou_threshold)

    own: dict[str, Any] = {"batched_nms": batched_nms}
    with mock.patch.multiple(module, **own), mock.patch.multiple(sys.modules["torchvision.ops"], **own):
        yield


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _failure(error: Exception) -> UnsupportedError:
    *_, cause = chain = list(_causes(error))
    frames = [pair for each in chain for pair in traceback.walk_tb(each.__traceback__)]
    places = [(frame.f_code.co_filename, line) for frame, line in frames]
    for frame, _ in frames:  # an op that fails after the trace knows where it came from
        if isinstance(node := frame.f_locals.get("node"), torch.fx.Node):
            places += _places_in(node.meta.get("stack_trace"))
    reason = _ADVICE.get(type(cause).__name__) or str(cause).strip().partition("\n")[0][:300] or type(cause).__name__
    if re.search(r"cache_utils\.\w*Cache", reason):
        reason = "it takes or returns a cache. Export the model that generates, or pass use_cache=False"
    return UnsupportedError(f"export: torch cannot trace the model{_at(places)}: {reason.rstrip('.')}; {_OTHER_ROUTES}")


def refusal(traced: Trace, reason: str) -> UnsupportedError:
    """Return the error for a model that has ops which networks lack. The `reason` quotes their nodes."""
    nodes = [node for node in traced.program.model.graph if repr(node.name) in reason]
    places = _places_in(nodes[0].metadata_props.get("pkg.torch.onnx.stack_trace")) if nodes else []
    return UnsupportedError(f"export: the model{_at(places)}: {reason[:400]}; {_OTHER_ROUTES}")


def _places_in(stack_trace: str | None) -> list[tuple[str, int]]:
    return [(file, int(line)) for file, line in re.findall(r'File "(.*)", line (\d+)', stack_trace or "")]


def _at(places: Iterable[tuple[str, int]]) -> str:
    """Name the innermost line that is the model's own."""
    own = [f" at {file}, line {line}" for file, line in places if not _LIBRARIES.search(file) and "/torch/" not in file]
    return own[-1] if own else ""
