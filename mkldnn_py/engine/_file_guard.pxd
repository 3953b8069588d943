cdef int confirm_at(const void* address) except -1
