from libc.stdint cimport int64_t


cdef extern from "elementwise.h" namespace "elementwise" nogil:
    enum:
        kMaxArrays
        kMaxAxes
    struct Axis:
        int64_t size
        int64_t strides[4]
    ctypedef void* Loop
    struct Parameters:
        float alpha
        float beta
    struct Job:
        Loop loop
        Parameters parameters
        int arrays
        int rank
        Axis axes[16]
    Loop find_loop "FOR_THIS_CPU(elementwise::find_loop)"(const char* signature)
    void run_job "elementwise::run"(const Job& job, char** arrays, int threads)


cdef Loop loop_for(str name, dtypes) except? NULL
