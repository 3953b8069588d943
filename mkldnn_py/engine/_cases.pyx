"""`Cases`: the programs of one network, and the way of a call through the first that fits its sizes.

A call gives the programs' formulas these numbers for each input in turn: its rank, its sizes and, if it is a setting,
its elements as signed integers of their bits.
"""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t
from libcpp.vector cimport vector

cimport mkldnn_py.engine._engine as engine
cimport mkldnn_py.engine._memory as memory
from mkldnn_py.engine._program cimport Program, Stopwatch, start_of
from mkldnn_py.values._arrays cimport wrap

from mkldnn_py.errors import ArgumentError
from mkldnn_py.values import limits
from mkldnn_py.values.arguments import require_memory

cnp.import_array()

cdef Py_ssize_t SETTING_ELEMENTS = limits.SETTING_ELEMENTS
cdef double MODEST_BYTES = 64 << 20  # which any machine has


@cython.final
cdef class Case:
    """A program whose arguments are inputs and then `results`: for each a type, and the formulas of its sizes.

    `drops_nan` says that a step can turn NaN into a number without the engine's notice. `notes` are the owner's.
    """

    cdef Program program
    cdef list dtypes
    cdef vector[vector[size_t]] shapes
    cdef bint drops_nan
    cdef readonly object notes

    def __cinit__(self, Program program not None, results, bint drops_nan, notes):
        cdef cnp.dtype dtype
        self.program, self.dtypes, self.drops_nan, self.notes = program, [], drops_nan, notes
        for dtype, shape in results:
            self.dtypes.append(dtype)
            self.shapes.push_back(shape)
            are_known = all([formula < program.program.formulas.size() for formula in self.shapes.back()])
            if dtype is None or dtype.hasobject or self.shapes.back().size() > 64 or not are_known:
                raise ArgumentError("a result needs a type of numbers, and formulas for up to 64 sizes")

    cdef list new_results(self, engine.Frame* frame):
        cdef cnp.npy_intp[64] dims
        cdef size_t index
        cdef double total = frame.extent(engine.kWorkspace).bytes
        cdef memory.Block block
        for index in range(self.shapes.size()):
            total += self.read_shape(frame, index, dims)
        if total > MODEST_BYTES:
            require_memory(int(min(total, 1e30)), "these inputs")
        results = []
        for index in range(self.shapes.size()):
            block = memory.new_block(<size_t>self.read_shape(frame, index, dims))
            results.append(wrap(block.data, self.shapes[index].size(), dims, NULL, self.dtypes[index], block, True))
        return results

    cdef double read_shape(self, engine.Frame* frame, size_t index, cnp.npy_intp* dims) except -1:
        """Return the bytes of a result. A double holds them exactly if any machine can."""
        cdef double nbytes = cnp.PyDataType_ELSIZE(<cnp.dtype>self.dtypes[index]), spanned = nbytes
        cdef size_t axis
        for axis in range(self.shapes[index].size()):
            dims[axis] = frame.values()[self.shapes[index][axis]]
            nbytes, spanned = nbytes * dims[axis], spanned * max(dims[axis], 1)
            if dims[axis] < 0 or spanned > 9e18:
                raise ArgumentError("a result would have a size below 0, or past the limit of 2**63 bytes")
        return nbytes


cdef int64_t element_of(cnp.ndarray array, Py_ssize_t index) noexcept:
    cdef Py_ssize_t itemsize = cnp.PyArray_ITEMSIZE(array)
    if itemsize <= 2:
        return (<int8_t*>array.data)[index] if itemsize == 1 else (<int16_t*>array.data)[index]
    return (<int32_t*>array.data)[index] if itemsize == 4 else (<int64_t*>array.data)[index]


