cimport cython
cimport numpy as cnp
from libcpp.vector cimport vector

cimport mkldnn_py.engine._engine as engine


cpdef int thread_count() noexcept nogil
cdef int require_room_for_team(int threads) except -1


cdef class Foreign:
    cdef const engine.OperatorSource* source

    cdef int before_run(self) except -1


@cython.final
cdef class Program:
    cdef engine.Program program
    cdef vector[engine.Frame*] idle
    cdef list constants, foreign
    cdef dict hosts

    cdef int add_step(self, call, places) except -1
    cdef engine.Frame* take_frame(self) except NULL
    cdef int run_on(self, tuple arrays, cnp.ndarray workspace, list seconds) except -1
    cdef int launch(self, char** bases, owner, list seconds) except -1
    cdef int run_steps(self, engine.Frame* frame, size_t step, size_t end, owner) except -1
