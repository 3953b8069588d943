"""`Network`: a compiled file, ready to be called."""

import contextlib
import functools
import os
import warnings
import weakref
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from mkldnn_py.artifact import Artifact
from mkldnn_py.artifact.files import PathLike
from mkldnn_py.artifact.reader import VerifiedMeanwhile, parts
from mkldnn_py.compiler.opened import NetworkFile
from mkldnn_py.compiler.programs import Programs
from mkldnn_py.engine import has_instructions_for
from mkldnn_py.engine._cases import Cases
from mkldnn_py.errors import ArgumentError, ArgumentTypeError, ArtifactError, OutOfRangeError
from mkldnn_py.ir.model import Port
from mkldnn_py.network import arguments
from mkldnn_py.network.reports import StepReports, describe
from mkldnn_py.values import cache, limits
from mkldnn_py.values.arguments import integer
from mkldnn_py.values.dtypes import Array
from mkldnn_py.values.record import NARROWING, STREAM

if TYPE_CHECKING:
    from mkldnn_py.compiler.stages import Stages
    from mkldnn_py.compiler.streaming.opened import StreamPrograms
    from mkldnn_py.network.streams import Stream

_PROFILED_RUNS = 5
_BFLOAT_COST = (
    "this CPU has no bf16 instructions, so the network's bf16 layers give right values but are slower than "
    "float32; for speed here, compile the model without a dtype, or with s8"
)
_open: "weakref.WeakSet[Network]" = weakref.WeakSet()


