"""Which layout a weight is packed in, and whether two layouts come to the same."""

import math

from mkldnn_py.descriptor import MemoryDesc
from mkldnn_py.engine import thread_count
from mkldnn_py.onednn.kernels import candidates, is_reference
from mkldnn_py.onednn.problem import compute_types, make_problem
from mkldnn_py.values import cache, limits
from mkldnn_py.values.dtypes import FLOATS, DataType, Shape
from mkldnn_py.values.geometry import Geometry, Pairs, stored_shape
from mkldnn_py.values.role import Role

_TYPICAL_OUTPUT = {1: 128, 2: 28, 3: 14}  # positions along each of so many spatial axes
TYPICAL_BATCH = 128


def typical_call(role: Role, weight: Shape) -> tuple[Geometry, Shape]:
    """Return the geometry and input shape that decide the layout for `role`."""
    geometry = role.geometry
    if role.input_size is not None:
        return geometry, role.input_size
    if role.kind == "linear":
        return geometry, (TYPICAL_BATCH, weight[1])
    rank, channels = len(weight) - 2, geometry.channels(weight)[0]
    geometry = geometry._replace(padding=((0, 0),) * rank, output_padding=(0,) * rank)
    axes = zip(geometry.spans(weight), geometry.stride, strict=True)
    count = _TYPICAL_OUTPUT[rank]
    sizes = [count if geometry.transposed else span + (count - 1) * step for span, step in axes]
    return geometry, (1, channels, *sizes)


def weight_layout(op: str, role: Role, weight: Shape, data_type: DataType) -> MemoryDesc:
    """Return the tuned layout if `role` has an input size, and else the general one."""
    key = ("layout", role, weight, data_type, thread_count())
    desc: MemoryDesc | None = cache.layouts.get(key)
    return desc or cache.layouts.put(key, _choose_layout(op, role, weight, data_type))


def computes_in(role: Role, weight: Shape, data_type: DataType) -> bool:
    """Tell whether a fast kernel takes a weight of `data_type` as it is, given input of its own kind."""
    geometry, src = typical_call(role, weight)
    src_type, weight_type = compute_types(data_type)[0]
    problem = make_problem("", geometry, weight, src)._replace(src_type=src_type, weight_type=weight_type)
    takes_integers = data_type in FLOATS or not geometry.transposed
    return takes_integers and any(not is_reference(request.kernel) for request, _ in candidates(problem))


def _choose_layout(op: str, role: Role, weight: Shape, data_type: DataType) -> MemoryDesc:
    geometry, src = typical_call(role, weight)
    if 0 < math.prod(weight) <= limits.KERNEL_ELEMENTS:
        problem = make_problem(op, geometry, weight, src)
        for src_type, weight_type in compute_types(data_type):
            chosen = None
            for request, desc in candidates(problem._replace(src_type=src_type, weight_type=weight_type)):
                if weight_type is DataType.f32 or not is_reference(request.kernel):
                    chosen = desc
                if role.input_size is not None:
                    break
            if chosen is not None:
                return chosen if chosen.data_type is data_type else chosen.with_dtype(data_type)
    return MemoryDesc(stored_shape(weight, geometry.groups, geometry.transposed), data_type)


def placement(desc: MemoryDesc, groups: int, transposed: bool) -> object:
    """Return a value that is equal for two weights exactly when their elements lie in the same places.

    Different descriptors can agree: ``ABcd8b8a`` is ``Acdb8a`` for a 1x1 kernel, and a group axis may change nothing.
    """
    axes = list(desc.levels())
    grouped = groups > 1
    if grouped and not transposed and desc.shape[1] == desc.padded_shape[1]:
        axes[:2], grouped = [axes[1] + axes[0]], False
    return desc.data_type, grouped and groups, transposed, tuple(map(_joined, axes))


def _joined(levels: Pairs) -> Pairs:
    joined: list[tuple[int, int]] = []
    for size, stride in levels:
        if joined and stride == math.prod(joined[-1]):
            joined[-1] = (joined[-1][0] * size, joined[-1][1])
        elif size > 1:
            joined.append((size, stride))
    return tuple(joined)
