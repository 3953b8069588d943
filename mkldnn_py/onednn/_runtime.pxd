cimport mkldnn_py.onednn._dnnl as c


cdef struct Team:  # the caller's OpenMP settings, to put back
    int threads
    int dynamic

cdef int check(c.dnnl_status_t status, str doing) except -1
cdef c.dnnl_engine_t engine() except NULL
cdef Team enter_team(int threads) noexcept nogil
cdef void leave_team(Team saved) noexcept nogil
cdef void count_handles(int change) noexcept