class Network:
    """A network that `compile_network` wrote. Any number of threads may call it, and so may a forked child.

    Parameters
    ----------
    path
        The file is mapped, so that processes share one copy of its weights.
    verify : bool
        Check the checksum of every weight now. That of the graph and the program is always checked.
    threads : int, optional
        The most that a call uses, in place of `get_num_threads`.
    seed : int, optional
        With it, the calls draw the same random numbers, in their order, each time that the file is opened.

    Attributes
    ----------
    inputs, outputs : tuple of Port
        The name, dtype and shape of each, with a name for each free size.
    defaults : mapping of str to array
        The values of further inputs, which a call may give by name.
    path : str
    metadata : mapping of str to str
        That of the ONNX model.
    """

    __module__ = "mkldnn_py"

    def __init__(
        self, path: PathLike, *, verify: bool = True, threads: int | None = None, seed: int | None = None
    ) -> None:
        self._seed = None if seed is None else integer(seed, "seed", "Network", 0, 2**63 - 1)
        self._threads = None if threads is None else integer(threads, "threads", "Network", 1, limits.THREADS)
        with VerifiedMeanwhile(path) if verify else contextlib.nullcontext(Artifact(path, verify=False)) as artifact:
            self._contents = file = NetworkFile(artifact)
            if STREAM not in parts(artifact)[1].extensions:  # a decoder seldom runs but as a stream
                self._programs = file.runner(self._threads or 0, self._seed)
        self._location, self._verify = os.path.abspath(artifact.path), verify
        contents, self._streams = parts(artifact)[1], dict[frozenset[tuple[str, str]], "StreamPrograms"]()
        self._checksum = contents.header_checksum
        self.path, self.metadata, self.defaults = artifact.path, artifact.metadata, MappingProxyType(file.defaults)
        self.inputs, self.outputs = file.inputs[: len(file.inputs) - len(file.defaults)], file.outputs
        self._in_order = Cases({port.name: port.dtype for port in file.inputs}, ()).in_order
        self._scalars = [index for index, port in enumerate(file.inputs) if port.shape == ()]
        self._output_positions = {port.name: index for index, port in reversed(list(enumerate(self.outputs)))}
        _open.add(self)
        recipe = contents.extensions.get(NARROWING)
        if isinstance(recipe, dict) and recipe.get("dtype") == "bf16" and not has_instructions_for("bfloat16"):
            warnings.warn(f"{self.path}: {_BFLOAT_COST}", RuntimeWarning, stacklevel=2)

    @functools.cached_property
    def _programs(self) -> "Programs | Stages":
        return self._contents.runner(self._threads or 0, self._seed)

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Run it on inputs given by position or by name. One output is an array, and several are a tuple."""
        results = self._run(self._arrays(inputs, named))
        return results[0] if len(results) == 1 else tuple(results)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: None = None
    ) -> list[Array]:
        """Return a list of the outputs of these names, or of all, as ONNX Runtime's session does."""
        if type(input_feed) is not dict and not isinstance(input_feed, Mapping):
            raise ArgumentTypeError(
                f"Network.run: input_feed must map names to arrays, not be a {type(input_feed).__name__}"
            )
        if output_names is None:
            return self._run(self._arrays((), input_feed))
        positions = self._output_positions
        is_list = isinstance(output_names, Iterable) and not isinstance(output_names, str)
        wanted: list[Any] = list(output_names) if is_list else [None]
        if not all(isinstance(name, str) and name in positions for name in wanted):
            names = [port.name for port in self.outputs]
            raise ArgumentError(f"Network.run: output_names must be None or a list of {names}, not {output_names!r}")
        results = self._run(self._arrays((), input_feed))
        return [results[positions[name]] for name in wanted] if wanted else results

    def get_inputs(self) -> list[Port]:
        """Return `inputs` as ONNX Runtime's session does, with a ``name``, a ``type`` and a list for ``shape``."""
        return list(map(_with_list, self.inputs))

    def get_outputs(self) -> list[Port]:
        """Return `outputs` as `get_inputs` does."""
        return list(map(_with_list, self.outputs))

    def explain(self, /, *inputs: Any, **named: Any) -> StepReports:
        """Tell what each step would do for these inputs, without running it unless its sizes follow from data."""
        return self._explain(None, self._arrays(inputs, named))

    def profile(self, /, *inputs: Any, **named: Any) -> StepReports:
        """Run it several times, and return `explain`'s steps with the median time of each."""
        return self._profile(None, self._arrays(inputs, named))

    def stream(self, carry: Mapping[str, str] | None = None, last: bool = False) -> "Stream":
        """Return a stream of calls, in which some outputs become the next inputs.

        Parameters
        ----------
        carry : optional
            The input that each such output becomes. A decoder's caches are found by their usual names.
        last : bool
            Give only the last position of each output, and compute no more than that needs.
        """
        from mkldnn_py.compiler.streaming.opened import StreamPrograms
        from mkldnn_py.network.streams import Stream, checked_pairs

        key = frozenset((pairs := checked_pairs(carry, self._contents.inputs, self.outputs)).items())
        if key not in self._streams:
            self._streams[key] = StreamPrograms(self._contents, pairs, self._threads or 0)
        return Stream(self, self._streams[key], bool(last))

    # These take the programs of a stream, or None for the network's own.

    def _explain(self, programs: Programs | None, arrays: list[Array]) -> StepReports:
        return describe((programs or self._programs).timings(arrays, runs=False), are_timed=False)

    def _profile(self, programs: Programs | None, arrays: list[Array]) -> StepReports:
        self._run(arrays, programs)  # which names what is wrong with them
        runs = [(programs or self._programs).timings(arrays, runs=True) for _ in range(_PROFILED_RUNS)]
        self._contents.confirm()
        medians = np.median([[step.seconds for step in run] for run in runs if len(run) == len(runs[0])], axis=0)
        return describe(
            [step._replace(seconds=float(x)) for step, x in zip(runs[0], medians, strict=True)], are_timed=True
        )

    def _arrays(self, positional: tuple[Any, ...], named: Mapping[str, Any]) -> list[Array]:
        if self.defaults:
            named = {**dict(list(self.defaults.items())[max(len(positional) - len(self.inputs), 0) :]), **named}
        arrays = self._in_order(positional, named) or arguments.in_order(self._contents.inputs, positional, named)
        for index in self._scalars:  # which ONNX Runtime also takes as a list of one
            if arrays[index].shape == (1,):
                arrays[index] = arrays[index].reshape(())
        return arrays

    def _run(self, arrays: list[Array], programs: Programs | None = None) -> list[Array]:
        runner = programs or self._programs
        self._contents.confirm()
        try:
            return runner.run(arrays)
        except OutOfRangeError as error:
            blamed = runner.blamed(error, arrays) if isinstance(runner, Programs) else error
            if blamed.indices is None:
                raise
            names = " and ".join(map(repr, self._contents.inputs_behind(blamed.indices)))
            origin = f"; the indices come from input {names}" if names else ""
            raise OutOfRangeError(f"Network: {blamed}{origin}") from None
        finally:
            self._contents.confirm()

    def __reduce__(self) -> Any:
        return _reopen, (self._location, self._verify, self._checksum, self._threads, self._seed)

    def __copy__(self) -> "Network":
        return self

    def __deepcopy__(self, memo: object) -> "Network":
        return self

    def __repr__(self) -> str:
        return f"<Network {self.path!r}: ({'; '.join(map(str, self.inputs))}) -> ({'; '.join(map(str, self.outputs))})>"


def _with_list(port: Port) -> Port:
    return port._replace(shape=list(port.shape or ()))


def _reopen(
    path: str, verify: bool, checksum: str | None = None, threads: int | None = None, seed: int | None = None
) -> Network:
    """Unpickle a Network. Stored pickles name this function, and the earliest have no checksum."""
    network = Network(path, verify=verify, threads=threads, seed=seed)
    if checksum not in (None, network._checksum):
        raise ArtifactError(f"{path}: it now holds another network than the one that was pickled")
    return network


def _clear() -> None:
    for network in list(_open):
        if "_programs" in vars(network):
            network._programs.trim()


cache.on_clear.append(_clear)
