"""Our own f32 layers, which read weights in panels of 16 outputs. native/panels.h says why."""

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int64_t

cimport mkldnn_py.onednn._loops as loops
cimport mkldnn_py.onednn._routine as routine

from math import prod

import numpy as np

from mkldnn_py.errors import ArgumentError
from mkldnn_py.values import limits
from mkldnn_py.values.arguments import integer


cdef extern from "panels.h" namespace "panels" nogil:
    int64_t convolution_scratch "FOR_THIS_CPU(panels::convolution_scratch)"(const Layer&, int threads)
    void convolve "FOR_THIS_CPU(panels::convolve)"(const Layer&, float** arguments, char* scratch, int threads)
    void convolve_depthwise "FOR_THIS_CPU(panels::convolve_depthwise)"(const Layer&, float** arguments, int threads)
    int64_t winograd_scratch "FOR_THIS_CPU(panels::winograd_scratch)"(const Layer&, int threads)
    void convolve_winograd "FOR_THIS_CPU(panels::convolve_winograd)"(const Layer&, float**, char* scratch, int threads)
    void add_overlaps "FOR_THIS_CPU(panels::add_overlaps)"(const Layer&, float** arguments, int threads)
    void apply_steps "FOR_THIS_CPU(panels::apply_steps)"(const Layer&, float** arguments, int threads)

cdef object F32 = np.dtype(np.float32)


cdef loops.Loop loop_of(step) except? NULL:
    return loops.loop_for(step.name, [F32] * (2 if step.operand is None else 3))


def fusable(post_ops):
    """Return how many of the first `post_ops` these layers take."""
    for index, step in enumerate(post_ops[:kMaxSteps]):
        if not step.is_fusable or (loop_of(step) == NULL and (index or step.name != "sum")):
            return index
    return min(len(post_ops), kMaxSteps)


def _checked(value, low=1):
    return integer(value, "a size", "kernel", low, limits.KERNEL_ELEMENTS)


cdef tuple describe(Layer* layer, channels, list axes, pitches):
    """Check and set the sizes of `layer`. Return the elements of its source, its taps, positions and results."""
    batch, groups, inputs, outputs = map(_checked, channels)
    rows = [(1, 1, 1, 1, 1, 0)] * (3 - len(axes))
    rows += [(*map(_checked, axis[:5]), _checked(axis[5], 0)) for axis in axes]
    sizes, results, kernel, *_ = zip(*rows)
    source_stride, result_stride = _checked(pitches[0], groups * inputs), _checked(pitches[1], groups * outputs)
    positions = _checked(batch * prod(results))
    depth, height, width = rows
    for index, row in enumerate((depth, height, width)):
        layer.axes[index] = Axis(row[0], row[1], row[2], row[3], row[4], row[5])
    layer.batch, layer.groups, layer.inputs, layer.outputs = batch, groups, inputs, outputs
    layer.source_stride, layer.result_stride = source_stride, result_stride
    source = (_checked(batch * prod(sizes)) - 1) * source_stride + groups * inputs
    return source, _checked(prod(kernel)), positions, (positions - 1) * result_stride + groups * outputs


cdef Step step_for(post_op, int operand, int64_t channels) except *:
    if not post_op.is_fusable or loop_of(post_op) == NULL:
        raise ArgumentError(f"cannot fuse {post_op}")
    return Step(
        loop_of(post_op), loops.Parameters(post_op.alpha, post_op.beta), operand,
        channels if post_op.operand == "full" else 0, post_op.operand in ("channel", "full"))


