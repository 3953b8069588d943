"""The tensors of an artifact, as a torch model sees them."""

from typing import Any, NamedTuple

import numpy as np
import torch

from mkldnn_py.artifact import Artifact
from mkldnn_py.artifact.reader import in_place, parts
from mkldnn_py.errors import ArtifactError
from mkldnn_py.quantization import real_values
from mkldnn_py.tensor import Tensor
from mkldnn_py.torch.tensors import to_torch_dtype
from mkldnn_py.values import _dlpack
from mkldnn_py.values.arguments import field
from mkldnn_py.values.dtypes import Array, Shape

# What `save` notes of a packed weight: the first arguments of a PackedValue, after its bytes.
FORM_FIELDS = {"dtype": str, "strides": list, "swapped": bool, "folded": bool, "fused": list}


class FileTensor(NamedTuple):
    """One tensor of a file, which is read and checked only when its `value` is taken."""

    artifact: Artifact
    name: str
    shape: Shape  # as the model had it
    swapped: bool  # whether the file holds its transpose
    form: dict[str, Any] | None  # only for a weight that `save` found packed
    dtype: torch.dtype | None  # the type that it must come back in, if that is not the stored one

    @property
    def value(self) -> Array | Tensor:
        """What the file holds. Tied names give the same object."""
        value: Array | Tensor = in_place(self.artifact, self.name)
        return value

    def dense(self) -> torch.Tensor:
        """Return its real values. Those of an array stay on the file's copy-on-write mapping."""
        array = self.value
        if isinstance(array, Tensor):
            array = array.to_dense() if array.quantization is None else real_values(array, "load", "weight")
        values = _on_same_memory(array)
        return (values.t().contiguous() if self.swapped else values).to(self.dtype or values.dtype)


def read(artifact: Artifact, forms: dict[str, Any]) -> dict[str, FileTensor]:
    """Describe each tensor from the header. `forms` are those of the weights that `save` found packed."""
    file, contents = parts(artifact)
    tensors = {}
    for name in artifact:
        own_name = contents.aliases.get(name, name)
        item, entry, form = contents.items[own_name], file.entries[own_name], forms.get(name)
        if entry.foreign is not None:
            raise ArtifactError(
                f"{artifact.path}: {name} has the type {entry.foreign.code}, which load cannot give torch"
            )
        shape = entry.shape if item.record is None else item.record.shape
        swapped, dtype = item.origin is not None and item.origin.swapped, None
        if form is not None:
            form = {key: field(form, key, kind) for key, kind in FORM_FIELDS.items()}
            swapped, dtype = swapped != form["swapped"], to_torch_dtype(form["dtype"])
        tensors[name] = FileTensor(artifact, name, shape[::-1] if swapped else shape, swapped, form, dtype)
    return tensors


def _on_same_memory(array: Array) -> torch.Tensor:
    dtype = getattr(torch, array.dtype.type.__name__)
    if not array.size:
        return torch.empty(array.shape, dtype=dtype, device="cpu")
    data: torch.Tensor = torch.from_dlpack(_dlpack.export(array.reshape(-1).view(np.uint8), False, False))  # type: ignore[attr-defined]
    return data.view(dtype).view(array.shape)
