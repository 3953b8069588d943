"""Compile an ONNX model into a network that runs by itself."""

import contextlib
import json
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mkldnn_py.artifact import Artifact, container, files, manifest, reader, writer
from mkldnn_py.checkpoints import outputs, target, unpacker
from mkldnn_py.checkpoints.sources import find_source, folder, naming
from mkldnn_py.checkpoints.sources.sniff import identify
from mkldnn_py.compiler import narrowing, recipes, storage, tracing, weights
from mkldnn_py.compiler.calibration import calibrate
from mkldnn_py.compiler.lending import SharedConstants
from mkldnn_py.compiler.network_report import NetworkReport, report_on
from mkldnn_py.compiler.opened import NetworkFile
from mkldnn_py.compiler.passes import padded_rows
from mkldnn_py.compiler.passes import winograd as winograd_pass
from mkldnn_py.compiler.passes.simplifying import simplified
from mkldnn_py.compiler.recipes import Recipe
from mkldnn_py.compiler.samples import read_samples
from mkldnn_py.compiler.stored_programs import add_programs
from mkldnn_py.errors import ArgumentError, ArtifactError, SourceError
from mkldnn_py.ir import checks, stored, stored_ports
from mkldnn_py.ir.input_shapes import InputShapes, expecting
from mkldnn_py.ir.model import Blueprint, Node, Port
from mkldnn_py.ir.onnx.file import OnnxFile
from mkldnn_py.ir.onnx.importer import import_model
from mkldnn_py.ir.ops.operation import MISTAKES, Form, Formed
from mkldnn_py.tensor import Tensor
from mkldnn_py.values.dtypes import Array
from mkldnn_py.values.record import BORROWED, CONDITIONS, NARROWING, NETWORK, PROGRAM, STAGES
from mkldnn_py.values.text import printable

_LARGE_ERROR = 0.1
_NOMINAL_SIDES = (224, 256, 384, 512, 48, 32)


class SourceNetwork(NamedTuple):
    """A model after the passes that need no shapes."""

    blueprint: Blueprint
    metadata: dict[str, str]
    recipe: Recipe | None  # by which it was narrowed
    loan: SharedConstants | None = None


