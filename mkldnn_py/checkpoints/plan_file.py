"""The JSON form of a plan, which people edit."""

import json
import math
import re
import reprlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from mkldnn_py.artifact import container, files, strict_json
from mkldnn_py.checkpoints.weight import Weight
from mkldnn_py.descriptor import MemoryDesc
from mkldnn_py.errors import ArgumentError, PlanError
from mkldnn_py.values import notation
from mkldnn_py.values.arguments import field, integer, integers
from mkldnn_py.values.dtypes import DataType, Shape, to_data_type
from mkldnn_py.values.geometry import stored_shape
from mkldnn_py.values.role import GEOMETRY_FIELDS, make_role

VERSION_KEY, VERSION = "mkldnn_py_plan", 1
_FIELDS = {"kind", "shape", "dtype", "reduce_range", "origin", "input_size", "swapped", "layout", "strides"}
# The role and the ranks that each kind stands for. A 5-D conv2d weight is the legacy grouped one.
_KINDS = {
    "linear": ("linear", (2,)),
    "conv1d": ("conv", (3,)),
    "conv2d": ("conv", (4, 5)),
    "conv3d": ("conv", (5,)),
    **{f"conv_transpose{rank}d": ("conv_transpose", (rank + 2,)) for rank in (1, 2, 3)},
    **dict.fromkeys(("conv_transpose", "transposed"), ("conv_transpose", (3, 4, 5))),
}


class Plan(NamedTuple):
    """Decisions by tensor name, and the machine that chose their layouts."""

    weights: dict[str, Weight]
    target: dict[str, Any]


def to_json(plan: Plan) -> dict[str, Any]:
    """Return `plan` as plain JSON values."""
    tensors = {name: _entry(weight) for name, weight in plan.weights.items()}
    return dict(json.loads(json.dumps({VERSION_KEY: VERSION, "target": plan.target, "tensors": tensors})))


def _entry(weight: Weight) -> dict[str, Any]:
    role, desc = weight.role, weight.desc
    if role is None:
        return {"kind": "dense", "shape": weight.source_shape, "dtype": weight.data_type.name}
    kind = role.kind if role.kind == "linear" else f"{role.kind}{len(weight.shape) - 2}d"
    entry: dict[str, Any] = {
        "kind": kind,
        "shape": weight.source_shape,
        "dtype": weight.data_type.name,
        "origin": role.origin,
    }
    entry |= {name: _shortest(value) for name, value in role.to_json().items() if name in GEOMETRY_FIELDS}
    entry |= {name: True for name in ("swapped", "reduce_range") if getattr(weight, name)}
    entry |= {"input_size": role.input_size, "layout": desc and desc.layout}
    if desc is not None and desc.nbytes != math.prod(desc.padded_shape) * desc.itemsize:
        entry["strides"] = desc.strides
    return entry


def _shortest(value: Any) -> Any:
    """Write a value that is the same on every axis and side once."""
    if not isinstance(value, tuple):
        return value
    items = [item[0] if isinstance(item, tuple) and item[0] == item[1] else item for item in value]
    return items[0] if len(set(items)) == 1 and isinstance(items[0], int) else items


def to_text(data: dict[str, Any]) -> str:
    """Return the JSON of a plan with one line for each tensor."""
    head = "".join(f'  "{key}": {json.dumps(data[key])},\n' for key in (VERSION_KEY, "target"))
    lines = ",\n".join(f"    {json.dumps(name)}: {json.dumps(entry)}" for name, entry in data["tensors"].items())
    return f'{{\n{head}  "tensors": {{\n{lines}\n  }}\n}}\n'


def write(data: dict[str, Any], path: str) -> None:
    """Write the JSON of a plan to a file."""
    with files.replacing(path) as file:
        files.write_at(file, to_text(data).encode(), 0)


def read(plan: Any, known: Mapping[str, Weight] | None = None, *, layouts: bool = True) -> Plan:
    """Check a plan, given as a path or as JSON values, against the tensors `known` to be in a checkpoint.

    Without `layouts` those in the plan are ignored, as edits may have left them stale.
    """
    where = "plan" if isinstance(plan, Mapping) else files.as_path(plan, "plan")
    try:
        data = _lower_keys(plan if isinstance(plan, Mapping) else strict_json.load(where))
        if integer(data.get(VERSION_KEY, VERSION), VERSION_KEY, "plan", 1) > VERSION:
            raise ArgumentError(f"it is a plan of version {data[VERSION_KEY]}; upgrade mkldnn_py")
        _refuse_unknown(data, {VERSION_KEY, "target", "tensors"})
        entries = field(data, "tensors", dict)
        container.check_count(len(entries))
        target = _lower_keys(data.get("target") or {})
        target = {key: value.lower() if isinstance(value, str) else value for key, value in target.items()}
        strict_json.dumps(target)
    except (ValueError, TypeError) as error:
        raise PlanError(f"{where}: {error}") from None
    weights = {}
    for name, entry in entries.items():
        try:
            if known is not None and name not in known:
                raise ArgumentError("the checkpoint has no tensor of that name")
            fields = _lower_keys(entry) | ({} if layouts else {"layout": None})
            weights[name] = _weight(fields, None if known is None else known[name])
        except (ValueError, TypeError) as error:
            raise PlanError(f"{where}: tensor {name!r}: {str(error).removeprefix('plan: ')}") from None
    return Plan(weights, target)


