"""`Program`: operators that run one after another, without Python or the GIL.

Each operator declares how many bytes it uses of each argument, and which it writes. That is checked when a program is
made and when arrays are passed, so neither a mistake in Python code nor a file can reach other memory.
"""

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY
from libc.stdint cimport int64_t
from libcpp.vector cimport vector

cimport mkldnn_py.engine._engine as engine
cimport mkldnn_py.engine._file_guard as file_guard
cimport mkldnn_py.engine._memory as memory
from mkldnn_py.engine._engine cimport Constant, Place, TeamChoice
from mkldnn_py.values._arrays cimport wrap

import sys
from time import perf_counter

import numpy as np

from mkldnn_py.engine.quota import cores_in_quota
from mkldnn_py.errors import AllocationError, ArgumentError, OutOfRangeError, UnsupportedError

cnp.import_array()


cdef extern from *:
    const char* MKLDNN_PY_VERSION

VERSION = MKLDNN_PY_VERSION.decode()
cdef cnp.dtype BYTE = np.dtype(np.uint8)
cdef vector[int64_t] NOTHING
cdef dict modules = sys.modules
cdef double SECONDS_BETWEEN_SIGNALS = 0.05  # as taking the GIL back can cost 5 ms


cdef extern from *:
    """static thread_local bool has_asked_torch = false;"""
    bint has_asked_torch


cpdef int thread_count() except -1:
    """Return how many threads a call from this one gets."""
    global has_asked_torch
    # torch passes its setting on to a thread's OpenMP when that thread first asks for it.
    if not has_asked_torch and "torch" in modules and hasattr(modules["torch"], "get_num_threads"):
        has_asked_torch = True
        modules["torch"].get_num_threads()
    return engine.thread_count()


def set_thread_count(int threads):
    """Use `threads` from every calling thread, or the default if it is 0. Return the old setting."""
    return engine.set_thread_count(threads)


def count_cores_again():
    """Read the quota and this thread's affinity now."""
    engine.set_quota(cores_in_quota() or 0)


cpdef follow_torch():
    """Let what this thread runs in the next milliseconds use torch's threads."""
    thread_count()
    engine.note_team(engine.openmp_thread_count())


cdef int enter_openmp(int threads) except -1:
    """Call it before oneDNN starts a team."""
    require_room_for_team(threads)
    engine.note_team(threads)
    return 0


cdef int require_room_for_team(int threads) except -1:
    cdef size_t missing = engine.missing_room(threads)
    if missing:
        raise AllocationError.of_address_space(f"start {threads} threads", missing)
    return 0


def instruction_sets():
    """Return the names of the instruction sets that may be used here, the best last."""
    return [engine.instruction_sets()[index].name.decode() for index in range(engine.instruction_sets().size())]


cdef const engine.Kernels* kernels_for(str isa) except NULL:
    cdef size_t index = engine.instruction_sets().size() - 1 if isa is None else instruction_sets().index(isa)
    return &engine.instruction_sets()[index].kernels


def has_instructions_for(str type_name not None):
    """Tell whether this CPU multiplies int8 or bfloat16 by an instruction of its own."""
    return kernels_for(None).has_bfloat if type_name == "bfloat16" else kernels_for(None).has_vnni


def has_loop(str signature not None):
    """Tell whether there is an elementwise loop for what `calls.signature` gives."""
    return kernels_for(None).find_loop(signature.encode()) != NULL


cdef Py_ssize_t reach(cnp.ndarray array) noexcept:
    """Return how many bytes lie from the first element of `array` to the end of its last, or 0 if it runs backwards."""
    cdef Py_ssize_t span = cnp.PyArray_ITEMSIZE(array)
    cdef int axis
    for axis in range(array.ndim):
        if array.shape[axis] == 0 or (array.shape[axis] > 1 and array.strides[axis] < 0):
            return 0
        span += (array.shape[axis] - 1) * array.strides[axis]
    return 0 if cnp.PyDataType_FLAGS(array.descr) & 1 else span  # Python objects are no bytes of ours


cdef char* start_of(cnp.ndarray array, const engine.Extent& needed, int index) except? NULL:
    if not needed.bytes:
        return NULL
    if array is None or reach(array) < needed.bytes or (needed.is_written and not cnp.PyArray_ISWRITEABLE(array)):
        name = "the workspace" if index < 0 else f"argument {index}"
        raise ArgumentError(f"{name} must span {needed.bytes} {'writable bytes' if needed.is_written else 'bytes'}")
    return array.data


cdef class Foreign:
    """An operator that lives outside the engine."""

    cdef int before_run(self) except -1:
        return 0


@cython.final
cdef class Stopwatch:
    """Notes the `seconds` of each step of a call.

    If it `times_items`, the call runs on one thread, and a step has its items' seconds for each phase and each share.
    """

    def __cinit__(self, bint times_items=False):
        self.seconds, self.times_items = [], times_items


