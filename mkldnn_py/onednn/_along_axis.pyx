"""Our own routines along the middle axis of a dense ``(outer, length, inner)`` array, and pooling."""

cimport cython
from libc.stdint cimport int64_t
from libcpp.vector cimport vector

cimport mkldnn_py.onednn._routine as routine

from math import prod

from mkldnn_py.errors import ArgumentError
from mkldnn_py.values import limits
from mkldnn_py.values.arguments import integer


cdef extern from "along_axis.h" namespace "along_axis" nogil:
    struct Extent:
        int64_t outer
        int64_t length
        int64_t inner
    enum Statistic:
        kSum
        kMean
        kMeanSquare
        kMax
        kMin
    struct PoolingAxis "along_axis::Pooling::Axis":
        int64_t size
        int64_t result
        int64_t kernel
        int64_t stride
        int64_t dilation
        int64_t before
        int64_t after
    struct Pooling:
        int64_t outer
        int64_t inner
        PoolingAxis axes[3]
        int64_t source_stride
        int64_t result_stride
        bint is_max
        bint counts_padding
        bint is_of_bytes
    void softmax "FOR_THIS_CPU(along_axis::softmax)"(const Extent&, const float* x, float* result, int threads)
    void normalize "FOR_THIS_CPU(along_axis::normalize)"(
        const Extent&, float epsilon, bint centres, const float* x, const float* scale, const float* shift,
        float* result, int threads)
    void reduce "FOR_THIS_CPU(along_axis::reduce)"(const Extent&, Statistic, const float* x, float* result, int threads)
    void interpolate "FOR_THIS_CPU(along_axis::interpolate)"(
        const Extent&, int64_t count, int64_t taps, const int64_t* positions, const float* weights, const float* x,
        float* result, int threads)
    void pool "FOR_THIS_CPU(along_axis::pool)"(const Pooling&, const void* x, void* result, int threads)
    bint gather(const Extent&, int64_t count, const int64_t* indices, const char* x, char* result, int threads)
    void running_sum(const Extent&, const int64_t* x, int64_t* result)

cdef dict STATISTICS = {"sum": kSum, "mean": kMean, "mean_square": kMeanSquare, "max": kMax, "min": kMin}


cdef object positive(size):
    return integer(size, "a size", "kernel", 1)


cdef class AlongAxis(routine.Routine):
    """The base of routines whose first argument is the array of an `extent`, and whose last is the result."""

    cdef Extent extent

    cdef int declare_arrays(self, extent, itemsize, result_length, others=()) except -1:
        outer, length, inner = map(positive, extent)
        self.declare(outer * length * inner * itemsize, False)
        for nbytes in others:
            self.declare(nbytes, False)
        self.declare(outer * positive(result_length or length) * inner * itemsize, True)
        self.extent = Extent(outer, length, inner)
        return 0


@cython.final
cdef class Softmax(AlongAxis):
    def __cinit__(self, extent):
        self.declare_arrays(extent, 4, None)

    cdef int run(self, void** arrays, char* scratch) noexcept nogil:
        softmax(self.extent, <float*>arrays[0], <float*>arrays[1], self.threads)
        return 0


@cython.final
cdef class Normalize(AlongAxis):
    """Layer normalization of rows, or RMS normalization. It takes them, a scale, a shift and the result."""

    cdef float epsilon
    cdef bint centres

    def __cinit__(self, rows, length, float epsilon, bint centres):
        length = positive(length)
        self.declare_arrays((rows, length, 1), 4, None, [4 * length] * 2)
        self.epsilon, self.centres = epsilon, centres

    cdef int run(self, void** pointers, char* scratch) noexcept nogil:
        cdef float** arrays = <float**>pointers
        normalize(self.extent, self.epsilon, self.centres, arrays[0], arrays[1], arrays[2], arrays[3], self.threads)
        return 0


@cython.final
cdef class Reduce(AlongAxis):
    """The sum, mean, mean_square, max or min."""

    cdef Statistic statistic

    def __cinit__(self, extent, statistic):
        self.declare_arrays(extent, 4, 1)
        self.statistic = STATISTICS[statistic]

    cdef int run(self, void** arrays, char* scratch) noexcept nogil:
        reduce(self.extent, self.statistic, <float*>arrays[0], <float*>arrays[1], self.threads)
        return 0


