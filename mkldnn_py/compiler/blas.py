"""Keep NumPy's matrix products to a number of threads."""

import contextlib
import os
import threading
from collections.abc import Iterator

from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]


class _Libraries:
    """BLAS has one count for the whole process, so steps that overlap get the lowest."""

    def __init__(self) -> None:
        self._all = ThreadpoolController().select(user_api="blas").lib_controllers
        self._lock = threading.RLock()
        self._wanted: list[int] = []  # by each step in progress
        self._own: list[int] = []  # the counts before those

    @contextlib.contextmanager
    def at_most(self, threads: int) -> Iterator[None]:
        with self._lock:
            if not self._wanted:
                self._own = [library.num_threads for library in self._all]
            self._wanted.append(threads)
            self._apply()
        try:
            yield
        finally:
            with self._lock:
                self._wanted.remove(threads)
                self._apply()

    def _apply(self) -> None:
        for library, own in zip(self._all, self._own, strict=True):
            if library.num_threads != (count := min([own, *self._wanted])):
                library.set_num_threads(count)


_of_process: dict[int, _Libraries] = {}  # a forked child must not inherit a lock that was held


def at_most(threads: int) -> contextlib.AbstractContextManager[None]:
    """Lower the count meanwhile."""
    libraries = _of_process.get(os.getpid()) or _of_process.setdefault(os.getpid(), _Libraries())
    return libraries.at_most(threads)
