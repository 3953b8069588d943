"""Find the network of an ONNX model in the cache, by the model's content, or compile it into there."""

import contextlib
import errno
import json
import os
import tempfile
import time
from collections.abc import Iterator

import xxhash

from mkldnn_py import engine
from mkldnn_py.artifact import files
from mkldnn_py.errors import SourceError, UnsupportedError
from mkldnn_py.network import Network
from mkldnn_py.onnxruntime.cache import NETWORK, SessionCache, limit

DESCRIPTION = "mkldnn_py.session"  # the entry of a network's metadata that has what a session tells of its model
ORIGIN = "mkldnn_py.source"  # and the one that says where the model was first seen
_UNWRITABLE = (errno.EROFS, errno.EACCES, errno.EPERM, errno.ENOSPC, errno.EDQUOT, errno.ENOLCK, errno.ENOENT)
_MEMORY_FOLDER = "/dev/shm"  # writable even in a read-only container
_CHUNK_BYTES = 1 << 20
_TICK_NS, _COARSE_TICK_NS, _SECOND_NS = 20_000_000, 2_000_000_000, 1_000_000_000


def network_of(model: str | bytes, threads: int | None) -> Network:
    """Return the network of a model, given by its absolute path or as its bytes."""
    most = limit()
    if (cache := SessionCache.of_user()) is not None:
        try:
            return _Lookup(cache, model, threads).network(most)
        except OSError as error:
            if error.errno not in _UNWRITABLE or not str(error.filename or cache.folder).startswith(cache.folder):
                raise
    try:
        parent = tempfile.gettempdir()
    except FileNotFoundError:
        parent = _MEMORY_FOLDER
    with tempfile.TemporaryDirectory(prefix="mkldnn_py-", dir=parent) as folder:
        return _Lookup(SessionCache(folder), model, threads).network(0)


class _Lookup:
    """Besides networks, the cache has notes.

    A ".digest" has the hash of a file that has not changed since. A ".parts" lists a model's files of external data,
    each with its hash in the key. A ".refused" says why a model cannot be compiled.
    """

    def __init__(self, cache: SessionCache, model: str | bytes, threads: int | None) -> None:
        self._cache, self._model, self._threads = cache, model, threads
        self._hashed: dict[str, str] = {}  # the state of each file when it was hashed
        content = xxhash.xxh3_128_hexdigest(model) if isinstance(model, bytes) else self._digest(model)
        self._own_key = _hash(engine.VERSION, content)

    def network(self, most_bytes: int) -> Network:
        """Return it. If it has to be made, leave no more than `most_bytes` in the cache."""
        if (found := self._cached()) is not None:
            return found
        with self._cache.turn(self._own_key):
            try:
                return self._cached() or self._compiled()
            finally:
                self._cache.trim(most_bytes)

    def _cached(self) -> Network | None:
        try:
            parts = json.loads(self._cache.read(self._own_key + ".parts") or "")
            name = self._key(parts) + NETWORK
            network = Network(self._cache.path(name), threads=self._threads)
        except (ValueError, TypeError, OSError):
            if refusal := self._refusal():
                raise UnsupportedError(refusal) from None
            return None
        self._cache.mark_used(name)
        return network if DESCRIPTION in network.metadata else None

    def _refusal(self) -> str | None:
        with contextlib.suppress(ValueError):
            return str(json.loads(self._cache.read(self._own_key + ".refused") or ""))
        return None

    def _compiled(self) -> Network:
        from mkldnn_py.compiler.compiling import compile_network
        from mkldnn_py.onnxruntime.reading import read_model

        parts: list[str] = []

        def locate(name: str) -> str:
            if name not in parts:
                parts.append(name)
                self._digest(self._part(name))
            return self._part(name)

        try:
            with _as_file(self._model) as path:
                source = read_model(path, locate, self._model if isinstance(self._model, str) else "bytes")
        except UnsupportedError as error:
            self._require_unchanged()
            self._cache.write(self._own_key + ".refused", json.dumps(str(error)))
            raise
        output = self._cache.path(self._key(parts) + NETWORK)
        self._require_unchanged()
        compile_network(source, output)
        os.chmod(output, 0o600)
        self._cache.write(self._own_key + ".parts", json.dumps(parts))
        return Network(output, verify=False, threads=self._threads)

    def _key(self, parts: list[str]) -> str:
        return _hash(self._own_key, *[self._digest(self._part(name)) for name in parts])

    def _part(self, name: str) -> str:
        from mkldnn_py.checkpoints.sources.folder import beside

        if isinstance(self._model, bytes):
            raise SourceError(f"a model that is given as bytes cannot have external data, such as {name!r}")
        return beside(self._model, name)

    def _digest(self, path: str) -> str:
        status = files.require_regular(path)
        state = self._hashed.setdefault(path, _state(status))
        digest, _, check = (self._cache.read(state + ".digest") or "").partition(" ")
        if check == _hash(state, digest):
            return digest
        # A file can change again within the tick of the clock in which it last did, and look the same.
        tick = _TICK_NS if status.st_ctime_ns % _SECOND_NS else _COARSE_TICK_NS
        is_settled, hasher = time.time_ns() - status.st_ctime_ns > tick, xxhash.xxh3_128()
        with open(path, "rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                hasher.update(chunk)
        self._require_unchanged()
        if is_settled:
            self._cache.write(state + ".digest", f"{hasher.hexdigest()} {_hash(state, hasher.hexdigest())}")
        return hasher.hexdigest()

    def _require_unchanged(self) -> None:
        for path, state in self._hashed.items():
            if _state(os.stat(path)) != state:
                raise SourceError(f"{path}: it changed while it was read")


def _hash(*parts: object) -> str:
    return xxhash.xxh3_128_hexdigest(repr(parts).encode())


def _state(status: os.stat_result) -> str:
    return _hash(status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@contextlib.contextmanager
def _as_file(model: str | bytes) -> Iterator[str]:
    if isinstance(model, str):
        yield model
        return
    with open(os.memfd_create("model"), "wb") as file:
        file.write(model)
        file.flush()
        yield f"/proc/self/fd/{file.fileno()}"