cdef class Cases:
    """Takes the name and the type of each input, and the names of the settings and of the inputs that may be `written`.

    A subclass gives `add_case(arrays)`, for inputs that no case fits, and `check_nan(case, arrays, results)`, for a
    call in which a NaN may have become a number.
    """

    cdef tuple names, dtypes
    cdef vector[char] are_settings, are_written
    cdef public tuple cases

    def __init__(self, dict inputs not None, settings, written=()):
        self.names, self.dtypes, self.cases = tuple(inputs), tuple([<cnp.dtype?>x for x in inputs.values()]), ()
        self.are_settings = [name in settings for name in inputs]
        self.are_written = [name in written for name in inputs]

    def in_order(self, tuple positional not None, named):
        """Return the inputs of a call as a list, or None if one is missing or has to be converted."""
        cdef list arrays = list(positional)
        cdef Py_ssize_t index
        if len(positional) + len(named) != len(self.names):
            return None
        for index in range(len(positional), len(self.names)):
            arrays.append(named.get(self.names[index]))
        return arrays if self.are_ready(arrays) else None

    cdef bint are_ready(self, list arrays) except -1:
        cdef Py_ssize_t index
        for index in range(len(self.names)):
            x = arrays[index]
            if type(x) is not cnp.ndarray or not cnp.PyArray_ISCARRAY_RO(x):
                return False
            if not cnp.PyArray_EquivTypes((<cnp.ndarray>x).descr, <cnp.dtype>self.dtypes[index]):
                return False
        return True

    cdef Case find(self, list arrays, engine.Frame** frame):
        """Return the case for these inputs, and take one of its frames."""
        cdef vector[int64_t] given
        cdef cnp.ndarray x
        cdef Case case
        cdef Py_ssize_t index, position
        if len(arrays) != len(self.names) or not self.are_ready(arrays):
            raise ArgumentError("it takes a contiguous array of the right type for each input")
        given.reserve(5 * len(arrays))
        for index, x in enumerate(arrays):
            given.push_back(x.ndim)
            given.insert(given.end(), x.shape, x.shape + x.ndim)
            if self.are_settings[index] and cnp.PyArray_SIZE(x) <= SETTING_ELEMENTS:
                for position in range(cnp.PyArray_SIZE(x)):
                    given.push_back(element_of(x, position))
        for case in self.cases:
            if frame_for(case, given, frame):
                return case
        if frame_for(case := self.add_case(arrays), given, frame):
            return case
        raise ArgumentError("a size that follows from these inputs is past the limit of 2**63")

    def sized_for(self, list arrays not None):
        """Return the case for these inputs, its formulas' values, and what each step adds to its kernel's name."""
        cdef engine.Frame* frame
        cdef Case case = self.find(arrays, &frame)
        try:
            variants = [frame.variant(step).decode() for step in range(case.program.program.steps.size())]
            return case, frame.values(), variants
        finally:
            case.program.idle.push_back(frame)

    def run(self, list arrays not None, Stopwatch watch=None):
        """Return the results for inputs that are `in_order`."""
        cdef engine.Frame* frame
        cdef Case case = self.find(arrays, &frame)
        cdef Py_ssize_t index
        try:
            results = case.new_results(frame)
            arguments = arrays + results
            if <size_t>len(arguments) + 1 != frame.arguments.size():
                raise ArgumentError("the program has another number of inputs and results")
            frame.arguments[engine.kWorkspace] = NULL
            for index in range(len(arguments)):
                if index < len(arrays) and frame.extent(index + 1).is_written and not self.are_written[index]:
                    raise ArgumentError("the program writes to an input")
                frame.arguments[index + 1] = start_of(arguments[index], frame.extent(index + 1), index)
            case.program.launch_in(frame, arguments, watch)
        except ArgumentError:
            if frame.has_dropped_nan():
                self.check_nan(case, arrays, [])  # which names an input that is to blame
            raise
        finally:
            has_dropped_nan = frame.has_dropped_nan()
            case.program.idle.push_back(frame)
        if has_dropped_nan or case.drops_nan:
            self.check_nan(case, arrays, results)
        return results


cdef bint frame_for(Case case, const vector[int64_t]& given, engine.Frame** frame) except -1:
    frame[0] = case.program.take_frame(&given)
    return frame[0] != NULL
