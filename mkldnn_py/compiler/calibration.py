"""Choose the ranges of a network's activations from samples, and measure what narrowing costs."""

import contextlib
import io
import os
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from mkldnn_py.compiler import narrowing
from mkldnn_py.compiler.recipes import Ranges, Recipe, layers_for
from mkldnn_py.compiler.samples import Feed
from mkldnn_py.compiler.stages import runner_of
from mkldnn_py.compiler.weights import pending_constants
from mkldnn_py.errors import ArgumentError, import_extra
from mkldnn_py.ir.model import Blueprint
from mkldnn_py.ir.ops.operation import is_float
from mkldnn_py.reorder import contiguous
from mkldnn_py.values.dtypes import Array

_PERCENTILES = (99.999, 99.99)  # of each value, to lie within its range; the best of these and of 100 is kept
_BINS = 4096
_CALLS_FOR_EACH_LAYER = 2
_MOST_BLAMED = 5
_MUCH_HARM = 0.03  # the error of an output when one layer alone is in 8 bits
_MUCH_HARM_IN_4_BITS = 0.1
_MOST_GROWTH = 8  # of a value's range, from the samples to other inputs of their size
_BOUNDED = {"sigmoid": 1.0, "hardsigmoid": 1.0, "tanh": 2.0}  # how far the results of these activations can spread


class Calibrated(NamedTuple):
    """A recipe, and the error of each output on the samples."""

    recipe: Recipe
    errors: dict[str, float]
    worst_layers: dict[str, float]  # the worst error with only that layer narrowed


class _Trials:
    """Runs variants of a network, which share its packed float weights."""

    def __init__(self, blueprint: Blueprint) -> None:
        self._packed: dict[object, Any] = {}
        self._lasting = {id(value) for value in blueprint.constants.values()}

    def run(self, blueprint: Blueprint, feeds: list[Feed]) -> Iterator[list[Array]]:
        """Yield the results of each call."""
        blueprint, pending = pending_constants(blueprint)
        constants = dict(blueprint.constants)
        for name, each in pending.items():
            if each.record is not None:
                key = id(constants[name]), each.record.role
                made = self._packed[key] if key in self._packed else each.make()
                constants[name] = self._packed.setdefault(key, made) if key[0] in self._lasting else made
        programs = runner_of(blueprint._replace(constants=constants))
        for feed in feeds:
            yield programs.run(list(map(contiguous, feed.values())))


def _visible(feed: Feed, y: Array) -> Any:
    """Return the index of the positions of an output that no attention mask hides."""
    for name, mask in feed.items():
        if "mask" in name.lower() and mask.ndim == 2 and y.shape[:2] == mask.shape and np.isin(mask, (0, 1)).all():
            return mask.astype(bool)
    return ...


def _errors(results: Iterable[list[Array]], expected: list[list[Array]], feeds: list[Feed]) -> Array:
    """For floats, the root mean square of the difference over that of the values. For others, the share that differ."""
    noise, signal = np.zeros((2, len(expected[0])))
    for ours, theirs, feed in zip(results, expected, feeds, strict=False):
        for index, (y, wanted) in enumerate(zip(ours, theirs, strict=True)):
            y = y if y.shape == wanted.shape else np.zeros_like(wanted)
            y, wanted = y[where := _visible(feed, wanted)], wanted[where]
            if is_float(wanted.dtype):
                y, wanted = y[finite := np.isfinite(wanted)].astype(np.float64), wanted[finite].astype(np.float64)
                noise[index] += np.square(y - wanted).sum()
                signal[index] += np.square(wanted).sum()
            else:
                noise[index] += np.count_nonzero(y != wanted)
                signal[index] += wanted.size
    with np.errstate(all="ignore"):
        shares = np.where(noise == 0, 0, np.nan_to_num(noise / signal, nan=np.inf, posinf=np.inf))
    return np.where([is_float(x.dtype) for x in expected[0]], np.sqrt(shares), shares)


def _other_inputs(feeds: list[Feed]) -> list[Feed]:
    """Return calls whose floats are no larger than those of the samples: shuffled, and spread evenly."""
    rng, first = np.random.default_rng(0), feeds[0]
    shuffled, spread = dict(first), dict(first)
    for name, x in first.items():
        if is_float(x.dtype) and x.size and np.isfinite(x).all():
            low, high = min(feed[name].min() for feed in feeds), max(feed[name].max() for feed in feeds)
            shuffled[name] = rng.permutation(x.reshape(-1)).reshape(x.shape)
            spread[name] = rng.uniform(low, high, x.shape).astype(x.dtype) if np.isfinite([low, high]).all() else x
    return [shuffled, spread]


