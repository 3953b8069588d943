"""The bounded caches. Each holds entries of like cost, so that cheap ones never push out costly ones.

They take no lock, so that they cannot deadlock a forked child. Keys must hash and compare without
running Python code, which makes every step atomic; two threads may at worst build the same entry twice.
"""

import contextlib
import functools
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

DEFAULT_CAPACITY = 512

_T = TypeVar("_T")


class Cache:
    """A mapping that forgets its least recently used entries."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._entries: OrderedDict[Hashable, Any] = OrderedDict()

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: Hashable) -> Any:
        """Return the entry for `key`, or None."""
        try:
            self._entries.move_to_end(key)
            return self._entries[key]
        except KeyError:
            return None

    def put(self, key: Hashable, value: _T) -> _T:
        """Keep `value` and return it."""
        self._entries[key] = value
        self.trim(self.capacity)
        return value

    def discard(self, key: Hashable) -> None:
        """Forget `key`, if it is there."""
        self._entries.pop(key, None)

    def trim(self, size: int) -> None:
        """Forget the oldest entries until `size` remain."""
        while len(self._entries) > size:
            with contextlib.suppress(KeyError):
                self._entries.popitem(last=False)


layouts = Cache(DEFAULT_CAPACITY)  # microseconds to make: choices of layout, and plans of reorders
kernels = Cache(DEFAULT_CAPACITY)  # milliseconds: prepared layers
graphs = Cache(DEFAULT_CAPACITY)  # up to seconds: compiled graphs, with their packed weights
ALL = (layouts, kernels, graphs)
on_clear: list[Callable[[], None]] = []  # what else `clear_cache` must empty


def memoized(size: int) -> Callable[[Callable[..., _T]], Callable[..., _T]]:
    """Decorate a function to keep its `size` latest results, until `clear_cache`."""

    def decorate(function: Callable[..., _T]) -> Callable[..., _T]:
        cached = functools.lru_cache(size)(function)
        on_clear.append(cached.cache_clear)
        return cached

    return decorate


class Share:
    """The entries that one object has in the cache of graphs: its `limit` latest, which go when it does."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._keys: list[Hashable] = []
        weakref.finalize(self, _keep_latest, self._keys, 0)

    def put(self, key: Hashable, value: _T) -> _T:
        """Keep `value` and return it."""
        self._keys[:] = [*(old for old in self._keys if old != key and graphs.get(old) is not None), key]
        _keep_latest(self._keys, self._limit)
        return graphs.put(key, value)


def _keep_latest(keys: list[Hashable], count: int) -> None:
    while len(keys) > count:
        graphs.discard(keys.pop(0))
