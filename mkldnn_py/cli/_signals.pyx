"""Python runs a signal's handler only between its own steps, so a long native call can put it off."""

from libc.signal cimport SIGALRM, SIGTERM
from posix.unistd cimport _exit, alarm


cdef extern from "Python.h" nogil:
    ctypedef void (*PyOS_sighandler_t)(int) noexcept
    PyOS_sighandler_t PyOS_setsig(int number, PyOS_sighandler_t handler)
    int PyErr_SetInterruptEx(int number)

cdef enum:
    SECONDS_TO_UNWIND = 2


cdef void exit_now(int _number) noexcept nogil:
    _exit(128 + SIGTERM)


cdef void start_the_clock(int number) noexcept nogil:
    PyOS_setsig(SIGALRM, exit_now)
    alarm(SECONDS_TO_UNWIND)
    PyErr_SetInterruptEx(number)


def exit_soon_after_sigterm():
    """Give Python's handler of SIGTERM a moment, and then end the process wherever it is."""
    PyOS_setsig(SIGTERM, start_the_clock)