@cython.final
cdef class Program:
    """Any number of threads may run it at once.

    Parameters
    ----------
    count : int
        The number of its arguments.
    steps : iterable of (Call, iterable of Place)
    isa : str, optional
        One of `instruction_sets`, in place of the best.
    threads : int, optional
        With it, the program keeps to the pool: with so many threads, or with `thread_count` if it is 0.
    formulas : iterable of (str, int, int), optional
        As in formulas.h. With them, each size and offset is the position of one, and `Cases` runs the program.
    """

    def __cinit__(self, unsigned short count, steps, str isa=None, threads=None, formulas=None):
        cdef dict temporaries = {}
        self.keeps_to_pool, self.threads = threads is not None, threads or 0
        self.constants, self.foreign, self.hosts = [], [], {}
        self.program.kernels, self.program.argument_count = kernels_for(isa), count + 1
        try:
            for name, a, b in formulas or ():
                self.program.formulas.add(name.encode(), a, b)
            for call, places in steps:
                self.add_step(call, places, formulas is not None, temporaries)
            self.program.temporary_count = len(temporaries)
            self.idle.push_back(new engine.Frame(self.program))
        except OverflowError:
            raise ArgumentError("a size is past the limit of 2**63") from None
        except ValueError as error:
            raise ArgumentError(str(error)) from None
        if formulas is None:
            self.idle.push_back(self.take_frame())

    def __dealloc__(self):
        cdef engine.Frame* frame
        for frame in self.idle:
            del frame

    cdef int add_step(self, call, places, bint has_formulas, dict temporaries) except -1:
        cdef engine.Step step
        cdef Place place
        operator = call.operator
        if isinstance(operator, str) and operator != "host":
            step.name = operator.encode()
        elif isinstance(operator, Foreign):
            step.source = (<Foreign>operator).source
            self.foreign.append(operator)
        elif callable(operator):
            step.name = b"host"
            self.hosts[self.program.steps.size()] = operator
        for setting in call.settings:
            step.settings.resize(step.settings.size() + 1)
            if isinstance(setting, str):
                step.settings.back().word = setting.encode()
            else:
                step.settings.back().number = setting
        for size in call.sizes:
            step.sizes.push_back(self.formula_for(size, has_formulas))
        for base, offset in places:
            if isinstance(base, cnp.ndarray):
                place = Place(engine.kConstant, self.program.constants.size(), 0)
                self.program.constants.push_back(Constant((<cnp.ndarray>base).data, reach(base)))
                self.constants.append(base)
            elif base < 0:
                place = Place(engine.kTemporary, temporaries.setdefault(base, len(temporaries)), 0)
            else:
                place = Place(engine.kArgument, base + 1, 0)
            place.offset = self.formula_for(offset, has_formulas)
            step.places.push_back(place)
        self.program.steps.push_back(step)
        return 0

    cdef size_t formula_for(self, size, bint has_formulas) except? 0:
        if has_formulas:
            return size
        self.program.formulas.add(b"number", size, 0)
        return self.program.formulas.size() - 1

    cdef engine.Frame* take_frame(self, const vector[int64_t]* given=&NOTHING) except? NULL:
        """Return a frame that no other call has, sized for this one. NULL says that the numbers do not fit."""
        cdef engine.Frame* frame = NULL
        cdef int threads = min(self.threads, engine.most_threads()) if self.threads else thread_count()
        try:
            if self.idle.empty():
                frame = new engine.Frame(self.program)
            else:
                frame = self.idle.back()
                self.idle.pop_back()
            if frame.resize(given[0], threads):
                return frame
        except (ValueError, MemoryError) as error:
            del frame
            raise (ArgumentError if isinstance(error, ValueError) else AllocationError)(str(error)) from None
        self.idle.push_back(frame)
        if given == &NOTHING:
            raise ArgumentError("the program's formulas need the sizes of a call")
        return NULL

    @property
    def workspace_size(self):
        """The bytes that a call needs beside its arguments."""
        cdef engine.Frame* frame = self.take_frame()
        self.idle.push_back(frame)
        return frame.extent(engine.kWorkspace).bytes

    def execute(self, *arrays, cnp.ndarray workspace=None):
        """Run on the memory of `arrays`, from the first element of each on. One that is not used may be None.

        A `workspace` must be aligned to 64 bytes. Without one, the call takes its own.
        """
        self.run_on(arrays, workspace)

    cdef int run_on(self, tuple arrays, cnp.ndarray workspace) except -1:
        cdef int index, count = self.program.argument_count - 1
        if len(arrays) != count:
            raise ArgumentError(f"the program takes {count} arrays, not {len(arrays)}")
        if workspace is not None and <size_t>workspace.data % 64:
            raise ArgumentError("the workspace must be aligned to 64 bytes")
        cdef engine.Frame* frame = self.take_frame()
        try:
            frame.arguments[engine.kWorkspace] = NULL
            if workspace is not None:
                frame.arguments[engine.kWorkspace] = start_of(workspace, frame.extent(engine.kWorkspace), -1)
            for index in range(count):
                frame.arguments[index + 1] = start_of(arrays[index], frame.extent(index + 1), index)
            return self.launch_in(frame, (arrays, workspace) if self.hosts else None, None)
        finally:
            self.idle.push_back(frame)

    cdef int launch(self, char** arguments, owner) except -1:
        """Run as `launch_in` does, in any frame."""
        cdef engine.Frame* frame = self.take_frame()
        frame.arguments.assign(arguments, arguments + self.program.argument_count)
        try:
            return self.launch_in(frame, owner, None)
        finally:
            self.idle.push_back(frame)

    cdef int launch_in(self, engine.Frame* frame, owner, Stopwatch watch) except -1:
        """Run on a frame's arguments, which reach far enough and which `owner` keeps. The workspace may be NULL."""
        cdef Foreign foreign
        cdef memory.Block workspace = None
        cdef TeamChoice team
        cdef size_t index, workspace_bytes = frame.extent(engine.kWorkspace).bytes
        for index in range(1, self.program.argument_count):
            file_guard.confirm_at(frame.arguments[index])
        if frame.arguments[engine.kWorkspace] == NULL and workspace_bytes:
            workspace = memory.take_workspace(workspace_bytes)
            frame.arguments[engine.kWorkspace] = <char*>workspace.data
        try:
            owner = (self, workspace, owner) if self.hosts else None
            for foreign in self.foreign:
                foreign.before_run()
                engine.note_team(frame.threads())
            team = engine.choose_team(frame.threads(), not self.keeps_to_pool)
            require_room_for_team(team.openmp_threads)
            if watch is None:
                self.run_steps(frame, 0, self.program.steps.size(), team, owner)
            else:
                self.time_steps(frame, team, owner, watch)
        finally:
            if workspace is not None:
                memory.give_back(workspace, workspace_bytes)
        for index in range(1, self.program.argument_count):
            file_guard.confirm_at(frame.arguments[index])
        return 0

    cdef int time_steps(self, engine.Frame* frame, TeamChoice team, owner, Stopwatch watch) except -1:
        cdef vector[vector[vector[double]]] phases
        cdef size_t step
        team.times = &phases if watch.times_items else NULL
        for step in range(self.program.steps.size()):
            phases.clear()
            start = perf_counter()
            self.run_steps(frame, step, step + 1, team, owner)
            seconds = perf_counter() - start
            watch.seconds.append((list(phases) or [[[seconds]]]) if watch.times_items else seconds)
        return 0

    cdef int run_steps(self, engine.Frame* frame, size_t step, size_t end, TeamChoice team, owner) except -1:
        cdef engine.Failure failure
        cdef double seconds = SECONDS_BETWEEN_SIGNALS
        while step < end:
            if frame.is_for_host(step):
                self.run_on_host(frame, step, owner)
                step += 1
                continue
            with nogil:
                failure = frame.run(step, end, team, seconds)
            if failure != engine.Failure.kNone:
                raise error_for(failure, step)
            if step < end and not frame.is_for_host(step):
                PyErr_CheckSignals()
                seconds = seconds if handles_signals() else INFINITY
        return 0

    cdef int run_on_host(self, engine.Frame* frame, size_t step, owner) except -1:
        try:
            self.hosts[step](frame.threads(), *host_arguments(frame, self.program.steps[step].places, step, owner))
        except OutOfRangeError as error:
            error.step = step
            raise
        return 0