def compile_network(
    source: Any,
    output: files.PathLike,
    *,
    input_shapes: InputShapes | None = None,
    dtype: object = None,
    calibration: Any = None,
    keep_float: Sequence[str] = (),
    reduce_range: bool = False,
    winograd: bool = True,
    zero_padding: bool = False,
    isa: str | None = None,
    progress: Callable[[int, int], None] | None = None,
    output_names: Sequence[str] | None = None,
) -> NetworkReport:
    """Write a model as one file that `Network` runs. If that fails, a file that was at `output` is left whole.

    Parameters
    ----------
    source
        An ONNX file, a folder or ``hf://owner/name[/file]`` that holds one, or a compiled file to lay out again.
        A folder or a repository may also hold a PyTorch checkpoint of transformers or timm.
    output
        A folder, for an encoder with its decoder.
        It may be the source's own path only if that is a compiled file, and keeps its precision.
    input_shapes : optional
        The usual shapes of the inputs by name, or one shape for all of them. Free sizes stay free.
    dtype : {"f32", "bf16", "s8", "s4"}, optional
        The type for the layers of a float model. Inputs and outputs keep their types.
    calibration : path, dict of arrays or array, optional
        Samples of each input, along its first axis. With them the error is measured, layers that do much harm keep
        more bits, and s8 also takes convolutions.
    keep_float : list of str
        Patterns for the names of layers, tables or weights that are not to be narrowed.
    reduce_range : bool
        Use 7 bits for the weights of layers that are calibrated for s8.
    winograd : bool
        Store 3x3 weights transformed, where that is faster at the usual shapes. They take up to 4 times the bytes.
    zero_padding : bool
        Give zeros where ``attention_mask`` is 0, in outputs with a vector for each position. Layers then skip those.
    isa : str, optional
        The instruction set to name in the file's label. The weights are the same for every one.
    progress : callable, optional
        Called with the bytes written and the total.
    output_names : list of str, optional
        New names for all of the outputs, in order.

    Raises
    ------
    UnsupportedError
        Naming every op that the model needs and networks lack, with its nodes.
    """
    output = files.as_path(output, "output")
    packed_by = writer.this_machine() | ({} if isa is None else {"isa": target.isa_name(isa)})
    recipe, calibrated = recipes.make_recipe(dtype, reduce_range, calibration is not None, keep_float), None
    if not isinstance(source, SourceNetwork):
        source = read_source(source, output, may_replace=recipe is None)
    blueprint, metadata, earlier, loan = source
    blueprint = expecting(padded_rows.zeroed(blueprint) if zero_padding else blueprint, input_shapes)
    ports = blueprint.outputs if output_names is None else _renamed(blueprint.outputs, output_names)
    if recipe is not None:
        if earlier is not None:
            raise ArgumentError(f"the source is in {earlier.dtype} already; start from the float model")
        blueprint = storage.with_dense_weights(blueprint)
        recipe = recipes.with_exceptions(recipe, blueprint, keep_float)
        if calibration is not None:
            feeds, sample_files = read_samples(calibration, blueprint.inputs)
            outputs.protect(output, sample_files)
            calibrated = calibrate(blueprint._replace(outputs=ports), recipe, feeds)
            recipe = calibrated.recipe
        blueprint = narrowing.narrowed(blueprint, recipe)
    forms, recipe = _usual_forms(blueprint), recipe or earlier
    before = winograd_pass.sides_in(blueprint)
    if forms is None and winograd and not before and winograd_pass.could_serve(blueprint):
        forms = _nominal_forms(blueprint)
    sides = {} if not winograd else before if forms is None else winograd_pass.choose(blueprint, forms)
    blueprint, extensions = storage.compacted(winograd_pass.with_sides(blueprint, sides)), dict[str, Any]()
    if loan is not None and loan.results:
        blueprint, extensions[BORROWED] = loan.taken_by(blueprint)
    blueprint, tensors = weights.pending_constants(blueprint)
    blueprint = blueprint._replace(outputs=ports)
    extensions |= {NETWORK: stored.to_json(blueprint)} | ({NARROWING: recipe.to_json()} if recipe else {})
    try:
        stored.checked(json.loads(json.dumps(extensions[NETWORK])), blueprint.constants)
    except (ValueError, TypeError) as error:
        raise SourceError(f"the model cannot be stored as a network: {error}") from None
    extensions |= add_programs(blueprint, tensors)
    for name in extensions[BORROWED]["tensors"] if BORROWED in extensions else ():
        del tensors[name]
    features = {NETWORK: True, CONDITIONS: blueprint.conditions, STAGES: checks.needs_stages(blueprint)}
    requires = (*filter(features.get, features), *(name for name in (PROGRAM, BORROWED) if name in extensions))
    writer.write(
        output,
        tensors,
        aliases={},
        metadata=metadata,
        packed_by=packed_by,
        extensions=extensions,
        requires=requires,
        progress=progress,
    )
    report = report_on(output, recipe, calibrated)
    if report.error is not None and report.error > _LARGE_ERROR:
        name = max(report.errors, key=report.errors.__getitem__)
        message = f"output {name!r} differs from the float model's by {report.error:.0%} on the samples; see keep_float"
        warnings.warn(printable(f"{output}: {message}"), RuntimeWarning, stacklevel=2)
    return report


def verify(artifact: files.PathLike, against: Any = None) -> int:
    """Check every checksum of an artifact, and return the number of its tensors.

    Parameters
    ----------
    artifact
    against : optional
        A source, as for `pack`. Every value must equal the source's bit for bit, or, where the type was
        changed, be exactly what converting the source gives. A compiled network is compared with a new
        compilation of the source.

    Raises
    ------
    ArtifactError
        Naming the first tensor that is damaged or differs.
    """
    opened = reader.load(artifact)
    opened.verify()
    if is_network := stored_ports.holds_network(opened):
        stored.read(opened)
        NetworkFile(opened).runner(1, None)
    if against is not None and (fault := (_difference if is_network else unpacker.difference)(opened, against)):
        raise ArtifactError(f"{opened.path}: {fault}")
    return len(stored_ports.constant_names(opened))


def _difference(artifact: Artifact, source: Any) -> str | None:
    """Say how a compiled file differs from what compiling `source` gives, if it does."""
    ours, (theirs, _, earlier, _) = stored.read(artifact), read_source(source)
    theirs = padded_rows.zeroed(theirs) if padded_rows.is_zeroed(ours) else theirs
    if earlier is None and (recipe := _recipe_in(artifact)) is not None:
        try:
            theirs = narrowing.narrowed(storage.with_dense_weights(theirs), recipe)
        except KeyError:
            return "it was calibrated for other layers than the source has"
    sides = {
        name: side
        for name, side in winograd_pass.sides_in(ours).items()
        if name in theirs.constants and theirs.constants[name].shape[2:] == (3, 3)
    }
    theirs = winograd_pass.with_sides(theirs, {**winograd_pass.sides_in(theirs), **sides})
    ours, theirs = storage.expanded(ours), storage.expanded(weights.with_roles(storage.compacted(theirs))[0])
    if list(map(_plain, ours.nodes)) != list(map(_plain, theirs.nodes)) or ours.results != theirs.results:
        return "its graph is not the one that this release makes of the source"
    filters = {node.inputs[1] for node in ours.nodes if node.op in ("Conv", "WinogradConv")}
    for name in {**ours.constants, **theirs.constants}:
        pair = [side.constants.get(name) for side in (ours, theirs)]
        first, second = (x.to_dense() if isinstance(x, Tensor) else np.asarray(x) for x in pair)
        if not _are_alike(first, second, is_filter=name in filters):
            return f"tensor {name!r} differs from what the source gives"
    return None


