"""`Network`: a compiled file, ready to be called."""

import contextlib
import os
import warnings
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from mkldnn_py.artifact import Artifact
from mkldnn_py.artifact.files import PathLike
from mkldnn_py.artifact.reader import parts, verified_meanwhile
from mkldnn_py.compiler.binding import Binding, Bindings, fused_graph
from mkldnn_py.errors import ArgumentError, ArgumentTypeError, ArtifactError, Error, OutOfRangeError
from mkldnn_py.ir import checks, conditions, stored
from mkldnn_py.ir.model import Port, check_shapes, needed
from mkldnn_py.ir.ops.operation import MISTAKES, is_float, phantom
from mkldnn_py.network import arguments
from mkldnn_py.network.reports import StepReports, bfloat_cost, describe
from mkldnn_py.values import cache, limits
from mkldnn_py.values.arguments import integer
from mkldnn_py.values.dtypes import Array

_PROFILED_RUNS = 5
_open: "weakref.WeakSet[Network]" = weakref.WeakSet()


class Network:
    """A network that `compile_network` wrote. Any number of threads may call it, and so may a forked child.

    Parameters
    ----------
    path
        The file is mapped, so that processes share one copy of its weights.
    verify : bool
        Check the checksum of every weight now. The graph is always checked.
    threads : int, optional
        The most that a call uses, in place of `get_num_threads`.

    Attributes
    ----------
    inputs, outputs : tuple of Port
        The name, dtype and shape of each, with a name for each free size.
    path : str
    metadata : mapping of str to str
        That of the ONNX model.
    """

    __module__ = "mkldnn_py"

    def __init__(self, path: PathLike, *, verify: bool = True, threads: int | None = None) -> None:
        self._threads = None if threads is None else integer(threads, "threads", "Network", 1, limits.THREADS)
        artifact = Artifact(path, verify=False)
        self._location, self._verify = os.path.abspath(artifact.path), verify
        self._file, contents = parts(artifact)
        self._checksum = contents.header_checksum
        with verified_meanwhile(artifact) if verify else contextlib.nullcontext():
            self._read(artifact)
            self._bind_usual_shapes()
        _open.add(self)
        if (cost := bfloat_cost(self._blueprint)) is not None:
            warnings.warn(f"{self.path}: {cost}", RuntimeWarning, stacklevel=2)

    def _read(self, artifact: Artifact) -> None:
        self._blueprint = blueprint = stored.read(artifact)
        self.path, self.metadata = artifact.path, artifact.metadata
        self.inputs, self.outputs = blueprint.inputs, blueprint.outputs
        self._settings = checks.deciding_inputs(blueprint)[0]
        self._floats = [index for index, port in enumerate(self.inputs) if is_float(port.dtype)]
        self._bindings = Bindings()

    def _bind_usual_shapes(self) -> None:
        expected = self._blueprint.expected
        if not self._settings and all(port.name in expected for port in self.inputs):
            with contextlib.suppress(Error, *MISTAKES):  # a call with these shapes will say what is wrong
                self._binding([phantom(expected[port.name], port.dtype) for port in self.inputs])

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Run it on inputs given by position or by name. One output is an array, and several are a tuple."""
        results = self._run(arguments.in_order(self.inputs, inputs, named))
        return results[0] if len(results) == 1 else tuple(results)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: None = None
    ) -> list[Array]:
        """Return a list of the outputs of these names, or of all, as ONNX Runtime's session does."""
        if not isinstance(input_feed, Mapping):
            raise ArgumentTypeError(
                f"Network.run: input_feed must map names to arrays, not be a {type(input_feed).__name__}"
            )
        names = [port.name for port in self.outputs]
        is_list = isinstance(output_names, Iterable) and not isinstance(output_names, str)
        wanted: list[Any] = list(output_names) if is_list else [] if output_names is None else [None]  # type: ignore[arg-type]
        if not all(isinstance(name, str) and name in names for name in wanted):
            raise ArgumentError(f"Network.run: output_names must be None or a list of {names}, not {output_names!r}")
        results = self._run(arguments.in_order(self.inputs, (), input_feed))
        return [results[names.index(name)] for name in wanted] if wanted else results

    def get_inputs(self) -> list[Port]:
        """Return `inputs` as ONNX Runtime's session does, with a ``name``, a ``type`` and a list for ``shape``."""
        return list(map(_with_list, self.inputs))

    def get_outputs(self) -> list[Port]:
        """Return `outputs` as `get_inputs` does."""
        return list(map(_with_list, self.outputs))

    def explain(self, /, *inputs: Any, **named: Any) -> StepReports:
        """Tell what each step would do for these inputs, without running it."""
        arrays = arguments.in_order(self.inputs, inputs, named)
        return describe(self._binding(arrays))

    def profile(self, /, *inputs: Any, **named: Any) -> StepReports:
        """Run it several times, and return `explain`'s steps with the median time of each."""
        arrays = arguments.in_order(self.inputs, inputs, named)
        binding = self._binding(arrays)
        self._run(arrays)  # which names what is wrong with them
        runs = [binding.seconds(arrays) for _ in range(_PROFILED_RUNS)]
        self._file.confirm()
        return describe(binding, np.median(runs, axis=0).tolist())

    def _binding(self, arrays: list[Array]) -> Binding:
        key: Any = tuple([x.shape for x in arrays])
        if self._settings:
            key += tuple(
                x.tobytes()
                for port, x in zip(self.inputs, arrays, strict=True)
                if port.name in self._settings and x.size <= limits.SETTING_ELEMENTS
            )
        binding: Binding | None = self._bindings.get(key)
        if binding is None:
            binding = self._bind(arrays)
            self._bindings.keep(key, binding, binding.held_bytes)
        return binding

    def _bind(self, arrays: list[Array]) -> Binding:
        given = {port.name: x for port, x in zip(self.inputs, arrays, strict=True)}
        check_shapes(self.inputs, {name: x.shape for name, x in given.items()})
        conditions.require_all(self._blueprint.conditions, self.inputs, [x.shape for x in arrays])
        try:
            return Binding(fused_graph(self._blueprint, given, self._settings), list(given), self._threads or 0)
        except ArgumentError as error:
            shapes = ", ".join(f"{name!r} of shape {list(x.shape)}" for name, x in given.items())
            raise type(error)(f"Network: it cannot run on {shapes}: {error}") from None

    def _run(self, arrays: list[Array]) -> list[Array]:
        self._file.confirm()
        try:
            return self._results(arrays)
        finally:
            self._file.confirm()

    def _results(self, arrays: list[Array]) -> list[Array]:
        binding = self._binding(arrays)
        try:
            results = binding.run(arrays)
        except OutOfRangeError as error:
            raise OutOfRangeError(f"Network: {self._blame(binding, error)}") from None
        if not binding.looks_for_nan:
            self._require_nan_to_show(arrays, results)
        return results

    def _require_nan_to_show(self, arrays: list[Array], results: list[Array]) -> None:
        for index in self._floats:
            if _has_nan(arrays[index]) and not any(is_float(y.dtype) and _has_nan(y) for y in results):
                raise ArgumentError(f"Network: input {self.inputs[index].name!r} holds NaN, which no output would show")

    def _blame(self, binding: Binding, error: OutOfRangeError) -> str:
        step = binding.step_that_raised(error)
        message = f"{step.node}: {error}: it must be {step.index_range}" if step.index_range else str(error)
        indices = step.node.input(1)
        read = {indices, *(name for node in needed(self._blueprint.nodes, [indices]) for name in node.inputs)}
        names = [repr(port.name) for port in self.inputs if port.name in read]
        return f"{message}; the indices come from input {' and '.join(names)}" if names else message

    def __reduce__(self) -> Any:
        return _reopen, (self._location, self._verify, self._checksum, self._threads)

    def __copy__(self) -> "Network":
        return self

    def __deepcopy__(self, memo: object) -> "Network":
        return self

    def __repr__(self) -> str:
        return f"<Network {self.path!r}: ({'; '.join(map(str, self.inputs))}) -> ({'; '.join(map(str, self.outputs))})>"


def _has_nan(x: Array) -> bool:
    return bool(np.isnan(x).any())


def _with_list(port: Port) -> Port:
    return port if port.shape is None else port._replace(shape=list(port.shape))


def _reopen(path: str, verify: bool, checksum: str | None = None, threads: int | None = None) -> Network:
    """Unpickle a Network. Stored pickles name this function, and the earliest have no checksum."""
    network = Network(path, verify=verify, threads=threads)
    if checksum not in (None, network._checksum):
        raise ArtifactError(f"{path}: it now holds another network than the one that was pickled")
    return network


def _clear() -> None:
    for network in list(_open):
        network._bindings.trim(0)


cache.on_clear.append(_clear)
