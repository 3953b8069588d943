"""The programs of a compiled file. The compiler is loaded only if the file's own program does not do."""

import functools
from typing import Any

import numpy as np

from mkldnn_py.artifact.reader import Artifact, parts
from mkldnn_py.compiler import listing
from mkldnn_py.compiler.listing import Listing
from mkldnn_py.compiler.programs import Programs
from mkldnn_py.engine._cases import Case
from mkldnn_py.errors import ArgumentError, OutOfRangeError
from mkldnn_py.ir import stored_ports
from mkldnn_py.ir.model import Blueprint, check_shapes, needed
from mkldnn_py.values.dtypes import Array
from mkldnn_py.values.record import PROGRAM


class NetworkFile:
    """What a compiled file holds. Its graph is read when it is first needed."""

    def __init__(self, artifact: Artifact) -> None:
        self.artifact = artifact
        with stored_ports.reading(artifact) as data:
            self.inputs, self.outputs = stored_ports.ports_from_json(data)

    @functools.cached_property
    def blueprint(self) -> Blueprint:
        """Its graph."""
        from mkldnn_py.ir import stored

        return stored.read(self.artifact)

    @functools.cached_property
    def settings(self) -> set[str]:
        """The inputs whose values decide shapes."""
        from mkldnn_py.ir import checks

        return checks.deciding_inputs(self.blueprint)[0]

    def bytes_of(self, name: str) -> Array:
        """Return a tensor's bytes, in place."""
        file, contents = parts(self.artifact)
        return np.frombuffer(file.raw(contents.aliases.get(name, name)), np.uint8)

    def listing_for(self, arrays: list[Array]) -> Listing:
        """Return a program for these inputs, or say what is wrong with them."""
        from mkldnn_py.compiler import tracing
        from mkldnn_py.ir import conditions

        shapes = {port.name: x.shape for port, x in zip(self.inputs, arrays, strict=True)}
        check_shapes(self.inputs, shapes)
        conditions.require_all(self.blueprint.conditions, self.inputs, list(shapes.values()))
        try:
            return tracing.listing_for(self.blueprint, arrays, self.settings)
        except ArgumentError as error:
            listed = ", ".join(f"{name!r} of shape {list(shape)}" for name, shape in shapes.items())
            raise type(error)(f"Network: it cannot run on {listed}: {error}") from None


class FilePrograms(Programs):
    """The first is the one that the file holds, or that this release would have stored in it."""

    def __init__(self, file: NetworkFile, threads: int) -> None:
        self._file = file
        stored, inputs = self._stored_listing(), {port.name: port.dtype for port in file.inputs}
        settings = file.settings if stored is None else stored.settings
        super().__init__(inputs, settings, file.listing_for, file.bytes_of, threads)
        if stored is not None:
            with stored_ports.reading(file.artifact, PROGRAM):
                self.add(stored)
            return
        from mkldnn_py.compiler import tracing

        if (made := tracing.usual_listing(file.blueprint)) is not None:
            self.add(made)

    def _stored_listing(self) -> Listing | None:
        if PROGRAM not in parts(self._file.artifact)[1].requires:
            return None
        with stored_ports.reading(self._file.artifact, PROGRAM) as data:
            found = listing.from_json(data, self._file.bytes_of)
            if found is not None and len(found.results) != len(self._file.outputs):
                raise ArgumentError("it needs a result for each output")
        return found

    def check_nan(self, case: Case, arrays: list[Array], results: list[Array]) -> None:
        """Raise if an input holds a NaN that no output shows."""
        if case.notes.looks_for_nan:
            return
        for port, x in zip(self._file.inputs, arrays, strict=True):
            if _has_nan(x) and not any(map(_has_nan, results)):
                raise ArgumentError(f"Network: input {port.name!r} holds NaN, which no output would show")

    def blame(self, error: OutOfRangeError, arrays: list[Array]) -> str:
        """Say which step met an index that is out of range, and where that came from."""
        case, values, _ = self.sized_for(arrays)
        step: Any = [step for step in case.notes.steps for _ in step.calls][error.step or 0]
        message = str(error) if str(error).startswith(f"{step.op} node") else f"{step.op} node {step.name!r}: {error}"
        for length in map(values.__getitem__, step.index_limit):
            message += f": it must be from {-length:,} to {length - 1:,}"
        read = {name for node in needed(self._file.blueprint.nodes, [step.indices]) for name in node.inputs}
        names = [repr(port.name) for port in self._file.inputs if port.name in read or port.name == step.indices]
        return f"{message}; the indices come from input {' and '.join(names)}" if names else message


def _has_nan(x: Array) -> bool:
    return x.dtype.kind not in "biu" and bool(np.isnan(x).any())