def _plain(node: Node) -> str:
    """Describe a node without the attributes that a convolution loses by way of Winograd's form."""
    attributes = dict(node.attributes)
    if node.op == "Conv":
        attributes.pop("kernel_shape", None)
        steps = [name for name in ("group", "strides", "dilations") if np.all(np.equal(attributes.get(name, 0), 1))]
        attributes = {name: value for name, value in attributes.items() if name not in steps}
    return json.dumps([*node[:4], attributes], sort_keys=True)


def _are_alike(first: Array, second: Array, is_filter: bool) -> bool:
    """Folded constants can differ in their last bits from one CPU to another.

    A filter that was transformed and restored has the rounding of its largest tap in every other.
    """
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        return False
    if first.dtype.kind != "f":
        return np.array_equal(first, second)
    largest = np.abs(np.nan_to_num(second, posinf=0, neginf=0))
    if is_filter and second.ndim == 4:
        largest = 4 * largest.max((2, 3), keepdims=True, initial=0)
    return bool(np.isclose(first, second, 0, 1e-6 * largest, equal_nan=True).all())


def _recipe_in(artifact: Artifact) -> Recipe | None:
    data = reader.parts(artifact)[1].extensions.get(NARROWING)
    try:
        return None if data is None else recipes.recipe_from_json(data)
    except (ValueError, TypeError) as error:
        raise ArtifactError(f"{artifact.path}: its record of narrowing is damaged: {error}") from None


def read_source(source: Any, output: str | None = None, *, may_replace: bool = False) -> SourceNetwork:
    """Read an ONNX model or a compiled file. Refuse an `output` that would replace it."""
    path, locate, parts = find_source(source, folder.choose_onnx)
    if output is not None and not may_replace:
        outputs.protect(output, [path])
    with naming(path):
        kind = identify(path)
        if kind == "safetensors" and manifest.KEY in container.Container(path).metadata:
            artifact = Artifact(path)
            return SourceNetwork(storage.expanded(stored.read(artifact)), dict(artifact.metadata), _recipe_in(artifact))
        if kind != "onnx":
            raise ArgumentError("it holds weights but no graph; compile its PyTorch model with mkldnn_py.torch.export")
        blueprint = import_model(file := OnnxFile(path, locate))
    if output is not None:
        outputs.protect(output, parts)
    metadata = {key: value for key, value in file.metadata.items() if key != manifest.KEY}
    del file
    return SourceNetwork(simplified(blueprint), metadata, None)


def _renamed(ports: tuple[Port, ...], names: Sequence[str]) -> tuple[Port, ...]:
    are_names = isinstance(names, (list, tuple)) and all(isinstance(name, str) and name for name in names)
    if not are_names or not len(ports) == len(names) == len(set(names)):
        raise ArgumentError(f"output_names must list a different name for each of the {len(ports)} outputs")
    return tuple(port._replace(name=name) for port, name in zip(ports, names, strict=True))


def _usual_forms(blueprint: Blueprint) -> dict[str, Formed] | None:
    """Try the network on the usual shapes, if those are known, and return the form of each value.

    A first axis that is still free counts as a batch of 1, if the network then runs.
    """
    shapes: dict[str, Any] = {
        port.name: (1, *port.shape[1:])
        for port in blueprint.inputs
        if port.shape and all(isinstance(size, int) for size in port.shape[1:])
    }
    shapes |= blueprint.expected
    if any(port.name not in shapes for port in blueprint.inputs):
        return None
    try:
        return tracing.forms_for(
            blueprint, {port.name: Form(shapes[port.name], port.dtype) for port in blueprint.inputs}
        )
    except MISTAKES as error:
        if shapes != blueprint.expected:
            return None
        raise SourceError(f"the model cannot run on inputs of the shapes {shapes}: {error}") from None


def _nominal_forms(blueprint: Blueprint) -> dict[str, Formed] | None:
    """Return the forms for one image of a common size, where nothing tells the usual one."""
    for side in _NOMINAL_SIDES:
        inputs = {}
        for port in blueprint.inputs:
            shape = [
                size if isinstance(size, int) else side if axis else 1 for axis, size in enumerate(port.shape or ())
            ]
            inputs[port.name] = Form(blueprint.expected.get(port.name, shape), port.dtype)
        with contextlib.suppress(*MISTAKES):
            return tracing.forms_for(blueprint, inputs)
    return None
