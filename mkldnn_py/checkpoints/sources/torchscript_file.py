"""What ``torch.jit.save`` writes. Only the tree of modules is read, and none of the code."""

import os
import warnings
import zipfile
from typing import Any

from mkldnn_py.checkpoints.checkpoint import Checkpoint, check_described
from mkldnn_py.checkpoints.sources import inert, mapping
from mkldnn_py.errors import ArgumentError, import_extra
from mkldnn_py.values import limits

_SCRIPTED = "__torch__."
_CONVERTED = f"{_SCRIPTED}torch.utils.mkldnn."
_STATE = ("weight", "bias", "running_mean", "running_var")  # a converted layer lists a start of these, then `training`


def read(path: str) -> Checkpoint:
    """Take the tensors of each module, under the names of its ``state_dict``."""
    torch, size = import_extra("torch", "torch", f"reading {path}"), os.path.getsize(path)
    with zipfile.ZipFile(path) as archive:
        check_described(sum(member.file_size for member in archive.infolist()), size)

    def unpickle() -> Any:  # torch.load would hand such a file to torch.jit.load
        return torch.serialization._load(torch._C.PyTorchFileReader(path), "cpu", torch._weights_only_unpickler)

    with warnings.catch_warnings(action="ignore"):
        state = _state(inert.load(torch, path, unpickle), {})
    if not isinstance(state, dict) or not state:
        raise ArgumentError("it is a TorchScript archive with no named weights; save the model before you freeze it")
    return mapping.read({"state_dict": state}, file_bytes=size)


def _state(value: Any, seen: dict[int, Any], depth: int = 0) -> Any:
    """Return a module as a dict of its tensors and of the modules that have any, and anything else as it is."""
    kind = type(value).__name__
    if not isinstance(value, inert.Inert) or not kind.startswith(_SCRIPTED) or not value.parts:
        return value
    if depth > limits.NESTING:
        raise ArgumentError(f"its modules nest deeper than the limit of {limits.NESTING}")
    if id(value) not in seen:
        fields = value.parts[-1]
        if kind.startswith(_CONVERTED) and isinstance(fields, tuple):
            fields = dict(zip(_STATE, fields[:-1], strict=False))
            if kind.endswith("Conv2d") and getattr(fields.get("weight"), "ndim", 0) == 5:
                fields["weight"] = fields["weight"].flatten(0, 1)  # the legacy shape, with an axis for groups
        if not isinstance(fields, dict):
            return value
        parts = {name: part for name, part in fields.items() if _is_state(part)}
        found = {name: _state(part, seen, depth + 1) for name, part in parts.items()}
        seen[id(value)] = {name: part for name, part in found.items() if not isinstance(part, dict) or part}
    return seen[id(value)]


def _is_state(value: Any) -> bool:
    return hasattr(value, "dtype") or type(value).__name__.startswith(_SCRIPTED)
