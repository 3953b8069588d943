"""Decide how each tensor of a checkpoint is packed."""

import fnmatch
import os
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

from mkldnn_py.artifact import files, strict_json
from mkldnn_py.errors import ArgumentError
from mkldnn_py.packing import outputs, plan_file, target
from mkldnn_py.packing.checkpoint import Checkpoint, Member
from mkldnn_py.packing.sources import open_source
from mkldnn_py.packing.sources.onnx_file import InputShapes
from mkldnn_py.packing.sources.sniff import identify
from mkldnn_py.packing.weight import Weight, guess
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
    if not _is_plan(source):
        checkpoint = open_source(source, input_shapes)
        if output is not None:
            outputs.protect(output, checkpoint.files)
        weights = {name: weight for name, weight in proposals(checkpoint).items() if _can_be_marked(weight)}
    elif input_shapes:
        raise ArgumentError("input shapes apply to ONNX models only; in a plan, set input_size")
    else:
        weights = plan_file.read(source, layouts=False).weights
    data = plan_file.to_json(target.resolve(adjust(weights, dtype, reduce_range, include, exclude), isa, threads))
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
    return guess(member.shape, data_type) if to_data_type(member.dtype) in FLOATS else Weight(member.shape, data_type)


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


def _matching(names: Mapping[str, object], patterns: Patterns, option: str) -> set[str]:
    matched = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns or ():
        if not (found := [name for name in names if name == pattern or fnmatch.fnmatchcase(name, pattern)]):
            raise ArgumentError(
                f"{option} pattern {pattern!r} matches no weight; it must match a whole name, as in '*.conv?.*'"
            )
        matched.update(found)
    return matched
