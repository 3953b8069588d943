"""Decide how each tensor of a checkpoint is packed."""

import fnmatch
import os
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

from mkldnn_py.artifact import files, strict_json
from mkldnn_py.checkpoints import guesses, outputs, plan_file, target
from mkldnn_py.checkpoints.checkpoint import Checkpoint, Member
from mkldnn_py.checkpoints.plan_file import Plan
from mkldnn_py.checkpoints.sources import open_source
from mkldnn_py.checkpoints.sources.sniff import identify
from mkldnn_py.checkpoints.weight import Weight
from mkldnn_py.errors import ArgumentError
from mkldnn_py.ir.input_shapes import InputShapes
from mkldnn_py.values.dtypes import FLOATS, DataType, to_data_type

Patterns = str | Sequence[str] | None


def plan(
    source: Any,
    output: files.PathLike | None = None,
    *,
    dtype: object = None,
    reduce_range: bool = False,
    include: Patterns = None,
    exclude: Patterns = None,
    linear: Patterns = None,
    conv1d: Patterns = None,
    isa: str | None = None,
    threads: int | None = None,
    input_shapes: InputShapes | None = None,
) -> dict[str, Any]:
    """Return a plan for a checkpoint as JSON values, and write it to `output` if that is given.

    `source` may itself be a plan, whose layouts are then chosen anew for this machine, without the weights.
    The other arguments are those of `pack`.
    """
    output = None if output is None else files.as_path(output, "output")
    if output is not None and os.path.isfile(output) and os.path.getsize(output) and not _is_plan(output):
        raise ArgumentError(f"{output}: the plan would replace a file that is not a plan; choose another output")
    checkpoint = Checkpoint()
    if not _is_plan(source):
        checkpoint = open_source(source, input_shapes)
        if output is not None:
            outputs.protect(output, checkpoint.files)
        marked = mark(proposals(checkpoint), linear, conv1d)
        weights = {name: weight for name, weight in marked.items() if _can_be_marked(weight)}
    elif input_shapes:
        raise ArgumentError("input shapes apply to ONNX models only; in a plan, set input_size")
    else:
        weights = mark(plan_file.read(source, layouts=False).weights, linear, conv1d)
    resolved = target.resolve(adjust(weights, dtype, reduce_range, include, exclude), isa, threads)
    data = plan_file.to_json(without_costly_guesses(resolved, checkpoint))
    if output is not None:
        plan_file.write(data, output)
    return data


def _is_plan(source: Any) -> bool:
    if isinstance(source, Mapping):
        return plan_file.VERSION_KEY in source
    path = files.as_path(source, "source")
    try:
        if not os.path.isfile(path) or identify(path) != "json":
            return False
    except ValueError:
        return False
    try:
        return not {"tensors", plan_file.VERSION_KEY}.isdisjoint(map(str.lower, strict_json.load(path)))
    except ValueError:
        return True  # and reading it as one will say what is wrong


def _can_be_marked(weight: Weight) -> bool:
    return weight.role is not None or (
        2 <= len(weight.source_shape) <= 5 and weight.data_type in (*FLOATS, DataType.s8)
    )


def proposals(checkpoint: Checkpoint) -> dict[str, Weight]:
    """Return what the source says of each tensor, or else a guess."""
    return {name: member.weight or _guess(member) for name, member in checkpoint.members.items()}


def _guess(member: Member) -> Weight:
    data_type = member.stored[0].desc.data_type if member.stored else to_data_type(member.dtype)
    dense = Weight(member.shape, data_type)
    return guesses.as_conv(dense) if _is_guessed(member) else dense


def _is_guessed(member: Member) -> bool:
    return member.weight is None and len(member.shape) in (4, 5) and to_data_type(member.dtype) in FLOATS


def mark(weights: dict[str, Weight], linear: Patterns, conv1d: Patterns) -> dict[str, Weight]:
    """Give roles to the 2-D and the 3-D tensors that the patterns match, and that have none."""

    def matching(patterns: Patterns, option: str, rank: int) -> list[str]:
        fitting = {
            name: each for name, each in weights.items() if len(each.source_shape) == rank and _can_be_marked(each)
        }
        found = _matching(fitting, patterns, option, f"{rank}-D weight")
        return [name for name in found if weights[name].role is None and 0 not in weights[name].source_shape]

    convolutions = {name: guesses.as_conv(weights[name]) for name in matching(conv1d, "conv1d", 3)}
    return weights | guesses.as_linear(matching(linear, "linear", 2), weights) | convolutions


def without_costly_guesses(resolved: Plan, checkpoint: Checkpoint) -> Plan:
    """Leave dense what we took for a convolution unasked, as far as its padding would grow the file too much."""
    members, weights = checkpoint.members, resolved.weights
    guessed = {
        name: each for name, each in weights.items() if each.role and name in members and _is_guessed(members[name])
    }
    costly = guesses.too_costly(guessed, members, checkpoint.nbytes)
    dense = {name: Weight(members[name].shape, _guess(members[name]).data_type) for name in costly}
    return resolved._replace(weights=weights | dense)


def adjust(
    weights: dict[str, Weight], dtype: object, reduce_range: bool, include: Patterns, exclude: Patterns
) -> dict[str, Weight]:
    """Apply the options that `plan` and `pack` share."""
    wanted = None if dtype is None else to_data_type(dtype.lower() if isinstance(dtype, str) else dtype)
    if wanted not in (None, *FLOATS, DataType.s8):
        raise ArgumentError(f"dtype must be f32, bf16, f16 or s8, not {reprlib.repr(dtype)}")
    if reduce_range and wanted is not DataType.s8:
        raise ArgumentError("reduce_range needs dtype s8")
    chosen = (_matching(weights, include, "include") if include else set(weights)) - _matching(
        weights, exclude, "exclude"
    )
    adjusted = {}
    for name, weight in weights.items():
        if name not in chosen or weight.role is None:
            weight = Weight(weight.source_shape, weight.data_type)
        elif wanted is not None:
            narrow = bool(reduce_range) or (weight.reduce_range and wanted is DataType.s8)
            desc = weight.desc and weight.desc.with_dtype(wanted)
            weight = weight._replace(data_type=wanted, reduce_range=narrow, desc=desc)
        adjusted[name] = weight
    return adjusted


def _matching(names: Mapping[str, object], patterns: Patterns, option: str, what: str = "weight") -> set[str]:
    matched = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns or ():
        if not (found := [name for name in names if name == pattern or fnmatch.fnmatchcase(name, pattern)]):
            raise ArgumentError(
                f"{option} pattern {pattern!r} matches no {what}; "
                "leave it out, or make it match a whole name, as in '*.conv?.*'"
            )
        matched.update(found)
    return matched
