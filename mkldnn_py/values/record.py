"""What a Tensor knows beside its bytes, and the JSON form that files and pickles share."""

import reprlib
from typing import Any, NamedTuple

import xxhash

from mkldnn_py.errors import ArgumentError, ArtifactError
from mkldnn_py.values.arguments import field, integer, integers
from mkldnn_py.values.dtypes import Shape
from mkldnn_py.values.geometry import stored_shape
from mkldnn_py.values.role import Role, role_from_json
from mkldnn_py.values.scales import Quantization, make_quantization

FORMAT = 1
NETWORK = "network"  # the feature that a compiled file requires, and the extension that holds its graph
PROGRAM = "program"  # the feature, and the extension, of a network that is stored with a program
STAGES = "stages"  # the feature of a network that takes several programs for a call
STREAM = "stream"  # the extension that holds the programs of a network's usual stream
BORROWED = "borrowed"  # the feature, and the extension, of a network that reads tensors from a file beside it
NARROWING = "narrowing"  # the extension that says how a network was narrowed
CONDITIONS = "conditions"  # the feature of a network that is right at some sizes only


class Record(NamedTuple):
    """The attributes of a Tensor, without its bytes."""

    shape: Shape
    desc: Any  # a MemoryDesc, which this module lies below
    groups: int = 1
    transposed: bool = False
    role: Role | None = None
    quantization: Quantization | None = None

    def to_json(self) -> dict[str, Any]:
        """Return the form that artifacts and pickles hold."""
        return {name: value.to_json() if hasattr(value, "to_json") else value for name, value in self._asdict().items()}


def record_from_json(data: object, desc: Any) -> Record:
    """Check the JSON form of a record against its descriptor."""
    shape = integers(field(data, "shape", object), "shape", "record")
    groups, transposed = integer(field(data, "groups", int), "groups", "record", 1), field(data, "transposed", bool)
    splits = (groups == 1 and not transposed) or (len(shape) >= 2 and shape[0] % groups == 0)
    if not splits or stored_shape(shape, groups, transposed) != desc.shape:
        raise ArgumentError(f"shape {shape} with groups={groups} and transposed={transposed} is not {desc.shape}")
    role, scales = field(data, "role", object), field(data, "quantization", object)
    quantization = None
    if scales is not None:
        parameters = [field(scales, name, object) for name in Quantization._fields]
        quantization = make_quantization("record", shape, desc.data_type, *parameters)
    return Record(shape, desc, groups, transposed, None if role is None else role_from_json(role, shape), quantization)


def check_format(data: object, features: tuple[str, ...] = ()) -> None:
    """Refuse a record or header that this release cannot fully understand."""
    version = integer(field(data, "format", int), "format", "record", 1)
    requires = [name for name in field(data, "requires", list) if name not in features]
    if version > FORMAT or requires:
        needs = f"format {version}" if version > FORMAT else f"the features {reprlib.repr(requires)}"
        raise ArtifactError(f"it needs {needs}, and this release reads format {FORMAT}; upgrade mkldnn_py")


def checksum(data: Any) -> str:
    """Return the XXH3-64 of a buffer as 16 hex digits."""
    return xxhash.xxh3_64_hexdigest(data)
