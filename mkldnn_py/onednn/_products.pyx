"""Our own routine for products of matrices that both change from call to call."""

cimport cython
from libc.stdint cimport int64_t

cimport mkldnn_py.onednn._routine as routine

from mkldnn_py.errors import ArgumentError
from mkldnn_py.values.arguments import integers


cdef extern from "products.h" namespace "products" nogil:
    enum:
        kArrays
    struct BatchAxis:
        int64_t size
        int64_t strides[5]
    struct Product:
        int batch_rank
        BatchAxis batch[12]
        int64_t rows
        int64_t depth
        int64_t columns
        int64_t value_columns
        int64_t row_strides[5]
        int64_t column_strides[5]
        bint attends
        bint has_mask
        bint mask_replaces
        bint zeroes_masked_rows
        bint zeroes_nan_rows
        float scale
    int64_t scratch_floats(const Product& product)
    void run_product "FOR_THIS_CPU(products::run)"(const Product& product, float** arrays, float* scratch, int threads)


@cython.final
cdef class MatrixProduct(routine.Routine):
    """``left @ right``, or with `values` the attention ``softmax(scale * left @ right + mask) @ values``.

    `views` are those of the result, left, right, and then values and mask if there are any, in the order of its
    arguments. They have the same leading axes. The columns of the result, of left and of the mask lie side by side.
    The flags are those of the op Attend.
    """

    cdef Product product
    cdef int64_t starts[5]

    def __cinit__(self, list views not None, float scale=1, bint mask_replaces=False, bint zeroes_masked_rows=False,
                  bint zeroes_nan_rows=False):
        shapes = [integers(view.shape, "a shape", "matmul", 1, 2**31) for view in views]
        strides = [integers(view.strides, "strides", "matmul") for view in views]
        *batch, rows, depth = shapes[1]
        columns, width = shapes[2][-1], shapes[0][-1]
        result = rows, width if len(views) > 3 else columns
        matrices = [result, (rows, depth), (depth, columns), (columns, width), (rows, columns)]
        if shapes != [(*batch, *matrix) for matrix in matrices[:len(views)]] or any(
                [shapes[k][-1] > 1 and strides[k][-1] != 1 for k in (0, 1, 4) if k < len(views)]):
            raise ArgumentError(f"cannot multiply {views}")
        if (depth + width + 64) * (columns + 64) > 2**40:
            raise ArgumentError(f"matrices of {shapes} are past the limit")
        for index, view in enumerate(views):
            [start] = integers([view.offset], "an offset", "matmul")
            span = sum([(size - 1) * stride for size, stride in zip(shapes[index], strides[index], strict=True)])
            self.declare(4 * (start + span + 1), index == 0)
            self.starts[index] = start
            self.product.row_strides[index], self.product.column_strides[index] = strides[index][-2:]
            for place, axis in enumerate(reversed(range(len(batch)))):
                self.product.batch[place].size = batch[axis]
                self.product.batch[place].strides[index] = strides[index][axis]
        self.product.batch_rank, self.product.rows, self.product.depth = len(batch), rows, depth
        self.product.columns, self.product.value_columns = columns, width if len(views) > 3 else 0
        self.product.attends, self.product.has_mask = len(views) > 3, len(views) > 4
        self.product.scale, self.product.mask_replaces = scale, mask_replaces
        self.product.zeroes_masked_rows, self.product.zeroes_nan_rows = zeroes_masked_rows, zeroes_nan_rows
        self.scratch_size = 4 * scratch_floats(self.product) * self.threads

    cdef int run(self, void** pointers, char* scratch) noexcept nogil:
        cdef float* arrays[5]
        cdef size_t index
        cdef bint is_given
        for index in range(kArrays):
            is_given = index < self.arguments.size()
            arrays[index] = <float*>pointers[index] + self.starts[index] if is_given else <float*>scratch
        run_product(self.product, arrays, <float*>scratch, self.threads)
        return 0