cdef class PanelLayer(routine.Routine):
    """The base of our layers. They take the source, the weights, the bias, the result, and the post-ops' operands.

    Parameters
    ----------
    channels : (batch, groups, inputs, outputs)
        The last two are those of each group.
    axes : list
        Up to three of (size, the result's size, kernel, stride, dilation, padding before).
    pitches : (source, result)
        The floats between two positions.
    """

    cdef Layer layer

    def __cinit__(self, channels, list axes not None, pitches, bint has_bias, tuple post_ops not None):
        source, taps, positions, result = describe(&self.layer, channels, axes, pitches)
        groups, outputs = int(self.layer.groups), int(self.layer.outputs)
        self.declare(4 * source, False)
        self.declare(4 * self.weight_count(groups, self.layer.inputs, outputs, taps), False)
        self.declare(4 * groups * outputs * has_bias, False)
        self.declare(4 * result, True)
        self.layer.has_bias = has_bias
        if fusable(post_ops) < len(post_ops):
            raise ArgumentError(f"cannot fuse {post_ops}")
        self.set_epilogue(list(post_ops), positions, groups * outputs)

    def weight_count(self, groups, inputs, outputs, taps):
        """Return how many floats of weights it reads."""
        return groups * -(-outputs // 16) * 16 * taps * inputs

    cdef int set_epilogue(self, list steps, positions, channels) except -1:
        cdef Epilogue* epilogue = &self.layer.epilogue
        sizes = {"scalar": 1, "channel": channels, "full": positions * channels}

        def operand_of(step):
            self.declare(4 * sizes[step.operand], False)
            return self.arguments.size() - 1

        def take(name, kind):
            return operand_of(steps.pop(0)) if steps and (steps[0].name, steps[0].operand) == (name, kind) else kNone

        epilogue.scale = epilogue.shift = kNone
        if steps and steps[0].name == "sum":
            epilogue.residual, epilogue.residual_stride = kResult, self.layer.result_stride
            del steps[0]
        else:
            epilogue.scale = take("mul", "channel")
            epilogue.shift = take("add", "channel")
            epilogue.residual, epilogue.residual_stride = take("add", "full"), channels
        if steps and (steps[0].name == "clip" or steps[0][:2] == ("relu", 0)):
            step = steps.pop(0)
            epilogue.clamps, epilogue.low = True, step.alpha
            epilogue.high = step.beta if step.name == "clip" else INFINITY
        for index, step in enumerate(steps):
            epilogue.steps[index] = step_for(step, kNone if step.operand is None else operand_of(step), channels)
        epilogue.count = len(steps)
        return 0


@cython.final
cdef class DirectConvolution(PanelLayer):
    """A convolution or a linear layer."""

    def __cinit__(self, *arguments):
        self.scratch_size = convolution_scratch(self.layer, self.threads)

    cdef int run(self, void** pointers, char* scratch) noexcept nogil:
        convolve(self.layer, <float**>pointers, scratch, self.threads)
        return 0


@cython.final
cdef class WinogradConvolution(PanelLayer):
    """A 3x3 convolution from transformed weights, whose size is the `kernel` of both axes."""

    def __cinit__(self, channels, list axes, *others):
        if self.layer.groups > 1 or [tuple(axis[2:5]) for axis in axes] not in ([(4, 1, 1)] * 2, [(6, 1, 1)] * 2):
            raise ArgumentError("Winograd's convolution takes 4x4 or 6x6 weights, and no stride, dilation or groups")
        self.scratch_size = winograd_scratch(self.layer, self.threads)

    cdef int run(self, void** pointers, char* scratch) noexcept nogil:
        convolve_winograd(self.layer, <float**>pointers, scratch, self.threads)
        return 0


@cython.final
cdef class DepthwiseConvolution(PanelLayer):
    """A convolution with one input and one output in each group."""

    def weight_count(self, groups, inputs, outputs, taps):
        if (inputs, outputs) != (1, 1):
            raise ArgumentError("a depthwise convolution has one channel in each group")
        return -(-groups // 16) * 16 * taps

    cdef int run(self, void** pointers, char* scratch) noexcept nogil:
        convolve_depthwise(self.layer, <float**>pointers, self.threads)
        return 0


@cython.final
cdef class Overlaps(PanelLayer):
    """The second half of a transposed convolution. Its inputs are the products of each tap, in whole panels."""

    def weight_count(self, groups, inputs, outputs, taps):
        if inputs != taps * -(-outputs // 16) * 16:
            raise ArgumentError("each tap needs whole panels of products")
        return 0

    cdef int run(self, void** pointers, char* scratch) noexcept nogil:
        add_overlaps(self.layer, <float**>pointers, self.threads)
        return 0


@cython.final
cdef class Pointwise(PanelLayer):
    """The post-ops alone, in one pass. It has no axes, and one channel in each group."""

    def __cinit__(self, channels, list axes, *others):
        if axes or (self.layer.inputs, self.layer.outputs) != (1, 1):
            raise ArgumentError("steps alone take no axes, and one channel in each group")

    def weight_count(self, groups, inputs, outputs, taps):
        return 0

    cdef int run(self, void** pointers, char* scratch) noexcept nogil:
        apply_steps(self.layer, <float**>pointers, self.threads)
        return 0
