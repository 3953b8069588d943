from libc.stdint cimport int64_t

cimport mkldnn_py.onednn._loops as loops


cdef extern from "panels.h" namespace "panels" nogil:
    enum:
        kResult
        kNone
        kMaxSteps
    struct Step:
        loops.Loop loop
        loops.Parameters parameters
        int operand
        int64_t row_stride
        int64_t column_stride
    struct Epilogue:
        int scale
        int shift
        int residual
        int64_t residual_stride
        bint clamps
        float low
        float high
        int count
        Step steps[32]
    struct Axis:
        int64_t size
        int64_t result
        int64_t kernel
        int64_t stride
        int64_t dilation
        int64_t before
    struct Layer:
        int64_t batch
        int64_t groups
        int64_t inputs
        int64_t outputs
        Axis axes[3]
        int64_t source_stride
        int64_t result_stride
        bint has_bias
        Epilogue epilogue
        int64_t rows()


cdef tuple describe(Layer* layer, channels, list axes, pitches)
cdef Step step_for(post_op, int operand, int64_t channels) except *