def _lower_keys(data: object) -> dict[str, Any]:
    if not isinstance(data, Mapping):
        raise ArgumentError(f'expected an object such as {{"kind": "linear"}}, not {reprlib.repr(data)}')
    lowered = {str(key).lower(): value for key, value in data.items()}
    if len(lowered) != len(data):
        raise ArgumentError("a field appears twice")
    return lowered


def _refuse_unknown(data: Mapping[str, Any], fields: set[str]) -> None:
    if unknown := data.keys() - fields:
        raise ArgumentError(f"the field {min(unknown)!r} is not one of {', '.join(sorted(fields))}")


def _weight(entry: dict[str, Any], known: Weight | None) -> Weight:
    _refuse_unknown(entry, {*_FIELDS, *GEOMETRY_FIELDS})
    entry = {key: value.strip().lower() if isinstance(value, str) else value for key, value in entry.items()}
    entry = {key: value for key, value in entry.items() if value is not None}
    if known is not None:
        entry = {"shape": known.source_shape, "dtype": known.data_type.name, **entry}
    kind, shape = field(entry, "kind", str), integers(field(entry, "shape", object), "shape", "plan")
    if known is not None and shape != known.source_shape:
        raise ArgumentError(f"shape is {shape}, but the checkpoint has {known.source_shape}")
    data_type = to_data_type(field(entry, "dtype", str))
    if kind == "dense":
        return Weight(shape, data_type)
    if kind not in _KINDS:
        raise ArgumentError(f"kind must be one of dense, {', '.join(_KINDS)}, not {kind!r}")
    if data_type is DataType.undef:
        raise ArgumentError(f"dtype must be f32, bf16, f16 or s8, not {entry['dtype']!r}")
    if len(shape) not in _KINDS[kind][1]:
        raise ArgumentError(f"kind {kind} does not fit shape {shape}")
    flags = {name: field(entry, name, bool) for name in ("swapped", "reduce_range") if name in entry}
    weight = Weight(shape, data_type, None, **flags, legacy=kind == "conv2d" and len(shape) == 5)  # type: ignore[arg-type]
    if weight.reduce_range and data_type is not DataType.s8:
        raise ArgumentError("reduce_range needs dtype s8")
    return _with_layout(_with_role(weight, _KINDS[kind][0], entry), entry)


def _with_role(weight: Weight, kind: str, entry: dict[str, Any]) -> Weight:
    allowed = {"linear": ("swapped",), "conv": GEOMETRY_FIELDS[:4]}.get(kind, GEOMETRY_FIELDS)
    if misplaced := [name for name in (*GEOMETRY_FIELDS, "swapped") if name in entry and name not in allowed]:
        raise ArgumentError(f"{misplaced[0]} does not apply to kind {entry['kind']}")
    geometry = {name: entry[name] for name in GEOMETRY_FIELDS if name in entry}
    if weight.legacy and geometry.setdefault("groups", weight.source_shape[0]) != weight.source_shape[0]:
        raise ArgumentError(f"groups must be {weight.source_shape[0]} for a legacy grouped weight of this shape")
    complete = kind == "linear" or {"stride", "padding", "groups"} <= geometry.keys()
    origin = entry.get("origin", "guessed")
    if origin in ("given", "read") and not complete:
        raise ArgumentError(f"origin {origin} needs stride, padding and groups")
    return weight._replace(role=make_role("plan", kind, weight.shape, entry.get("input_size"), origin, **geometry))


def _with_layout(weight: Weight, entry: dict[str, Any]) -> Weight:
    if "layout" not in entry or weight.role is None:
        return weight
    layout = _with_capitals(field(entry, "layout", str))
    shape: Shape = stored_shape(weight.shape, weight.role.groups, weight.role.geometry.transposed)
    order, blocks = notation.parse(layout)
    if len(order) != len(shape):
        raise ArgumentError(
            f"layout {layout} has {len(order)} axes, but this kind and groups give {len(shape)}; "
            "remove it, or run `mkldnn-py plan` on this plan"
        )
    if "strides" in entry:
        return weight._replace(desc=MemoryDesc(shape, weight.data_type, strides=entry["strides"], blocks=blocks))
    return weight._replace(desc=MemoryDesc(shape, weight.data_type, layout))


def _with_capitals(layout: str) -> str:
    """Restore the case of a lower-case layout: its blocks tell which axes are capitals."""
    axes, *rest = re.split(r"(?=\d)", layout, maxsplit=1)
    blocks = "".join(rest)
    return "".join(letter.upper() if letter in blocks else letter for letter in axes) + blocks
