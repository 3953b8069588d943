"""Make a network's program from one example of its inputs. It is right for all sizes that meet its conditions."""

import contextlib
import functools
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from mkldnn_py.compiler.formulas import Formulas
from mkldnn_py.compiler.listing import Listing
from mkldnn_py.compiler.listing_writer import ListingWriter
from mkldnn_py.compiler.lowering.graph import lower
from mkldnn_py.compiler.passes import (
    attention,
    constants,
    identities,
    masks,
    norms,
    padded_rows,
    post_ops,
    rotary,
    scales,
    shared_heads,
    softmax,
    unread_rows,
)
from mkldnn_py.compiler.passes.rewriting import Rewriter
from mkldnn_py.compiler.programs import Programs, saying_shapes
from mkldnn_py.errors import ArgumentError
from mkldnn_py.ir import checks, conditions, symbolic
from mkldnn_py.ir.inference import Values, infer_all
from mkldnn_py.ir.model import Blueprint, Port, check_shapes
from mkldnn_py.ir.ops.operation import F32, MISTAKES, Form, Formed
from mkldnn_py.reorder import contiguous
from mkldnn_py.tensor import Tensor, stored_bytes
from mkldnn_py.values import limits
from mkldnn_py.values.dtypes import Array
from mkldnn_py.values.size_trace import SizeTrace
from mkldnn_py.values.sizes import example_of, simplest

_MOST_FREE = 1 << 40  # a larger size, or setting, is a case of its own
_TRIAL_SIZES = ((2, 64), (2, 224), (2, 8), (2, 16000), (1, 1))  # for a free first axis, and for any other
NOT_TRACED = (*MISTAKES, RecursionError)


def programs_of(blueprint: Blueprint) -> Programs:
    """Return what runs a network that lies in memory, with its weights packed."""
    settings, inputs = checks.settings_of(blueprint), {port.name: port.dtype for port in blueprint.inputs}
    make = functools.partial(listing_for, blueprint, settings=settings)
    return Programs(inputs, settings, make, functools.partial(bytes_in, blueprint))


def bytes_in(blueprint: Blueprint, name: str) -> Array:
    """Return one of its constants as a program reads it."""
    x = blueprint.constants[name]
    return stored_bytes(x) if isinstance(x, Tensor) else contiguous(x)


def listing_for(blueprint: Blueprint, inputs: Sequence[Formed], settings: Collection[str]) -> Listing:
    """Return a program for inputs like these. The `settings` among them are arrays.

    If the model does with its sizes what cannot be followed, the program is one for just these.
    """
    with contextlib.suppress(*NOT_TRACED):  # what is wrong with the inputs shows again, in plain numbers
        return free_listing(blueprint, inputs, settings)
    try:
        return _listing(blueprint, inputs, settings, frees_sizes=False)
    except OverflowError as error:
        raise ArgumentError(str(error)) from None


def checked_listing(
    blueprint: Blueprint, arrays: Sequence[Array], settings: Collection[str], named: Sequence[Port]
) -> Listing:
    """Return a program for the inputs of a call, or say what is wrong with them. The message lists those `named`."""
    shapes = {port.name: x.shape for port, x in zip(blueprint.inputs, arrays, strict=True)}
    check_shapes(blueprint.inputs, shapes)
    conditions.require_all(blueprint.conditions, blueprint.inputs, list(shapes.values()))
    with saying_shapes({port.name: shapes[port.name] for port in named if port.name in shapes}):
        return listing_for(blueprint, arrays, settings)


def free_listing(blueprint: Blueprint, inputs: Sequence[Formed], settings: Collection[str]) -> Listing:
    """Return a program whose sizes are free, or raise one of `NOT_TRACED`."""
    return _listing(blueprint, inputs, settings, frees_sizes=True)


def fitting_forms(blueprint: Blueprint, inputs: Sequence[Formed], settings: Collection[str]) -> dict[str, Formed]:
    """Return the forms for inputs like these, with their sizes made equal wherever the network needs that."""
    values = _input_values(blueprint, inputs, settings, SizeTrace(seeks_example=True), frees_sizes=True)
    infer_all(blueprint, values)
    return values.forms


def usual_listing(blueprint: Blueprint) -> Listing | None:
    """Return a program for the usual shapes, or for any that the network takes, if such can be found."""
    if not checks.settings_of(blueprint) and not checks.needs_stages(blueprint):
        for inputs in _examples(blueprint):
            with contextlib.suppress(*NOT_TRACED):
                return free_listing(blueprint, inputs, ())
    return None


def forms_for(blueprint: Blueprint, inputs: Mapping[str, Form]) -> dict[str, Formed]:
    """Return the form of each value that follows from those of the inputs."""
    values = Values(blueprint)
    values.forms.update(inputs)
    if not checks.needs_stages(blueprint) and not checks.settings_of(blueprint):
        infer_all(blueprint, values)
        return values.forms
    for node in blueprint.nodes:
        if all(name in values.forms for name in node.inputs if name):
            with contextlib.suppress(ArgumentError):
                values.infer(node)
    return values.forms


