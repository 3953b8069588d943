"""Describe an artifact from its header."""

import math
from collections.abc import Iterable
from typing import Any

from mkldnn_py.artifact.reader import Artifact, parts
from mkldnn_py.artifact.writer import this_machine
from mkldnn_py.errors import Error
from mkldnn_py.ir import stored, stored_ports
from mkldnn_py.ir.model import count_ops
from mkldnn_py.onednn.choice import LayerCall, choose
from mkldnn_py.onednn.layouts import typical_call
from mkldnn_py.values.dtypes import FLOATS, DataType
from mkldnn_py.values.record import Record
from mkldnn_py.values.role import Role


def record_of(artifact: Artifact, name: str) -> Record | None:
    """Return the record of a Tensor, or None for an array."""
    contents = parts(artifact)[1]
    return contents.items[contents.aliases.get(name, name)].record


def describe(artifact: Artifact, names: Iterable[str] | None = None, *, fit: bool = False) -> dict[str, Any]:
    """Return what packed `artifact` and a row for each tensor, as JSON. With `fit`, say how each would run here."""
    file, contents = parts(artifact)
    rows, is_network = {}, stored_ports.holds_network(artifact)
    for name in artifact if names is None else names:
        entry, known = file.entries[contents.aliases.get(name, name)], record_of(artifact, name)
        dtype, shape = entry.foreign or (entry.dtype.name, entry.shape)
        row = {"shape": shape, "dtype": dtype, "nbytes": entry.nbytes, "layout": None}
        if known is not None:
            desc = known.desc
            row = {
                "shape": known.shape,
                "dtype": desc.data_type.to_numpy().name,
                "nbytes": desc.nbytes,
                "layout": desc.layout,
                "padding": math.prod(desc.padded_shape) / desc.size - 1 if desc.size else 0.0,
                "quantized": known.quantization is not None,
                "role": known.role and known.role.to_json(),
                **(_fit(known, is_network) if fit else {}),
            }
        rows[name] = {**row, "alias_of": contents.aliases.get(name)}
    heading = {"packed_by": dict(artifact.packed_by), "this_machine": this_machine()}
    if is_network:
        blueprint = stored.read(artifact, with_constants=False)
        ports = {"inputs": list(map(str, blueprint.inputs)), "outputs": list(map(str, blueprint.outputs))}
        heading["network"] = {**ports, "ops": count_ops(blueprint)}
    return {**heading, "metadata": dict(artifact.metadata), "tensors": rows}


def _fit(known: Record, is_network: bool) -> dict[str, Any]:
    """Plan the call that a weight was packed for, as a layer would, for each type of input that it takes."""
    role = known.role
    if role is None or not known.desc.size:
        return {"runs_as_stored": None, "reason": "not packed for a layer"}
    if is_network and known.desc.data_type is not DataType.f32:
        return {"runs_as_stored": True, "reason": None, "kernel": "narrow", "inputs": {}}  # it has one layout
    src = typical_call(role, known.shape)[1]
    try:
        choices = {kind: choose("inspect", known, role, LayerCall(src, kind)) for kind in _input_types(known, role)}
    except Error as error:
        return {"runs_as_stored": None, "reason": str(error)}
    if not choices:
        return {"runs_as_stored": None, "reason": "no layer takes it without scales"}
    reason = next((choice.repack for choice in choices.values() if choice.repack), None)
    return {
        "runs_as_stored": reason is None,
        "reason": reason,
        "kernel": next(iter(choices.values())).kernel,
        "inputs": {kind.to_numpy().name: choice.repack for kind, choice in choices.items()},
    }


def _input_types(known: Record, role: Role) -> list[DataType]:
    """Return the weight's own kind of input, and float32."""
    own = known.desc.data_type
    if own in FLOATS:
        return list(dict.fromkeys((own, DataType.f32)))
    integers = [DataType.u8] if own is DataType.s8 and not role.geometry.transposed else []
    return integers if known.quantization is None else [*integers, DataType.f32]
