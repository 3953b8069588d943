cdef int require_room_to_choose() except -1
cdef int require_room_for_code() except -1
cdef int confirm_code() except -1
