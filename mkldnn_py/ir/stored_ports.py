"""The little of a compiled file that it takes to call it, which needs no table of ops."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from mkldnn_py.artifact.reader import Artifact, parts
from mkldnn_py.errors import ArgumentError, ArtifactError
from mkldnn_py.ir.model import Port, element_type
from mkldnn_py.values import limits
from mkldnn_py.values.arguments import field, integer
from mkldnn_py.values.dtypes import Array
from mkldnn_py.values.record import NETWORK, PROGRAM, STREAM

DEFAULTS = "defaults"
PROGRAM_CONSTANTS = "mkldnn_py.program"  # the tensor that holds those that a program made for itself


def holds_network(artifact: Artifact) -> bool:
    """Tell whether an artifact is a compiled network."""
    return NETWORK in parts(artifact)[1].requires


@contextlib.contextmanager
def reading(artifact: Artifact, extension: str = NETWORK) -> Iterator[dict[str, Any]]:
    """Yield the JSON of a file's network or program, and report what is wrong with it as the file's fault."""
    if not holds_network(artifact):
        raise ArtifactError(f"{artifact.path}: it holds weights but no network; make one with `mkldnn-py compile`")
    try:
        yield field(parts(artifact)[1].extensions, extension, dict)
    except (ValueError, TypeError, LookupError, OverflowError, AttributeError) as error:
        raise ArtifactError(f"{artifact.path}: its {extension} is damaged, or needs a newer release: {error}") from None


def constant_names(artifact: Artifact) -> list[str]:
    """Return the tensors that belong to the graph."""
    has_program = PROGRAM in parts(artifact)[1].requires or STREAM in parts(artifact)[1].extensions
    return [name for name in artifact if name != PROGRAM_CONSTANTS or not has_program]


def port_to_json(port: Port) -> dict[str, Any]:
    """Return a port as it is stored."""
    return {"name": port.name, "dtype": port.dtype.name, "shape": port.shape}


def ports_from_json(data: dict[str, Any]) -> tuple[tuple[Port, ...], tuple[Port, ...]]:
    """Check and return the inputs and the outputs."""
    inputs, outputs = (tuple(map(_port, field(data, side, list))) for side in ("inputs", "outputs"))
    if max(len(inputs), len(outputs)) > limits.PORTS:
        raise ArgumentError(f"it needs at most {limits.PORTS:,} ports")
    if len({port.name for port in inputs}) < len(inputs):
        raise ArgumentError("two inputs have one name")
    return inputs, outputs


def _port(data: object) -> Port:
    shape = None
    if field(data, "shape", object) is not None:
        shape = tuple(
            size if isinstance(size, str) else integer(size, "a size", "network") for size in field(data, "shape", list)
        )
    return Port(field(data, "name", str), element_type(field(data, "dtype", str)), shape)


def defaults_to_json(defaults: Mapping[str, Array]) -> dict[str, Any]:
    """Return the default values of inputs as they are stored."""
    return {name: {"shape": x.shape, "bytes": x.tobytes().hex()} for name, x in defaults.items()}


def defaults_from_json(data: dict[str, Any], inputs: Sequence[Port]) -> dict[str, Array]:
    """Check and return them."""
    given = field(data, DEFAULTS, dict) if DEFAULTS in data else {}
    return {
        port.name: np.frombuffer(bytes.fromhex(given[port.name]["bytes"]), port.dtype).reshape(
            given[port.name]["shape"]
        )
        for port in inputs[len(inputs) - len(given) :]
    }


def number_to_json(value: Any) -> Any:
    """Return an attribute or a setting as it is stored. JSON has no infinity and no NaN."""
    if isinstance(value, bool):
        return int(value)
    return {"float": str(value)} if isinstance(value, float) and not math.isfinite(value) else value


def number_from_json(data: Any) -> Any:
    """Undo `number_to_json`."""
    return float(field(data, "float", str)) if isinstance(data, dict) else data