cdef bint handles_signals() except -1:
    import threading

    return threading.current_thread() is threading.main_thread()


cdef list host_arguments(engine.Frame* frame, const vector[Place]& places, size_t step, owner):
    cdef cnp.npy_intp size
    cdef size_t index
    arrays = []
    for index in range(places.size()):
        size = frame.needs(step).arguments[index].bytes
        is_written = frame.needs(step).arguments[index].is_written
        if size:
            arrays.append(wrap(frame.address(places[index]), 1, &size, NULL, BYTE, owner, is_written))
        else:
            arrays.append(np.empty(0, BYTE))
    return arrays + list(frame.sizes(step))[places.size():]


cdef object error_for(engine.Failure failure, size_t step):
    if failure == engine.Failure.kIndexOutOfRange:
        error = OutOfRangeError("an index is out of range")
        error.step = step
        return error
    if failure == engine.Failure.kQuantizedNan:
        return ArgumentError("Network: a value that is rounded to 8 bits holds NaN, which no output would show")
    if failure == engine.Failure.kRankedNan:
        return ArgumentError("Network: ArgMax, ArgMin or TopK needs numbers to rank, but there is a NaN")
    if failure == engine.Failure.kOutOfMemory:
        return AllocationError("a kernel ran out of memory")
    return UnsupportedError("a kernel failed")


count_cores_again()
