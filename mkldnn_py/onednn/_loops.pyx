"""Our own routines over strided views: copy, fill and elementwise functions."""

cimport cython
cimport numpy as cnp
from libc.math cimport sqrt
from libc.stdint cimport int64_t
from libc.string cimport memcpy

cimport mkldnn_py.onednn._routine as routine
cimport mkldnn_py.onednn._strided as strided

from mkldnn_py.errors import ArgumentError
from mkldnn_py.values.views import joint_axes

cnp.import_array()


cdef list checked_axes(routine.Routine owner, views, itemsizes, int written):
    """Declare an argument for each view. Return their axes as (size, strides in bytes), or None if they are empty."""
    axes = [(int(size), [int(stride) * itemsize for stride, itemsize in zip(strides, itemsizes, strict=True)])
            for size, strides in joint_axes(views, written)]
    if len(axes) > kMaxAxes:
        raise ArgumentError(f"a loop has at most {kMaxAxes} axes, not {len(axes)}")
    empty = any([size < 1 for size, _ in axes])
    for index, (view, itemsize) in enumerate(zip(views, itemsizes)):
        spans = [(size - 1) * strides[index] for size, strides in axes]
        start = int(view.offset) * itemsize
        if not empty and start + sum([span for span in spans if span < 0]) < 0:
            raise ArgumentError(f"{view} begins before its array")
        owner.declare(0 if empty else start + sum([span for span in spans if span > 0]) + itemsize, index == written)
    return None if empty else axes


@cython.final
cdef class Copy(routine.Routine):
    """Copies one `View` to another of its shape, bit for bit. It takes the source, then the destination."""

    cdef strided.Box box
    cdef int64_t source_start, target_start

    def __cinit__(self, source, target, int itemsize):
        if itemsize not in (1, 2, 4, 8):
            raise ArgumentError(f"cannot copy elements of {itemsize} bytes")
        axes = checked_axes(self, (source, target), (itemsize, itemsize), 1)
        if axes is not None:
            self.source_start, self.target_start = source.offset * itemsize, target.offset * itemsize
            self.box.itemsize, self.box.rank = itemsize, len(axes)
            for index, (size, strides) in enumerate(axes):
                self.box.axes[index] = strided.Axis(size, strides[0], strides[1])
            strided.simplify(self.box)

    cdef int run(self, void** pointers, char* scratch) noexcept nogil:
        cdef char** arrays = <char**>pointers
        if self.box.rank:
            strided.copy(self.box, arrays[0] + self.source_start, arrays[1] + self.target_start, self.threads)
        return 0


@cython.final
cdef class Fill(routine.Routine):
    """Fills the first `size` bytes of its one argument with a `pattern`, which is the bytes of one element."""

    cdef unsigned char pattern[64]

    def __cinit__(self, size, bytes pattern not None):
        if len(pattern) not in (1, 2, 4, 8):
            raise ArgumentError(f"cannot fill with elements of {len(pattern)} bytes")
        self.declare(size, True)
        self.pattern = list(pattern * (64 // len(pattern)))

    cdef int run(self, void** pointers, char* scratch) noexcept nogil:
        cdef char* target = <char*>pointers[0]
        cdef Py_ssize_t line, lines = self.arguments[0].extent // 64, rest = self.arguments[0].extent % 64
        for line in range(lines):
            memcpy(target + 64 * line, self.pattern, 64)
        if rest:
            memcpy(target + 64 * lines, self.pattern, rest)
        return 0


cdef Loop loop_for(str name, dtypes) except? NULL:
    signature = " ".join([name, *[f"{dtype.kind}{dtype.itemsize}" for dtype in dtypes]])
    return find_loop(signature.encode()) if " " not in name else <Loop>NULL


def has_loop(str name not None, dtypes):
    """Tell whether `Elementwise` takes this function and these types."""
    return loop_for(name, dtypes) != NULL


@cython.final
cdef class Elementwise(routine.Routine):
    """Applies a function of native/simd/loops.cpp to `views` of one shape. The result comes first, then the operands.

    The result may be an operand too, if both views are the same.
    """

    cdef Job job
    cdef int64_t starts[4]

    def __cinit__(self, str name not None, views, dtypes, float alpha=0, float beta=0):
        cdef int array
        self.job.parameters = Parameters(alpha, beta)
        self.job.loop, self.job.arrays = loop_for(name, dtypes), len(dtypes)
        if self.job.loop == NULL:
            raise ArgumentError(f"there is no loop for {name} on {dtypes}")
        axes = checked_axes(self, views, [dtype.itemsize for dtype in dtypes], 0)
        if axes is None:
            return
        axes += [(1, [0] * len(views))] * (2 - len(axes))
        self.job.rank = len(axes)
        for array in range(self.job.arrays):
            self.starts[array] = views[array].offset * dtypes[array].itemsize
            for index, (size, strides) in enumerate(axes):
                self.job.axes[index].size, self.job.axes[index].strides[array] = size, strides[array]

    cdef int run(self, void** pointers, char* scratch) noexcept nogil:
        cdef char* arrays[4]
        cdef int array
        if self.job.rank:
            for array in range(self.job.arrays):
                arrays[array] = <char*>pointers[array] + self.starts[array]
            run_job(self.job, arrays, self.threads)
        return 0


cdef const float* floats_of(cnp.ndarray values, Py_ssize_t count) except? NULL:
    if values is None:
        return NULL
    is_plain = cnp.PyArray_TYPE(values) == cnp.NPY_FLOAT32 and cnp.PyArray_ISCARRAY_RO(values)
    if not is_plain or cnp.PyArray_SIZE(values) != count:
        raise ArgumentError(f"expected {count} contiguous float32 values")
    return <const float*>values.data


def normalizing(weight, bias, cnp.ndarray mean not None, cnp.ndarray variance not None, double epsilon):
    """Return `BatchNorm.scale_and_shift` as float32, in a tenth of the time, for those who need it on every call."""
    cdef cnp.npy_intp channel, count = cnp.PyArray_SIZE(mean)
    cdef const float* weights = floats_of(weight, count)
    cdef const float* biases = floats_of(bias, count)
    cdef const float* means = floats_of(mean, count)
    cdef const float* variances = floats_of(variance, count)
    cdef cnp.ndarray scale = cnp.PyArray_EMPTY(1, &count, cnp.NPY_FLOAT32, 0)
    cdef cnp.ndarray shift = cnp.PyArray_EMPTY(1, &count, cnp.NPY_FLOAT32, 0)
    cdef double factor
    for channel in range(count):
        with cython.cdivision(True):
            factor = (weights[channel] if weights else 1) / sqrt(variances[channel] + epsilon)
        (<float*>scale.data)[channel] = factor
        (<float*>shift.data)[channel] = (biases[channel] if biases else 0) - means[channel] * factor
    return scale, shift
