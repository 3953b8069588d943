"""The kernels that oneDNN has for a problem, less those with a known fault."""

import itertools
from collections.abc import Iterator

from mkldnn_py import _conv
from mkldnn_py.descriptor import MemoryDesc
from mkldnn_py.engine import thread_count
from mkldnn_py.onednn import _linear, _runtime, faults, leaks
from mkldnn_py.onednn._primitive import Primitive, Request
from mkldnn_py.onednn.problem import Problem
from mkldnn_py.values import limits
from mkldnn_py.values.dtypes import DataType, Shape

_MANY_ROWS = 64


def is_reference(kernel: str) -> bool:
    """Tell whether `kernel` is one of oneDNN's reference loops, which are thousands of times slower."""
    return "ref" in kernel.replace("gemm:ref", "")  # which Arm has, is a blocked GEMM in plain C++


def _linear_prefers_conv(rows: int) -> bool:
    """Tell whether to run an f32 linear layer as a 1x1 convolution, which old oneDNN does up to a third faster."""
    return rows >= _MANY_ROWS and _runtime.ONEDNN < (3, 12)


def candidates(problem: Problem) -> Iterator[tuple[Request, MemoryDesc]]:
    """Yield oneDNN's first choice of kernel, then the general one, each with the layout that it wants.

    The request stands at that kernel only until the next is taken.
    """
    if problem.stride:
        return _walk(problem, (-2,) if problem.one_dimensional else ())
    found = _walk(problem, ())
    rows, features = problem.src
    if not _linear_prefers_conv(rows) or problem.weight_type is not DataType.f32 or problem.offered:
        return found
    shapes = (1, features, 1, rows), (*problem.weights, 1, 1), (1, problem.dst[1], 1, rows)
    as_conv = Problem(*shapes, (1, 1), (1, 1), ((0, 0), (0, 0)), False, False)
    as_conv = as_conv._replace(bias=problem.bias, post_ops=problem.post_ops)
    fits = 4 * rows * max(problem.weights) <= limits.SAMPLE_BYTES
    best = itertools.islice(_walk(as_conv, (-2, -1)), int(fits))
    return itertools.chain((choice for choice in best if choice[0].kernel.startswith("brg")), found)


def _walk(problem: Problem, added_axes: Shape) -> Iterator[tuple[Request, MemoryDesc]]:
    request, first = (_conv if problem.stride else _linear).request(problem), True
    while request is not None and (first or not is_reference(request.kernel)):
        general = request.kernel.startswith("jit")
        if (first or general) and not faults.spoils(request.kernel, problem) and (desc := request.weights) is not None:
            yield request, _without(desc, added_axes) if added_axes else desc
            if general:
                return
            first = False
        if not request.advance():
            return


def _key(request: Request) -> object:
    return request.kernel, request.problem, thread_count()


def is_affordable(request: Request) -> bool:
    """Tell whether `generate` may be asked for the kernel that `request` stands at."""
    return not faults.CODE_NEVER_FREED.is_in(request.kernel) or _key(request) in leaks.generated or leaks.has_room()


def generate(request: Request) -> Primitive:
    """Return the kernel that `request` stands at. One that would leak each time is made once only."""
    if not faults.CODE_NEVER_FREED.is_in(request.kernel):
        return request.compile()
    kernel: Primitive = leaks.generated.get(key := _key(request)) or leaks.generated.setdefault(key, request.compile())
    return kernel


def _without(desc: MemoryDesc, axes: Shape) -> MemoryDesc:
    """Drop axes of size 1, counted from the end."""
    kept = [axis for axis in range(len(desc.shape)) if axis - len(desc.shape) not in axes]
    shape, strides = ([values[axis] for axis in kept] for values in (desc.shape, desc.strides))
    return MemoryDesc(shape, desc.data_type, strides=strides, blocks=[(kept.index(axis), n) for axis, n in desc.blocks])
