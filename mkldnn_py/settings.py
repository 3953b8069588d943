"""What this build is, and the settings and counters of the whole process."""

import sys
from typing import Any

from mkldnn_py import engine
from mkldnn_py.engine import _memory
from mkldnn_py.values import cache, limits
from mkldnn_py.values.arguments import integer

counters = {"weight_repacks": 0}


def info() -> dict[str, Any]:
    """Return our version, oneDNN's version and origin, the instruction set and the thread count."""
    from mkldnn_py.onednn import _runtime  # which a process that only runs networks need not load

    return {
        "version": engine.VERSION,
        "onednn": ".".join(map(str, _runtime.ONEDNN)),
        "onednn_origin": _runtime.ORIGIN,
        "isa": _runtime.isa(),
        "threads": get_num_threads(),
    }


def stats() -> dict[str, int]:
    """Return counters: ``weight_repacks``, ``cache_entries``, ``cache_capacity``, ``live_handles``, ``live_bytes``.

    ``cache_entries`` counts those of the fullest cache.
    """
    onednn = sys.modules.get("mkldnn_py.onednn._runtime")
    return {
        "weight_repacks": counters["weight_repacks"],
        "cache_entries": max(map(len, cache.ALL)),
        "cache_capacity": cache.kernels.capacity,
        "live_handles": onednn.live_handles() if onednn else 0,
        "live_bytes": _memory.live_bytes(),
    }


def set_num_threads(n: int | None) -> None:
    """Use `n` threads for every call, from any Python thread. torch's own count is left alone.

    The default, None, follows ``OMP_NUM_THREADS`` and ``torch.set_num_threads``. Without those, it is the number of
    cores that the affinity and a container's quota allow.
    """
    engine.set_thread_count(0 if n is None else integer(n, "n", "set_num_threads", 1, limits.THREADS))


def get_num_threads() -> int:
    """Return the number of threads that a call from this thread will use."""
    engine.count_cores_again()
    return engine.thread_count()


def set_cache_capacity(n: int) -> None:
    """Keep at most `n` entries in each cache of layouts, kernels and graphs. 0 turns them off."""
    capacity = integer(n, "n", "set_cache_capacity", 0, 2**31 - 1)
    for each in cache.ALL:
        each.capacity = capacity
        each.trim(capacity)


def clear_cache() -> None:
    """Empty every cache, and give idle memory back to the system."""
    for each in cache.ALL:
        each.trim(0)
    for clear in cache.on_clear:
        clear()
    _memory.trim()
