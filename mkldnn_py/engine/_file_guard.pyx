"""`FileGuard`: turns a change to a mapped file into an error. file_guard.h says how."""

cimport cython
cimport numpy as cnp
from cpython.buffer cimport PyBUF_READ
from cpython.memoryview cimport PyMemoryView_FromMemory
from posix.stat cimport struct_stat

import os

from mkldnn_py.errors import AllocationError, ArtifactError
from mkldnn_py.values.record import checksum

cnp.import_array()


cdef extern from "engine/file_guard.h" namespace "file_guard" nogil:
    cppclass Guard:
        struct_stat status
        void* owner
    enum State:
        kUnchanged
        kTouched
    Guard* watch(const void* start, size_t size, int descriptor, void* owner)
    void release(Guard* guard)
    Guard* find(const void* address)
    State state_of(const Guard& guard, struct_stat& now)


@cython.final
cdef class FileGuard:
    """Watches the `size` bytes at an address, which map an open file. It must go no later than that mapping."""

    cdef Guard* guard
    cdef char* start
    cdef size_t size, checked_from
    cdef str path, expected
    cdef bint has_changed

    def __cinit__(self, size_t address, size_t size, int descriptor, str path not None):
        cdef int own = os.dup(descriptor)
        self.start, self.size, self.path = <char*>address, size, path
        self.guard = watch(self.start, size, own, <void*>self)
        if self.guard == NULL:
            os.close(own)
            raise AllocationError(f"cannot watch {path}")

    def __dealloc__(self):
        if self.guard != NULL:
            release(self.guard)

    def expect(self, size_t offset, str digits):
        """Note the checksum of the bytes from `offset` on. With it, a file that only has a new time stays good."""
        self.checked_from, self.expected = min(offset, self.size), digits

    cpdef int confirm(self) except -1:
        """Raise unless the file is as it was when it was mapped."""
        cdef struct_stat now
        cdef State state = state_of(self.guard[0], now)
        if state == kTouched and not self.has_changed and self.has_its_checksum():
            self.guard.status = now
            state = state_of(self.guard[0], now)
        self.has_changed |= state != kUnchanged
        if self.has_changed:
            raise ArtifactError(
                f"{self.path}: it was overwritten in place while it was open, as `cp` does; open it again. "
                "To replace a file that is in use, write it under another name and rename it")
        return 0

    cdef bint has_its_checksum(self) except -1:
        data = PyMemoryView_FromMemory(self.start + self.checked_from, self.size - self.checked_from, PyBUF_READ)
        return self.expected is not None and checksum(data) == self.expected


cdef int confirm_at(const void* address) except -1:
    """Raise if `address` lies in a file that has changed. Call it before and after reading there."""
    cdef Guard* guard = find(address)
    if guard != NULL:
        owner = <FileGuard>guard.owner
        owner.confirm()
    return 0


def confirm(cnp.ndarray array not None):
    """Raise if `array` lies in a file that has changed."""
    confirm_at(array.data)
