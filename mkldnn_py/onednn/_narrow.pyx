"""Our own layers on u8 and s8, and on bfloat16. native/narrow.h says how they work."""

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int8_t, int64_t, uint8_t

cimport mkldnn_py.onednn._panels as panels
cimport mkldnn_py.onednn._routine as routine

from mkldnn_py.errors import ArgumentError
from mkldnn_py.values.arguments import integer


cdef extern from "cpu.h" namespace "cpu" nogil:
    bint has_vnni()
    bint has_bfloat()


cdef extern from "narrow.h" namespace "narrow" nogil:
    enum:
        kNone
    enum Type:
        kFloat
        kByte
        kBfloat
        kInteger
        kAbsent
    struct Grid:
        float inverse
        float low
        float high
    struct Stage:
        int scale
        int scale_step
        int shift
        bint requantizes
        Grid inner
        float inner_scale
        int residual
        Type residual_type
        float residual_scale
        float residual_zero
        Type result_type
        Grid outer
        int zero
    struct Layer:
        panels.Layer shape
        bint is_bfloat
        bint has_weight_zeros
        Stage head
        Stage tail
    void survey "FOR_THIS_CPU(narrow::survey)"(const int8_t*, int64_t panels, int64_t words, char* result, int threads)
    bint suits_amx(const Layer&)
    int64_t convolution_scratch "FOR_THIS_CPU(narrow::convolution_scratch)"(const Layer&, int threads)
    void convolve "FOR_THIS_CPU(narrow::convolve)"(const Layer&, char** arguments, char* scratch, int threads)
    int64_t depthwise_scratch(int64_t channels)
    void convolve_depthwise "FOR_THIS_CPU(narrow::convolve_depthwise)"(const Layer&, char**, char* scratch, int threads)
    void quantize_by_range "FOR_THIS_CPU(narrow::quantize_by_range)"(
        const float* x, int64_t count, uint8_t* result, float* scale, uint8_t* zero, int threads)
    void look_up "FOR_THIS_CPU(narrow::look_up)"(const uint8_t* x, int64_t count, const uint8_t*, uint8_t*, int threads)

# By NumPy's names: the code and the size.
cdef dict TYPES = {"float32": (kFloat, 4), "uint8": (kByte, 1), "bfloat16": (kBfloat, 2), "int32": (kInteger, 4)}
MOST_DEPTHWISE_TAPS = 2**24 // 255**2


def has_instructions_for(str type_name not None):
    """Tell whether this CPU multiplies int8 or bfloat16 by an instruction of its own."""
    return has_bfloat() if type_name == "bfloat16" else has_vnni()


cdef Stage plain_stage() noexcept:
    cdef Grid whole = Grid(1, -INFINITY, INFINITY)
    return Stage(kNone, 0, kNone, False, whole, 1, kNone, kAbsent, 1, 0, kFloat, whole, 0)


cdef class NarrowLayer(routine.Routine):
    """The base of these layers, whose first three parameters are those of a `PanelLayer`.

    They take the source, the weights, their survey, the zero point of the source, those of the weights, the result,
    and the operands of a `Finishing`.
    """

    cdef Layer layer

    cdef int declare_result(self, finishing, positions, elements) except -1:
        cdef Stage* head = &self.layer.head
        cdef Stage* last = &self.layer.tail if finishing.steps else head
        channels = int(self.layer.shape.groups * self.layer.shape.outputs)
        sizes = {"scalar": 1, "channel": channels, "full": positions * channels}

        def operand(kind, itemsize=4):
            if kind is None:
                return kNone
            self.declare(itemsize * sizes[kind], False)
            return self.arguments.size() - 1

        if len(finishing.steps) > panels.kMaxSteps or finishing.residual_type not in (None, *list(TYPES)[:3]):
            raise ArgumentError(f"cannot fuse {finishing}")
        self.layer.head = self.layer.tail = plain_stage()
        last.result_type, itemsize = TYPES[finishing.result_type]
        last.outer, last.zero = Grid(finishing.outer[0], finishing.outer[1], finishing.outer[2]), finishing.zero
        self.declare(itemsize * elements, True)
        head.scale, head.scale_step = operand(finishing.scale), finishing.scale != "scalar"
        head.shift = operand("channel" if finishing.shifts else None)
        if finishing.inner is not None:
            head.requantizes, head.inner_scale = True, 1 / finishing.inner[0]
            head.inner = Grid(finishing.inner[0], finishing.inner[1], finishing.inner[2])
        if finishing.residual_type is not None:
            head.residual_type, itemsize = TYPES[finishing.residual_type]
            head.residual = operand("full", itemsize)
            head.residual_scale, head.residual_zero = finishing.residual_scale, finishing.residual_zero
        for index, step in enumerate(finishing.steps):
            self.layer.shape.epilogue.steps[index] = panels.step_for(step, operand(step.operand), channels)
        self.layer.shape.epilogue.count = len(finishing.steps)
        return 0


