"""How one tensor of a checkpoint is to be packed."""

from typing import NamedTuple

from mkldnn_py.descriptor import MemoryDesc
from mkldnn_py.engine.layouts import panel_layout
from mkldnn_py.onednn.layouts import weight_layout
from mkldnn_py.values.dtypes import DataType, Shape
from mkldnn_py.values.role import Role


class Weight(NamedTuple):
    """A decision about one tensor. Without a role it stays dense."""

    source_shape: Shape
    data_type: DataType
    role: Role | None = None
    swapped: bool = False  # a linear weight that the checkpoint holds as (in, out)
    reduce_range: bool = False
    desc: MemoryDesc | None = None
    legacy: bool = False  # a conv2d weight that the checkpoint holds as (groups, out/groups, ...)

    @property
    def shape(self) -> Shape:
        """The shape of the packed Tensor."""
        shape = self.source_shape
        return (shape[0] * shape[1], *shape[2:]) if self.legacy else shape[::-1] if self.swapped else shape

    def resolved(self, name: str) -> "Weight":
        """Return it with this machine's layout, unless it has one."""
        if self.role is None or self.desc is not None:
            return self
        role = self.role
        if (role.kind, role.origin, role.input_size, self.data_type) == ("linear", "guessed", None, DataType.f32):
            return self._replace(desc=panel_layout(self.shape, 1, False))  # which every CPU runs as stored
        return self._replace(desc=weight_layout(f"tensor {name!r}", self.role, self.shape, self.data_type))
