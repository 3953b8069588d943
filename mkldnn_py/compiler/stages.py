"""`Stages`: runs a network that has loops, random numbers, or sizes that follow from its data."""

import functools
import itertools
import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from mkldnn_py.compiler import tracing
from mkldnn_py.compiler.programs import Programs, Timing, check_for_lost_nan, saying_shapes
from mkldnn_py.compiler.staging import Planner, Stage
from mkldnn_py.engine._cases import Case
from mkldnn_py.errors import ArgumentError, OutOfRangeError, UnsupportedError
from mkldnn_py.ir import checks, conditions
from mkldnn_py.ir.inference import failure
from mkldnn_py.ir.model import Blueprint, Node, Port, check_shapes, element_type
from mkldnn_py.ir.ops import OPS
from mkldnn_py.ir.ops.control import Tensors
from mkldnn_py.ir.ops.operation import MISTAKES, require
from mkldnn_py.reorder import contiguous
from mkldnn_py.tensor import Tensor
from mkldnn_py.values import limits
from mkldnn_py.values.arguments import require_memory
from mkldnn_py.values.dtypes import Array

Value = Array | Tensors
_BYTES_OF_AN_ARRAY = 256  # beside its elements


class _Run:
    """What one call has used up, and what it notes for `explain` if it has `timings`."""

    def __init__(self, key: Callable[[], Array], timings: dict[int, list[Timing]] | None) -> None:
        self.key, self.timings = functools.cache(key), timings
        self.steps = self.kept_bytes = self.depth = 0

    def keep(self, x: Value) -> None:
        """Count a value that a loop gathers. Joining those takes as much again."""
        self.kept_bytes += _BYTES_OF_AN_ARRAY + (x.nbytes if isinstance(x, np.ndarray) else 0)
        require_memory(2 * self.kept_bytes, "what its loops gather")

    def note(self, stage: Stage, timings: list[Timing]) -> None:
        """The steps of a loop's body are listed once, with the time of all rounds."""
        assert self.timings is not None
        earlier = self.timings.get(id(stage), timings)
        if earlier is not timings and len(earlier) == len(timings):
            timings = [
                new._replace(seconds=new.seconds + old.seconds) for old, new in zip(earlier, timings, strict=True)
            ]
        self.timings[id(stage)] = timings


