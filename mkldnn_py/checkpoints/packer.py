"""Pack a checkpoint into an artifact, one tensor at a time."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from mkldnn_py.artifact import container, files, manifest, writer
from mkldnn_py.artifact.writer import Pending
from mkldnn_py.checkpoints import outputs, plan_file, planner, precision, target
from mkldnn_py.checkpoints.checkpoint import Checkpoint, Member
from mkldnn_py.checkpoints.precision import Loss
from mkldnn_py.checkpoints.sources import open_source
from mkldnn_py.checkpoints.weight import Weight
from mkldnn_py.errors import ArgumentError
from mkldnn_py.ir.input_shapes import InputShapes
from mkldnn_py.tensor import Tensor, lay_out
from mkldnn_py.values.casts import cast
from mkldnn_py.values.dtypes import FLOATS, Array, DataType, to_data_type
from mkldnn_py.values.record import Record
from mkldnn_py.values.scales import Quantization

_LONGEST_SCALE = 1.2345678901234567e-100  # no scale takes more digits


class Report(NamedTuple):
    """What `pack` did.

    Attributes
    ----------
    packed : list of str
        The names of the packed weights.
    errors : dict of str to (absolute, relative)
        The worst error of each weight whose type was changed.
    left_out : list of str
        The parts of the source that the artifact does not hold.
    """

    packed: list[str]
    errors: dict[str, Loss]
    left_out: list[str]


def pack(
    source: Any,
    output: files.PathLike,
    *,
    dtype: object = None,
    plan: Any = None,
    reduce_range: bool = False,
    include: planner.Patterns = None,
    exclude: planner.Patterns = None,
    linear: planner.Patterns = None,
    conv1d: planner.Patterns = None,
    isa: str | None = None,
    threads: int | None = None,
    input_shapes: InputShapes | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Report:
    """Write a checkpoint as an artifact. If that fails, a file that was at `output` is left whole.

    Parameters
    ----------
    source
        A safetensors, PyTorch, ``.npz`` or ONNX file, an index of shards, a model folder, an artifact,
        ``hf://owner/name[/file]``, or a dict of arrays.
    output
        It may be the source's own path, if the source is one file and loses no part and no precision.
    dtype : {"f32", "bf16", "f16", "s8"}, optional
        The type to store packed weights in. s8 has a scale for each output channel.
    plan : path or dict, optional
        Pack exactly the weights and layouts of this plan. Without one, ONNX layers are packed as the model has
        them, and other sources' 4-D and 5-D float tensors in the general layout, with guessed geometry.
    reduce_range : bool
        Use 7 bits for s8.
    include, exclude : str or list of str, optional
        Shell patterns for the names to pack. All other tensors are stored dense.
    linear, conv1d : str or list of str, optional
        Shell patterns for the names of 2-D tensors to pack as linear weights, and of 3-D ones as 1-D convolutions.
    isa, threads : optional
        Choose layouts for a lower instruction set, or another thread count.
    input_shapes : optional
        The shapes of an ONNX model's inputs by name, or one shape for all of them.
    progress : callable, optional
        Called with the bytes done and the total.

    Returns
    -------
    Report
    """
    output = files.as_path(output, "output")
    checkpoint = open_source(source, input_shapes)
    container.check_count(len(checkpoint.members))
    proposed = planner.proposals(checkpoint)
    given = plan_file.Plan(proposed, {}) if plan is None else plan_file.read(plan, proposed)
    weights = planner.adjust(planner.mark(given.weights, linear, conv1d), dtype, reduce_range, include, exclude)
    outputs.protect(output, [] if plan is None or isinstance(plan, Mapping) else [files.as_path(plan)])
    outputs.protect_source(output, checkpoint, _losses(checkpoint, weights))
    has_layouts = any(weight.desc is not None for weight in weights.values())
    if has_layouts and (isa is not None or threads is not None):
        raise ArgumentError("the plan has its layouts already; give isa and threads to `mkldnn-py plan`")
    chosen = target.resolve({name: weight for name, weight in weights.items() if weight.role}, isa, threads)
    if plan is None:
        chosen = planner.without_costly_guesses(chosen, checkpoint)
    packed = {name: weight for name, weight in chosen.weights.items() if weight.role}

    errors: dict[str, Loss] = {}
    tensors, aliases = {}, {}
    first_names: dict[object, str] = {}
    for name, member in checkpoint.members.items():
        weight = packed.get(name)
        first = name if member.identity is None else first_names.setdefault((member.identity, weight), name)
        if first != name:
            aliases[name] = first
        else:
            tensors[name] = _unpacked(name, member) if weight is None else _packed(name, member, weight, errors)
    writer.write(
        output,
        tensors,
        aliases=aliases,
        metadata=checkpoint.metadata,
        packed_by={**chosen.target, **(given.target if has_layouts else {})},
        extensions=checkpoint.extensions,
        progress=progress,
        last_check=checkpoint.confirm,
    )
    return Report(list(packed), errors, checkpoint.left_out)


def _losses(checkpoint: Checkpoint, weights: Mapping[str, Weight]) -> Iterator[str]:
    """Yield what the artifact will lack of its source."""
    yield from checkpoint.left_out
    for name, weight in weights.items():
        member = checkpoint.members[name]
        held = member.stored[0].desc.data_type if member.stored else to_data_type(member.dtype)
        widened = weight.data_type is DataType.f32 and held not in (DataType.undef, DataType.s32)
        if weight.role is not None and (weight.reduce_range or not (widened or weight.data_type is held)):
            yield f"precision in {name}"


def _unpacked(name: str, member: Member) -> Pending:
    """Pass a tensor through. A Tensor that is no weight, or has scales to lose, stays as it is."""
    if member.stored is not None:
        known, origin, load = member.stored
        if known.role is None or known.quantization is not None:
            return Pending(manifest.packed_entry(known), load, known, origin)
    return Pending(member.entry(name), member.read)


def _packed(name: str, member: Member, weight: Weight, errors: dict[str, Loss]) -> Pending:
    assert weight.role is not None
    transposed = weight.role.geometry.transposed
    known = Record(weight.shape, weight.desc, weight.role.groups, transposed, weight.role)
    origin = manifest.Origin(member.dtype, member.shape, weight.swapped)
    axis = precision.scale_axis(transposed, known.groups)

    def from_values() -> Tensor:
        source = member.exact_values()
        values, quantization = oriented(source, weight.shape, weight.swapped), None
        if to_data_type(source.dtype) is not weight.data_type:
            values, quantization, errors[name] = precision.convert(
                name, values, weight.data_type, axis, weight.reduce_range
            )
        values = cast(values, weight.data_type, name)
        return lay_out(values, known.desc, known.groups, known.transposed, known.role, quantization)

    if weight.reduce_range and to_data_type(member.dtype) is DataType.s8:
        raise ArgumentError(f"tensor {name!r}: reduce_range cannot narrow integers that have no scales")
    make: Callable[[], Tensor] = from_values
    scales = None
    if member.stored is not None and _holds(member.stored[0], member.stored[1], weight):
        scales, make = member.stored[0].quantization, functools.partial(_relaid, member.stored[2], known)
    elif weight.data_type not in FLOATS and to_data_type(member.dtype) is not weight.data_type:
        if weight.data_type is not DataType.s8:
            raise ArgumentError(f"tensor {name!r}: dtype must be f32, bf16, f16 or s8, not {weight.data_type.name}")
        scales = Quantization((_LONGEST_SCALE,) * (1 if axis is None else weight.shape[axis]), 0, axis)
    return Pending(manifest.packed_entry(known), make, known._replace(quantization=scales), origin)


def _holds(known: Record, origin: manifest.Origin, weight: Weight) -> bool:
    """Tell whether a stored Tensor has the very elements that `weight` asks for."""
    same = (known.shape, origin.swapped, known.desc.data_type) == (weight.shape, weight.swapped, weight.data_type)
    return same and not weight.reduce_range


def _relaid(load: Callable[[], Tensor], known: Record) -> Tensor:
    tensor = load()
    return lay_out(tensor, known.desc, known.groups, known.transposed, known.role, tensor.quantization)


def oriented(values: Array, shape: tuple[int, ...], swapped: bool) -> Array:
    """View a checkpoint's tensor with the axes of its packed Tensor."""
    return values.T if swapped else values.reshape(shape)
