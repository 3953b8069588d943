"""Guard oneDNN's code generator, which can report success without having had memory for its code.

Every route that generates code calls `require_room_for_code` before, and `confirm_code` after.
"""

from libc.errno cimport ENOMEM, errno
from posix.mman cimport (MAP_ANONYMOUS, MAP_FAILED, MAP_NORESERVE, MAP_PRIVATE, PROT_EXEC, PROT_READ, PROT_WRITE, mmap,
                         mprotect, munmap)

cimport mkldnn_py.onednn._dnnl as c
cimport mkldnn_py.onednn._runtime as runtime

import os

from mkldnn_py.errors import AllocationError, UnsupportedError

cdef enum:
    ROOM_TO_CHOOSE = 4 << 20
    ROOM_FOR_CODE = 32 << 20  # each piece of a kernel's code starts with 256 KiB
    PAGE = 4096


cdef int require_room(size_t size, str purpose) except -1:
    cdef void* probe = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)
    if probe == MAP_FAILED:
        raise AllocationError.of_address_space(purpose, size)
    return munmap(probe, size)


cdef int require_room_to_choose() except -1:
    return require_room(ROOM_TO_CHOOSE, "choose a kernel")


cdef int require_room_for_code() except -1:
    require_room(ROOM_FOR_CODE, "generate a kernel's code")
    cdef void* page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
    cdef int refusal = ENOMEM
    if page != MAP_FAILED:
        refusal = errno if mprotect(page, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC) else 0
        munmap(page, PAGE)
    if refusal == ENOMEM:
        raise AllocationError("no memory to generate a kernel's code: raise vm.max_map_count")
    if refusal:
        raise UnsupportedError(
            f"this system forbids executable memory ({os.strerror(refusal)}), which oneDNN's kernels need; "
            "allow it, as with systemd's MemoryDenyWriteExecute=no or SELinux's execmem")
    return 0


cdef int confirm_code() except -1:
    """Raise if the generator has failed on this thread. It never forgets that, so a trivial kernel tells."""
    cdef c.dnnl_dim_t one = 1
    cdef c.dnnl_memory_desc_t md = NULL
    cdef c.dnnl_primitive_desc_t pd = NULL
    cdef c.dnnl_primitive_t trivial = NULL
    require_room_to_choose()
    try:
        runtime.check(c.dnnl_memory_desc_create_with_strides(&md, 1, &one, c.dnnl_f32, &one), "describe a number")
        runtime.check(c.dnnl_eltwise_forward_primitive_desc_create(
            &pd, runtime.engine(), c.dnnl_forward_inference, c.dnnl_eltwise_square, md, md, 0, 0, NULL), "square it")
        if c.dnnl_primitive_create(&trivial, pd) != c.dnnl_success:
            raise AllocationError(
                "oneDNN ran out of memory for a kernel's code, and can generate no more on this thread; "
                "raise the process's limit (ulimit -v or -d, or vm.max_map_count)")
    finally:
        c.dnnl_primitive_destroy(trivial)
        c.dnnl_primitive_desc_destroy(pd)
        c.dnnl_memory_desc_destroy(md)
    return 0
