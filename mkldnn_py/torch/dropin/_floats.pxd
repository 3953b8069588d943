from mkldnn_py.values._dlpack_abi cimport DLView

cdef object capsule_of(tensor)
cdef DLView* floats_in(capsule) except? NULL
cdef bint is_contiguous(const DLView* view) noexcept
cdef bint is_vector(const DLView* view, Py_ssize_t length) noexcept
cdef char* start_of_view(const DLView* view) noexcept