class Stages:
    """It is called as `Programs` is. A stage is planned and compiled when it is first reached.

    The calls of one with a `seed` draw the same random numbers, in their order, as those of any other with that seed.
    """

    def __init__(
        self, blueprint: Blueprint, bytes_of: Callable[[str], Array], threads: int | None, seed: int | None = None
    ) -> None:
        self._blueprint, self._bytes_of, self._threads, self._seed = blueprint, bytes_of, threads, seed
        self._planner, self._calls = Planner(blueprint), itertools.count()
        self._plans: dict[object, list[Stage]] = {}
        self._programs: dict[int, Programs] = {}  # by the id of a segment

    @property
    def made(self) -> int:
        """How many programs its segments have had."""
        return sum(programs.made for programs in list(self._programs.values()))

    def trim(self) -> None:
        """Drop the programs that can be made again."""
        self._programs.clear()

    def run(self, arrays: list[Array]) -> list[Array]:
        """Return the results."""
        return self._results(arrays, None)

    def timings(self, arrays: list[Array], *, runs: bool = True) -> list[Timing]:
        """Return each step with its time. It has to run in any case."""
        noted: dict[int, list[Timing]] = {}
        self._results(arrays, noted)
        return [timing for timings in noted.values() for timing in timings]

    def _key(self) -> Array:
        seed = int.from_bytes(os.urandom(7)) if self._seed is None else self._seed
        return np.array([seed, next(self._calls)], np.int64)

    def _results(self, arrays: list[Array], timings: dict[int, list[Timing]] | None) -> list[Array]:
        blueprint = self._blueprint
        given: dict[str, Any] = {port.name: x for port, x in zip(blueprint.inputs, arrays, strict=True)}
        check_shapes(blueprint.inputs, shapes := {name: x.shape for name, x in given.items()})
        conditions.require_all(blueprint.conditions, blueprint.inputs, list(shapes.values()))
        with saying_shapes(shapes):
            made = self._evaluate(None, blueprint.results, given, _Run(self._key, timings))
        taken, results = set(map(id, arrays)), []
        for y in made:
            if not isinstance(y, np.ndarray):
                raise UnsupportedError("Network: a result is a sequence")
            results.append(y.copy() if id(y) in taken or not y.flags.writeable else y)
            taken.add(id(y))
        check_for_lost_nan(blueprint.inputs, arrays, results, self._cases())
        return results

    def _cases(self) -> Iterator[Case]:
        for programs in list(self._programs.values()):
            yield from programs.cases

    def _evaluate(self, key: object, targets: Sequence[str], values: dict[str, Any], run: _Run) -> list[Any]:
        if key not in self._plans:
            self._plans.setdefault(key, self._planner.plan(targets, values))
        run.depth += 1
        if run.depth > limits.NESTING + 1:
            raise ArgumentError(f"its branches and loops nest deeper than the limit of {limits.NESTING}")
        for stage in self._plans[key]:
            inputs = [self._value(name, values) for name in stage.reads]
            values.update(zip(stage.writes, self._run_stage(stage, inputs, run), strict=False))
            for name in stage.spent:
                values.pop(name, None)
        run.depth -= 1
        return [self._value(name, values) for name in targets]

    def _value(self, name: str, values: dict[str, Any]) -> Any:
        if not name or name in values:
            return values[name] if name else None
        if name not in self._blueprint.constants:
            raise ArgumentError(f"nothing makes the value {name!r}")
        constant = self._blueprint.constants[name]
        return constant.to_dense() if isinstance(constant, Tensor) else contiguous(constant)

    def _run_stage(self, stage: Stage, inputs: list[Any], run: _Run) -> Sequence[Value]:
        if (node := stage.node) is None:
            return self._segment(stage, inputs, run)
        try:
            if node.op in ("If", "Loop"):
                return (self._branch if node.op == "If" else self._loop)(stage, node, inputs, run)
            start = time.perf_counter()
            results = [run.key()] if node.op == "CallKey" else _by_meaning(node, inputs)
        except MISTAKES as error:
            if isinstance(error, ArgumentError):
                raise
            raise failure(node, [x for x in inputs if isinstance(x, np.ndarray)], error) from None
        if node.op == "SequenceInsert":
            run.keep(inputs[1])
        if run.timings is not None and node.op != "CallKey":
            run.note(stage, [Timing.between(node, getattr(results[0], "shape", ()), time.perf_counter() - start)])
        return results

    def _segment(self, stage: Stage, arrays: list[Any], run: _Run) -> list[Array]:
        programs = self._programs.get(id(stage)) or self._programs.setdefault(id(stage), self._compile(stage, arrays))
        try:
            if run.timings is not None:
                run.note(stage, programs.timings(arrays, runs=True))
            return programs.run(arrays)
        except OutOfRangeError as error:
            raise programs.blamed(error, arrays) from None

    def _compile(self, stage: Stage, arrays: list[Any]) -> Programs:
        if not all(isinstance(x, np.ndarray) for x in arrays):
            raise ArgumentError(f"{stage.nodes[0]} or a later one takes a tensor, and is given a sequence")
        ports = tuple(Port(name, x.dtype, None) for name, x in zip(stage.reads, arrays, strict=True))
        read, stored = {name for node in stage.nodes for name in node.inputs}, self._blueprint.constants
        part = Blueprint(ports, (), stage.writes, list(stage.nodes), {x: stored[x] for x in read if x in stored}, {})
        settings = checks.deciding(stage.nodes).intersection(stage.reads)
        make = functools.partial(tracing.listing_for, part, settings=settings)
        return Programs({port.name: port.dtype for port in ports}, settings, make, self._bytes_of, self._threads)

    def _branch(self, stage: Stage, node: Node, inputs: list[Any], run: _Run) -> list[Value]:
        count, is_true = len(node.outputs), bool(inputs[0].item())
        require(len(node.inputs) == 1 + 2 * count, "two branches")
        targets = node.inputs[1 : 1 + count] if is_true else node.inputs[1 + count :]
        return self._evaluate((id(stage), is_true), targets, dict(zip(stage.reads[1:], inputs[1:], strict=True)), run)

    def _loop(self, stage: Stage, node: Node, inputs: list[Any], run: _Run) -> list[Value]:
        start = self._planner.start_of(node)
        own = len(start.inputs)
        count, condition, *carried = inputs[:own] + [None] * (2 - own)
        outer, goes_on = (
            dict(zip(stage.reads[own:], inputs[own:], strict=True)),
            np.array(True) if condition is None else condition,
        )
        gathered: list[list[Array]] = [[] for _ in node.inputs[len(start.outputs) :]]
        for step in itertools.count() if count is None else range(count.item()):
            if condition is not None and not goes_on.item():
                break
            run.steps += 1
            require(run.steps <= limits.LOOP_STEPS, f"to end within the limit of {limits.LOOP_STEPS:,} steps")
            given = outer | dict(zip(start.outputs, (np.array(step), goes_on, *carried), strict=True))
            goes_on, *results = self._evaluate(id(stage), node.inputs[1:], given, run)
            carried, elements = results[: len(carried)], results[len(carried) :]
            for listed, x in zip(gathered, elements, strict=True):
                listed.append(x)
                run.keep(x)
        empties = node.attributes["empty"].split(",") if gathered else ()
        options = zip(gathered, node.attributes["axes"], node.attributes["reverses"], empties, strict=True)
        return [*carried, *itertools.starmap(_stacked, options)]


def _stacked(elements: list[Array], axis: int, is_reversed: int, empty: str) -> Array:
    if elements:
        return contiguous(np.stack(elements[::-1] if is_reversed else elements, axis, casting="no"))
    name, *sizes = empty.split()
    return contiguous(np.moveaxis(np.empty((0, *map(int, sizes)), element_type(name)), 0, axis if sizes else 0))


def _by_meaning(node: Node, inputs: list[Any]) -> list[Value]:
    with np.errstate(all="ignore"):
        results = OPS[node.op].meaning(*inputs, **node.attributes)
    several = results if type(results) is tuple else (results,)
    return [x if isinstance(x, Tensors) else contiguous(np.asarray(x)) for x in several]


def runner_of(blueprint: Blueprint) -> Programs | Stages:
    """Return what runs a network that lies in memory, with its weights packed."""
    if checks.needs_stages(blueprint):
        return Stages(blueprint, functools.partial(tracing.bytes_in, blueprint), None)
    return tracing.programs_of(blueprint)