def _unvouched(trials: _Trials, blueprint: Blueprint, whole: Ranges, feeds: list[Feed]) -> set[str]:
    """Return the values that the samples leave constant, or far narrower than they can be."""
    probe, names = blueprint._replace(results=tuple(whole)), list(whole)
    calls = trials.run(probe, feeds)
    firsts = next(calls)
    constant = {name for name, x in zip(names, firsts, strict=True) if x.ndim < 2 or (x == x[:1]).all()}
    for results in calls:
        constant -= {name for name, x, y in zip(names, firsts, results, strict=True) if not np.array_equal(x, y)}
    possible = dict.fromkeys(names, 0.0)
    for node in blueprint.nodes:
        if node.op == "Activation" and node.outputs[0] in possible:
            possible[node.outputs[0]] = _BOUNDED.get(node.attributes["function"], 0.0)
    with contextlib.suppress(ArgumentError):  # the model may refuse such inputs
        for results in trials.run(probe, _other_inputs(feeds)):
            for name, x in zip(names, results, strict=True):
                possible[name] = max(possible[name], float(np.abs(x[np.isfinite(x)]).max(initial=0)))
    return constant | {name for name, (low, high) in whole.items() if possible[name] > _MOST_GROWTH * (high - low)}


def _candidate_ranges(trials: _Trials, blueprint: Blueprint, names: list[str], feeds: list[Feed]) -> list[Ranges]:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import_extra("onnxruntime", "quantize", "calibration")
    library = import_extra("onnxruntime.quantization.calibrate", "quantize", "calibration")
    probe = blueprint._replace(results=tuple(names))
    extremes = np.array([[(x.min(initial=0), x.max(initial=0)) for x in call] for call in trials.run(probe, feeds)])
    for call, index, _ in np.argwhere(~np.isfinite(extremes))[:1]:
        raise ArgumentError(f"calibration: on sample {call}, the model's value {names[index]!r} holds NaN or infinity")
    whole = dict(zip(names, np.stack([extremes[..., 0].min(0), extremes[..., 1].max(0)], 1), strict=True))
    collector, found = library.HistogramCollector("percentile", False, _BINS, 0, 100, "same"), [whole]
    with contextlib.redirect_stdout(io.StringIO()):  # it prints as it goes
        collector.collect(whole)  # which fixes its bins
        for results in trials.run(probe, feeds):
            collector.collect(dict(zip(names, results, strict=True)))
        for percentile in _PERCENTILES:
            collector.percentile = percentile
            found.append(collector.compute_collection_result())
    return [{name: (float(each[name][0]), float(each[name][1])) for name in names} for each in found]


def calibrate(blueprint: Blueprint, recipe: Recipe, feeds: list[Feed]) -> Calibrated:
    """Return the recipe that keeps the outputs closest to those of the float network."""
    trials, few = _Trials(blueprint), feeds[:_CALLS_FOR_EACH_LAYER]
    expected, candidates = list(trials.run(blueprint, feeds)), [recipe.ranges]

    def errors(trial: Recipe, calls: list[Feed] = feeds, only: Collection[str] | None = None) -> Array:
        return _errors(trials.run(narrowing.narrowed(blueprint, trial, only), calls), expected, calls)

    def best(trial: Recipe) -> tuple[Recipe, Array]:
        tried = [(each := trial._replace(ranges=ranges), errors(each)) for ranges in candidates]
        return min(tried, key=lambda pair: pair[1].max())

    if recipe.ranges is not None and (layers := layers_for(blueprint, recipe)):
        ranges = _candidate_ranges(trials, blueprint, list(dict.fromkeys(node.inputs[0] for node in layers)), feeds)
        doubted, candidates = _unvouched(trials, blueprint, ranges[0], feeds), [*ranges]
        unsure = [node.outputs[0] for node in layers if node.inputs[0] in doubted]
        recipe = recipe.keeping(unsure, "the samples leave their input constant, or far narrower than it can be")
    recipe, found = best(recipe)
    layers = layers_for(blueprint, recipe)
    alone = {node.outputs[0]: float(errors(recipe, few, node.outputs).max()) for node in layers}
    if recipe.dtype == "s4":
        recipe = recipe._replace(in_bytes=[result for result, error in alone.items() if error > _MUCH_HARM_IN_4_BITS])
        alone |= {result: float(errors(recipe, few, [result]).max()) for result in recipe.in_bytes}
    in_8_bits = recipe.in_bytes if recipe.dtype == "s4" else alone
    harmful = [result for result in in_8_bits if alone[result] > _MUCH_HARM]
    if harmful or recipe.in_bytes:
        recipe, found = best(recipe.keeping(harmful, "each alone would do much harm"))
    blamed = sorted(
        ((node.name, alone[node.outputs[0]]) for node in layers_for(blueprint, recipe)), key=lambda x: -x[1]
    )
    names = [port.name for port in blueprint.outputs]
    return Calibrated(recipe, dict(zip(names, found.tolist(), strict=True)), dict(blamed[:_MOST_BLAMED]))
