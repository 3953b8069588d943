"""The process-wide state of oneDNN: its version, engine, threads and statuses."""

cimport openmp
from posix.dlfcn cimport dlsym
from posix.mman cimport MAP_ANONYMOUS, MAP_FAILED, MAP_NORESERVE, MAP_PRIVATE, PROT_READ, PROT_WRITE, mmap, munmap

cimport mkldnn_py.onednn._dnnl as c

import os
import warnings

from mkldnn_py.errors import AllocationError, ArgumentError, UnsupportedError


cdef extern from "omp.h" nogil:
    ctypedef enum omp_pause_resource_t:
        omp_pause_soft

cdef extern from "dlfcn.h":
    void* RTLD_DEFAULT

ctypedef int (*Pause)(omp_pause_resource_t kind) noexcept nogil

cdef extern from *:
    """
    #include <pthread.h>
    static thread_local int largest_team = 1;
    static size_t default_stack_size() {
        pthread_attr_t attributes;
        size_t size = 0;
        pthread_attr_init(&attributes);
        pthread_attr_getstacksize(&attributes, &size);
        pthread_attr_destroy(&attributes);
        return size;
    }
    """
    int largest_team  # that the calling thread has started
    size_t default_stack_size()
    const char* MKLDNN_PY_VERSION
    const char* MKLDNN_PY_ORIGIN

cdef c.dnnl_engine_t _engine = NULL
cdef int _threads = 0
cdef Py_ssize_t _handles = 0
# Not linked, as the OpenMP that torch 2.6 loads lacks it. There a forked child has to do without threads.
cdef Pause _pause_workers = <Pause> dlsym(RTLD_DEFAULT, "omp_pause_resource_all")
cdef bint _has_lost_workers = False

VERSION = MKLDNN_PY_VERSION.decode()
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


cpdef int thread_count() noexcept nogil:
    """Return the size of the team that OpenMP will really give this thread.

    Some kernels split their work for the count they were made with, and are wrong with fewer.
    """
    if _has_lost_workers or openmp.omp_in_parallel() or openmp.omp_get_max_active_levels() < 1:
        return 1
    return min(_threads if _threads else openmp.omp_get_max_threads(), openmp.omp_get_thread_limit())


cdef int require_room(size_t size, str purpose) except -1:
    """Raise unless the process may map `size` more bytes. oneDNN and OpenMP do not survive being refused."""
    cdef void* probe = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)
    if probe == MAP_FAILED:
        raise AllocationError(
            f"no memory to {purpose}: that needs {size >> 20} MiB of free address space; "
            "raise the process's limit (ulimit -v or -d, or vm.max_map_count)")
    munmap(probe, size)
    return 0


cdef int require_room_for_team(int threads) except -1:
    """Raise unless there is room for the stacks of the threads that OpenMP has yet to start."""
    global largest_team
    if threads > largest_team:
        require_room((threads - largest_team + 1) * default_stack_size(), f"start {threads} threads")
        largest_team = threads
    return 0


cdef Team enter_team(int threads) noexcept nogil:
    """Make OpenMP give exactly `threads` until `leave_team`. torch shares these settings."""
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


def set_threads(int threads):
    """Use `threads` from every calling thread, or follow OpenMP's own count if it is 0. Return the old value."""
    global _threads
    previous, _threads = _threads, max(threads, 0)
    return previous


def isa():
    """Return oneDNN's name for the best instruction set that it may use."""
    return isa_name(c.dnnl_get_effective_cpu_isa(), _MACHINE)


def isa_name(int number, str machine):
    """Name one of oneDNN's instruction sets. Arm's have the numbers of x86's, and other machines have none."""
    if machine == "x86_64":
        return c.dnnl_cpu_isa2str(<c.dnnl_cpu_isa_t> number).decode().removeprefix("cpu_isa_")
    return _ARM_ISAS.get(number, machine) if machine == "aarch64" else machine


def _end_worker_threads():
    # A child would wait for ever on its parent's OpenMP workers. They restart on demand.
    global largest_team
    largest_team = 1
    with nogil:
        _pause_workers(omp_pause_soft)


def _do_without_workers():
    global _has_lost_workers
    _has_lost_workers = True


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
if _pause_workers != NULL:
    os.register_at_fork(before=_end_worker_threads)
else:
    os.register_at_fork(after_in_child=_do_without_workers)