@cython.final
cdef class NarrowConvolution(NarrowLayer):
    """A convolution or a linear layer. Its inputs and the pitch of its source count words."""

    def __cinit__(self, channels, list axes not None, pitches, finishing, bint is_bfloat, bint has_weight_zeros):
        source, taps, positions, result = panels.describe(&self.layer.shape, channels, axes, pitches)
        _, groups, inputs, outputs = map(int, channels)
        count, words = groups * -(-outputs // 16), taps * inputs
        self.layer.is_bfloat, self.layer.has_weight_zeros = is_bfloat, has_weight_zeros
        for nbytes in (4 * source, 64 * count * words, 0 if is_bfloat else count * (64 + words), int(not is_bfloat)):
            self.declare(nbytes, False)
        self.declare(groups * outputs * has_weight_zeros, False)
        self.declare_result(finishing, positions, result)
        self.scratch_size = convolution_scratch(self.layer, self.threads)

    @property
    def uses_amx(self):
        return suits_amx(self.layer)

    cdef int run(self, void** pointers, char* scratch) noexcept nogil:
        convolve(self.layer, <char**>pointers, scratch, self.threads)
        return 0


@cython.final
cdef class NarrowDepthwise(NarrowLayer):
    """A convolution of bytes with one channel in each group. Its weights are float panels, less their zero points."""

    def __cinit__(self, channels, list axes not None, pitches, finishing):
        source, taps, positions, result = panels.describe(&self.layer.shape, channels, axes, pitches)
        if tuple(channels[2:]) != (1, 1) or taps > MOST_DEPTHWISE_TAPS:
            raise ArgumentError(f"a depthwise layer has one channel in a group, and at most {MOST_DEPTHWISE_TAPS} taps")
        for nbytes in (source, 64 * -(-int(channels[1]) // 16) * taps, 0, 1, 0):
            self.declare(nbytes, False)
        self.declare_result(finishing, positions, result)
        self.scratch_size = self.threads * depthwise_scratch(self.layer.shape.groups)

    cdef int run(self, void** pointers, char* scratch) noexcept nogil:
        convolve_depthwise(self.layer, <char**>pointers, scratch, self.threads)
        return 0


@cython.final
cdef class WeightSurvey(routine.Routine):
    """Takes `count` s8 panels of so many `words`, and room for 64 bytes and one for each word of each."""

    cdef int64_t count, words

    def __cinit__(self, count, words):
        count, words = integer(count, "a size", "kernel", 1), integer(words, "a size", "kernel", 1)
        self.declare(64 * count * words, False)
        self.declare(count * (64 + words), True)
        self.count, self.words = count, words

    cdef int run(self, void** pointers, char* scratch) noexcept nogil:
        survey(<int8_t*>pointers[0], self.count, self.words, <char*>pointers[1], self.threads)
        return 0


@cython.final
cdef class QuantizeByRange(routine.Routine):
    """Takes `count` floats, and gives as many bytes, their scale and their zero point."""

    def __cinit__(self, count):
        self.declare(4 * integer(count, "a size", "kernel", 1), False)
        for nbytes in (count, 4, 1):
            self.declare(nbytes, True)

    cdef int run(self, void** arrays, char* scratch) noexcept nogil:
        quantize_by_range(
            <float*>arrays[0], self.arguments[1].extent, <uint8_t*>arrays[1], <float*>arrays[2], <uint8_t*>arrays[3],
            self.threads)
        return 0


@cython.final
cdef class LookUp(routine.Routine):
    """Takes `count` bytes and a table of 256, and gives as many bytes."""

    def __cinit__(self, count):
        for index, nbytes in enumerate((integer(count, "a size", "kernel", 1), 256, count)):
            self.declare(nbytes, index == 2)

    cdef int run(self, void** arrays, char* scratch) noexcept nogil:
        look_up(<uint8_t*>arrays[0], self.arguments[0].extent, <uint8_t*>arrays[1], <uint8_t*>arrays[2], self.threads)
        return 0
