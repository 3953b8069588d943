cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t
from libcpp.vector cimport vector

cimport mkldnn_py.engine._engine as engine


cpdef int thread_count() except -1
cpdef follow_torch()
cdef int enter_openmp(int threads) except -1
cdef char* start_of(cnp.ndarray array, const engine.Extent& needed, int index) except? NULL


cdef class Foreign:
    cdef const engine.OperatorSource* source

    cdef int before_run(self) except -1


@cython.final
cdef class Stopwatch:
    cdef readonly list seconds
    cdef bint times_items


@cython.final
cdef class Program:
    cdef engine.Program program
    cdef vector[engine.Frame*] idle
    cdef list constants, foreign
    cdef dict hosts
    cdef bint keeps_to_pool
    cdef int threads

    cdef int add_step(self, call, places, bint has_formulas, dict temporaries) except -1
    cdef size_t formula_for(self, size, bint has_formulas) except? 0
    cdef engine.Frame* take_frame(self, const vector[int64_t]* given=*) except? NULL
    cdef int run_on(self, tuple arrays, cnp.ndarray workspace) except -1
    cdef int launch(self, char** arguments, owner) except -1
    cdef int launch_in(self, engine.Frame* frame, owner, Stopwatch watch) except -1
    cdef int time_steps(self, engine.Frame* frame, engine.TeamChoice team, owner, Stopwatch watch) except -1
    cdef int run_steps(self, engine.Frame* frame, size_t step, size_t end, engine.TeamChoice team, owner) except -1
    cdef int run_on_host(self, engine.Frame* frame, size_t step, owner) except -1
