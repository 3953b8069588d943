"""`Routine`: prepared work that runs on pointers, without Python or the GIL. `Sequence` joins many into one.

Each routine declares how many bytes it uses of each argument, and which it writes. That is checked when routines are
joined and when arrays are passed, so a mistake in Python code cannot reach other memory.
"""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject
from libcpp.vector cimport vector

cimport mkldnn_py.onednn._dnnl as c
cimport mkldnn_py.onednn._file_guard as file_guard
cimport mkldnn_py.onednn._jit as jit
cimport mkldnn_py.onednn._memory as memory
cimport mkldnn_py.onednn._runtime as runtime

from mkldnn_py.errors import AllocationError, ArgumentError, OutOfRangeError
from mkldnn_py.values import limits

cnp.import_array()

cdef enum:
    MAX_MEMBER_ARGUMENTS = 64
    IN_WORKSPACE = -1
    IN_CONSTANT = -2


cdef Py_ssize_t reach(cnp.ndarray array) noexcept:
    """Return how many bytes lie from the first element of `array` to the end of its last, or 0 if it runs backwards."""
    cdef Py_ssize_t span = cnp.PyArray_ITEMSIZE(array)
    cdef int axis
    for axis in range(array.ndim):
        if array.shape[axis] == 0 or (array.shape[axis] > 1 and array.strides[axis] < 0):
            return 0
        span += (array.shape[axis] - 1) * array.strides[axis]
    return 0 if cnp.PyDataType_FLAGS(array.descr) & 1 else span  # Python objects are no bytes of ours


cdef class Routine:
    """Work that is prepared for one set of shapes, types and layouts. Any number of threads may run it at once."""

    def __cinit__(self, *args, **kwargs):
        self.threads = runtime.thread_count()

    cdef int declare(self, extent, bint written) except -1:
        """Add an argument."""
        if not 0 <= extent <= limits.TENSOR_BYTES:
            raise ArgumentError(f"an array of {extent:,} bytes is past the limit")
        self.arguments.push_back(Argument(extent, written))
        return 0

    cdef int run(self, void** pointers, char* scratch) noexcept nogil:
        """Do the work, and return oneDNN's status. `scratch` is `scratch_size` bytes, 64-byte aligned."""
        return c.dnnl_success

    cdef int launch(self, void** pointers) except -1:
        """Run with scratch space of its own, the right team of threads, and the GIL released."""
        cdef char* scratch = NULL
        runtime.require_room_for_team(self.threads)
        if self.generates_late:
            jit.require_room_for_code()
        if self.scratch_size:
            scratch = <char*>memory.allocate(self.scratch_size)
            if scratch == NULL:
                raise AllocationError(f"cannot allocate {self.scratch_size:,} bytes of scratch space")
        with nogil:
            saved = runtime.enter_team(self.threads)
            status = self.run(pointers, scratch)
            runtime.leave_team(saved)
            memory.release(scratch, self.scratch_size)
        if status == INDEX_OUT_OF_RANGE:
            raise OutOfRangeError("an index is out of range")
        runtime.check(<c.dnnl_status_t>status, "run a kernel")
        self.generates_late = False
        return 0

    def execute(self, *arrays):
        """Run on the memory of `arrays`, from the first element of each on. One that is not used may be None."""
        cdef vector[void*] pointers
        cdef size_t index
        cdef Argument needed
        cdef cnp.ndarray array
        if <size_t>len(arrays) != self.arguments.size():
            raise ArgumentError(f"the routine takes {self.arguments.size()} arrays, not {len(arrays)}")
        pointers.resize(self.arguments.size())
        for index in range(self.arguments.size()):
            array, needed = arrays[index], self.arguments[index]
            if not needed.extent:
                continue
            if array is None or reach(array) < needed.extent or (needed.written and not cnp.PyArray_ISWRITEABLE(array)):
                kind = "writable bytes" if needed.written else "bytes"
                raise ArgumentError(f"argument {index} of the routine must span {needed.extent} {kind}")
            pointers[index] = array.data
            file_guard.confirm_at(array.data)
        self.launch(pointers.data())
        for index in range(pointers.size()):
            file_guard.confirm_at(pointers[index])


cdef struct Reference:
    int slot  # an argument of the sequence, IN_WORKSPACE or IN_CONSTANT
    size_t offset  # for a constant, its address


cdef struct Member:
    PyObject* routine
    size_t first_reference
    size_t count


@cython.final
cdef class Sequence(Routine):
    """Routines that run one after another.

    Parameters
    ----------
    count : int
        The number of its own arguments.
    calls : sequence of (Routine, sequence of (base, offset))
        A base is the index of an argument, an array that the sequence keeps and only reads, or None for its
        workspace, which each run has to itself.
    """

    cdef vector[Member] members
    cdef vector[Reference] references
    cdef size_t workspace_size
    cdef list held

    def __cinit__(self, unsigned short count, calls):
        cdef Routine routine
        cdef size_t index
        self.held, self.threads = [], 1
        self.arguments.resize(count)
        for routine, places in calls:
            places = tuple(places)
            if not <size_t>len(places) == routine.arguments.size() <= MAX_MEMBER_ARGUMENTS:
                raise ArgumentError(f"a routine of {routine.arguments.size()} arguments was given {len(places)}")
            self.held.append(routine)
            self.members.push_back(Member(<PyObject*>routine, self.references.size(), len(places)))
            for index, (base, offset) in enumerate(places):
                self.refer(base, offset, routine.arguments[index])
            self.scratch_size = max(self.scratch_size, routine.scratch_size)
            self.threads = max(self.threads, routine.threads)
            self.generates_late |= routine.generates_late
        self.workspace_size = (self.workspace_size + 63) // 64 * 64
        self.scratch_size += self.workspace_size

    cdef int refer(self, base, offset, Argument needed) except -1:
        cdef Py_ssize_t start = offset, end
        cdef int slot
        if not 0 <= start <= limits.TENSOR_BYTES:
            raise ArgumentError(f"an offset of {start:,} bytes is past the limit")
        end = start + needed.extent if needed.extent else 0
        if base is None:
            self.workspace_size = max(self.workspace_size, <size_t>end)
            self.references.push_back(Reference(IN_WORKSPACE, start))
        elif isinstance(base, cnp.ndarray):
            if (end and needed.written) or reach(base) < end:
                raise ArgumentError(f"a constant must span {end} bytes, and cannot be written")
            self.held.append(base)
            self.references.push_back(Reference(IN_CONSTANT, <size_t>(<cnp.ndarray>base).data + start))
        else:
            slot = base
            if not 0 <= slot < <int>self.arguments.size() or end > limits.TENSOR_BYTES:
                raise ArgumentError(f"the sequence has no argument {slot} of {end:,} bytes")
            self.arguments[slot].extent = max(self.arguments[slot].extent, end)
            self.arguments[slot].written |= needed.written
            self.references.push_back(Reference(slot, start))
        return 0

    cdef int run(self, void** pointers, char* scratch) noexcept nogil:
        cdef void* resolved[MAX_MEMBER_ARGUMENTS]
        cdef Reference reference
        cdef size_t index, base
        cdef int status
        for member in self.members:
            for index in range(member.count):
                reference = self.references[member.first_reference + index]
                if reference.slot == IN_WORKSPACE:
                    base = <size_t>scratch
                else:
                    base = 0 if reference.slot == IN_CONSTANT else <size_t>pointers[reference.slot]
                resolved[index] = <void*>(base + reference.offset)
            status = (<Routine>member.routine).run(resolved, scratch + self.workspace_size)
            if status != c.dnnl_success:
                return status
        return c.dnnl_success