@cython.final
cdef class Interpolate(AlongAxis):
    """Each new position is a weighted sum of old ones. `positions` and `weights` have a row for each."""

    cdef vector[int64_t] positions
    cdef vector[float] weights
    cdef int64_t count, taps

    def __cinit__(self, extent, positions, weights):
        self.count, self.taps = map(positive, positions.shape)
        self.declare_arrays(extent, 4, self.count)
        self.positions, self.weights = positions.ravel().tolist(), weights.ravel().tolist()
        if not self.positions.size() == self.weights.size() == int(self.count) * int(self.taps):
            raise ArgumentError("each position needs a weight")
        for position in self.positions:
            if not 0 <= position < self.extent.length:
                raise ArgumentError(f"position {position} is outside an axis of {self.extent.length}")

    cdef int run(self, void** arrays, char* scratch) noexcept nogil:
        interpolate(self.extent, self.count, self.taps, self.positions.data(), self.weights.data(),
                    <float*>arrays[0], <float*>arrays[1], self.threads)
        return 0


@cython.final
cdef class Gather(AlongAxis):
    """Picks `count` positions. It takes the array, whose `inner` size counts bytes, int64 indices and the result."""

    cdef int64_t count

    def __cinit__(self, extent, count):
        count = positive(count)
        self.declare_arrays(extent, 1, count, [8 * count])
        self.count = count

    cdef int run(self, void** arrays, char* scratch) noexcept nogil:
        if gather(self.extent, self.count, <int64_t*>arrays[1], <char*>arrays[0], <char*>arrays[2], self.threads):
            return 0
        return routine.INDEX_OUT_OF_RANGE


@cython.final
cdef class RunningSum(AlongAxis):
    """The cumulative sum of int64."""

    def __cinit__(self, extent):
        self.declare_arrays(extent, 8, None)

    cdef int run(self, void** arrays, char* scratch) noexcept nogil:
        running_sum(self.extent, <int64_t*>arrays[0], <int64_t*>arrays[1])
        return 0


@cython.final
cdef class Pool(routine.Routine):
    """Max or average pooling of ``(outer, up to three axes, inner)``.

    Each of `axes` is the size, the result's size, the kernel, stride, dilation, and the padding before and after.
    `pitches` are the elements between two positions of the source, and of the result. Bytes are for the maximum only.
    """

    cdef Pooling pooling

    def __cinit__(self, outer, list axes not None, inner, pitches, bint is_max, bint counts_padding, bint of_bytes):
        rows = [(1, 1, 1, 1, 1, 0, 0)] * (3 - len(axes))
        for size, result, kernel, stride, dilation, before, after in axes:
            steps = [integer(value, "a step", "pooling", 1, limits.GEOMETRY) for value in (kernel, stride, dilation)]
            pads = [integer(value, "padding", "pooling", 0, limits.GEOMETRY) for value in (before, after)]
            rows.append((positive(size), integer(result, "a size", "pooling", 1, 2**40), *steps, *pads))
        outer, inner = positive(outer), positive(inner)
        depth, height, width = rows
        for side in (0, 1):
            pitch = integer(pitches[side], "a pitch", "pooling", inner, 2**40)
            count = (outer * prod([row[side] for row in rows]) - 1) * pitch + inner
            self.declare(count if of_bytes else 4 * count, side == 1)
        self.pooling.source_stride, self.pooling.result_stride = pitches
        for index, row in enumerate((depth, height, width)):
            self.pooling.axes[index] = PoolingAxis(row[0], row[1], row[2], row[3], row[4], row[5], row[6])
        self.pooling.outer, self.pooling.inner = outer, inner
        self.pooling.is_max, self.pooling.counts_padding, self.pooling.is_of_bytes = is_max, counts_padding, of_bytes

    cdef int run(self, void** arrays, char* scratch) noexcept nogil:
        pool(self.pooling, arrays[0], arrays[1], self.threads)
        return 0
