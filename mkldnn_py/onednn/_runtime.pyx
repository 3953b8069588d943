"""The process-wide state of oneDNN: its version, engine and statuses."""

cimport openmp

cimport mkldnn_py.onednn._dnnl as c

import os
import warnings

from mkldnn_py.errors import AllocationError, ArgumentError, UnsupportedError


cdef extern from *:
    const char* MKLDNN_PY_ORIGIN

cdef c.dnnl_engine_t _engine = NULL
cdef Py_ssize_t _handles = 0

ORIGIN = MKLDNN_PY_ORIGIN.decode()
ONEDNN = (c.dnnl_version().major, c.dnnl_version().minor, c.dnnl_version().patch)

_MACHINE = os.uname().machine
_ARM_ISAS = {0x1: "asimd", 0x3: "sve_128", 0x7: "sve_256", 0xf: "sve_384", 0x1f: "sve_512", 0x27: "sve_512"}
_ERRORS = {c.dnnl_out_of_memory: AllocationError, c.dnnl_invalid_arguments: ArgumentError}


cdef int check(c.dnnl_status_t status, str doing) except -1:
    if status != c.dnnl_success:
        raise _ERRORS.get(status, UnsupportedError)(f"oneDNN could not {doing}: {c.dnnl_status2str(status).decode()}")
    return 0


cdef c.dnnl_engine_t engine() except NULL:
    if _engine == NULL:
        check(c.dnnl_engine_create(&_engine, c.dnnl_cpu, 0), "create its engine")
    return _engine


cdef Team enter_team(int threads) noexcept nogil:
    """Make OpenMP give exactly `threads` until `leave_team`. torch shares these settings.

    Some kernels split their work for the count they were made with, and are wrong with fewer.
    """
    cdef Team saved = Team(openmp.omp_get_max_threads(), openmp.omp_get_dynamic())
    openmp.omp_set_dynamic(0)
    openmp.omp_set_num_threads(threads)
    return saved


cdef void leave_team(Team saved) noexcept nogil:
    openmp.omp_set_dynamic(saved.dynamic)
    openmp.omp_set_num_threads(saved.threads)


cdef void count_handles(int change) noexcept:
    global _handles
    _handles += change


def live_handles():
    """Return how many oneDNN objects we own."""
    return _handles


def isa():
    """Return oneDNN's name for the best instruction set that it may use."""
    return isa_name(c.dnnl_get_effective_cpu_isa(), _MACHINE)


def isa_name(int number, str machine):
    """Name one of oneDNN's instruction sets. Arm's have the numbers of x86's, and other machines have none."""
    if machine == "x86_64":
        return c.dnnl_cpu_isa2str(<c.dnnl_cpu_isa_t> number).decode().removeprefix("cpu_isa_")
    return _ARM_ISAS.get(number, machine) if machine == "aarch64" else machine


def _check_version():
    built = (c.DNNL_VERSION_MAJOR, c.DNNL_VERSION_MINOR)
    message = (
        f"mkldnn_py was built for oneDNN {built[0]}.{built[1]}, but the libdnnl that was loaded is "
        f"{ONEDNN[0]}.{ONEDNN[1]}; take it off LD_LIBRARY_PATH, or rebuild mkldnn_py against it"
    )
    if ONEDNN[:2] < built:
        raise ImportError(message)
    if ONEDNN[:2] > built:
        warnings.warn(message, RuntimeWarning)


_check_version()
check(c.dnnl_set_primitive_cache_capacity(0), "turn its cache off")  # see faults.DANGLING_DESCRIPTORS
