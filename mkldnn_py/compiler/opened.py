"""The programs of a compiled file. The compiler is loaded only if the file's own program does not do."""

import functools
from typing import TYPE_CHECKING

import numpy as np

from mkldnn_py.artifact.reader import Artifact, parts
from mkldnn_py.compiler import listing
from mkldnn_py.compiler.listing import Listing
from mkldnn_py.compiler.programs import Programs, check_for_lost_nan
from mkldnn_py.engine._cases import Case
from mkldnn_py.errors import ArgumentError
from mkldnn_py.ir import borrowing, stored_ports
from mkldnn_py.ir.model import Blueprint, needed
from mkldnn_py.values.dtypes import Array
from mkldnn_py.values.record import PROGRAM, STAGES

if TYPE_CHECKING:
    from mkldnn_py.compiler.stages import Stages


class NetworkFile:
    """What a compiled file holds. Its graph is read when it is first needed."""

    def __init__(self, artifact: Artifact) -> None:
        self.artifact = artifact
        with stored_ports.reading(artifact) as data:
            self.inputs, self.outputs = stored_ports.ports_from_json(data)
            self.defaults = stored_ports.defaults_from_json(data, self.inputs)
        self._borrowed = borrowing.borrowed_by(artifact)
        self._files = [parts(each)[0] for each in {artifact, *(lender for lender, _ in self._borrowed.values())}]

    def confirm(self) -> None:
        """Raise if a file that it reads has been overwritten."""
        for file in self._files:
            file.confirm()

    @functools.cached_property
    def blueprint(self) -> Blueprint:
        """Its graph."""
        from mkldnn_py.ir import stored

        return stored.read(self.artifact)

    @functools.cached_property
    def settings(self) -> set[str]:
        """The inputs whose values decide shapes."""
        from mkldnn_py.ir import checks

        return checks.settings_of(self.blueprint)

    def bytes_of(self, name: str) -> Array:
        """Return a tensor's bytes, in place."""
        artifact, name = self._borrowed.get(name, (self.artifact, name))
        file, contents = parts(artifact)
        return np.frombuffer(file.raw(contents.aliases.get(name, name)), np.uint8)

    def listing_for(self, arrays: list[Array]) -> Listing:
        """Return a program for these inputs, or say what is wrong with them."""
        from mkldnn_py.compiler import tracing

        return tracing.checked_listing(self.blueprint, arrays, self.settings, self.inputs)

    def runner(self, threads: int, seed: int | None) -> "Programs | Stages":
        """Return what runs it."""
        if STAGES not in parts(self.artifact)[1].requires:
            return _FilePrograms(self, threads)
        from mkldnn_py.compiler.stages import Stages

        return Stages(self.blueprint, self.bytes_of, threads, seed)

    def inputs_behind(self, name: str) -> list[str]:
        """Return the inputs that a value depends on."""
        read = {name, *(each for node in needed(self.blueprint.nodes, [name]) for each in node.inputs)}
        return [port.name for port in self.inputs if port.name in read]


class _FilePrograms(Programs):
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
        if not case.notes.looks_for_nan:
            check_for_lost_nan(self._file.inputs, arrays, results, ())