def _examples(blueprint: Blueprint) -> Iterator[list[Form]]:
    """Yield inputs whose sizes fit each other."""
    shapes: list[Any] = [blueprint.expected.get(port.name, port.shape) for port in blueprint.inputs]
    if None in shapes:
        return
    is_free = any(isinstance(size, str) for shape in shapes for size in shape)
    for first, other in _TRIAL_SIZES[: None if is_free else 1]:
        with contextlib.suppress(*NOT_TRACED):
            inputs = [
                Form(
                    [size if isinstance(size, int) else other if axis else first for axis, size in enumerate(shape)],
                    port.dtype,
                )
                for port, shape in zip(blueprint.inputs, shapes, strict=True)
            ]
            if is_free:
                fitting = fitting_forms(blueprint, inputs, ())
                forms = [fitting[port.name] for port in blueprint.inputs]
                inputs = [Form([example_of(simplest(size)) for size in x.shape], x.dtype) for x in forms]
            yield inputs


class _Given:
    """Makes the numbers of a call in the order in which `Cases` gives them."""

    def __init__(self, trace: SizeTrace, frees_sizes: bool) -> None:
        self._trace, self._frees_sizes, self._positions = trace, frees_sizes, itertools.count()
        self._named: dict[str, Any] = {}

    def form(self, port: Port, x: Formed, is_setting: bool) -> Formed:
        self._fixed(x.ndim)
        declared = [None] * x.ndim if port.shape is None else port.shape
        shape = list(itertools.starmap(self._size, zip(declared, x.shape, strict=True)))
        if not (is_setting and isinstance(x, np.ndarray) and x.size <= limits.SETTING_ELEMENTS):
            return Form(shape, x.dtype)
        bits = x.reshape(-1).view(f"i{x.itemsize}").tolist()
        if x.dtype.kind == "i" and x.itemsize >= 4:
            return symbolic.value_of([self._free(element, -_MOST_FREE) for element in bits], x.shape, x.dtype)
        if x.dtype == F32 and np.isfinite(x).all() and self._frees_sizes:
            given = [self._trace.given(next(self._positions), element) for element in bits]
            return symbolic.value_of([self._trace.apply("of float32", each) for each in given], x.shape, x.dtype)
        for element in bits:
            self._fixed(element)
        return x.copy()

    def _size(self, declared: int | str | None, size: int) -> Any:
        if isinstance(declared, int):
            return self._fixed(size)
        free = self._free(size, 2 if declared is None else 1)  # where nothing is declared, most sizes of 1 stay so
        first = free if declared is None else self._named.setdefault(declared, free)
        return first if first == free else free

    def _fixed(self, number: int) -> int:
        return int(self._trace.given(next(self._positions), number))

    def _free(self, number: int, least: int) -> Any:
        if not (self._frees_sizes and least <= number <= _MOST_FREE):
            return self._fixed(number)
        size = self._trace.given(next(self._positions), number)
        self._trace.ranges[size] = least, _MOST_FREE
        return size


def _input_values(
    blueprint: Blueprint, inputs: Sequence[Formed], settings: Collection[str], trace: SizeTrace, *, frees_sizes: bool
) -> Values:
    values, given = Values(blueprint), _Given(trace, frees_sizes)
    for port, x in zip(blueprint.inputs, inputs, strict=True):
        values.learn(port.name, given.form(port, x, port.name in settings))
    check_shapes(blueprint.inputs, {port.name: values.forms[port.name].shape for port in blueprint.inputs})
    return values


def _fuse(rewriter: Rewriter) -> None:
    """Run the passes that need shapes, in their order."""
    for rule in (
        identities.drop,
        constants.deduplicator(),
        scales.recognise,
        norms.recognise,
        softmax.recognise,
        rotary.recognise,
        attention.recognise,
        masks.zero_hidden_rows,
        masks.to_band,
        constants.deduplicator(),
        shared_heads.recognise,
    ):
        rewriter.rewrite(rule)
    unread_rows.leave_out(rewriter)
    rewriter.rewrite(post_ops.fuse)
    padded_rows.skip(rewriter)


def _listing(
    blueprint: Blueprint, inputs: Sequence[Formed], settings: Collection[str], *, frees_sizes: bool
) -> Listing:
    trace, names = SizeTrace(), [port.name for port in blueprint.inputs]
    values = _input_values(blueprint, inputs, settings, trace, frees_sizes=frees_sizes)
    conditions.require_all(blueprint.conditions, blueprint.inputs, [values.forms[name].shape for name in names])
    rewriter = Rewriter(infer_all(blueprint, values), blueprint.results, values)
    trace.solves = False
    values.simplify(list(values.forms))
    _fuse(rewriter)
    steps = [step for step in lower(rewriter, names, blueprint.constants.keys()) if step.actions]
    results = [values.forms[name] for name in rewriter.results]
    writer = ListingWriter(Formulas(trace), len(names) + len(results))
    return Listing(
        settings=sorted(settings),
        steps=list(map(writer.step, steps)),
        results=[(form.dtype, writer.sizes(form.shape)) for form in results],
        formulas=writer.formulas.all,
        constants=writer.constants,
        looks_for_nan=checks.looks_for_nan(rewriter.nodes, values.forms),
        drops_nan=any(step.drops_nan for step in steps),
    )
