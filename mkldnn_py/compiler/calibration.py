"""Choose the ranges of a network's activations from samples, and measure what narrowing costs."""

import contextlib
import io
import math
import os
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from mkldnn_py.compiler import narrowing
from mkldnn_py.compiler.narrowing import Ranges, Recipe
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


class Calibrated(NamedTuple):
    """A recipe, and its error: the root mean square over all float outputs, relative to that of the outputs."""

    recipe: Recipe
    error: float
    worst_layers: dict[str, float]  # the error with only that layer narrowed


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


def _error(results: Iterable[list[Array]], expected: list[list[Array]]) -> float:
    noise = signal = 0.0
    for ours, theirs in zip(results, expected, strict=False):
        for y, wanted in zip(ours, theirs, strict=True):
            if is_float(wanted.dtype):
                finite = np.isfinite(wanted)
                y, wanted = y[finite].astype(np.float64), wanted[finite].astype(np.float64)
                noise, signal = noise + np.square(y - wanted).sum(), signal + np.square(wanted).sum()
    return math.sqrt(noise / signal) if signal else 0.0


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
    """Return the recipe with the ranges that keep the outputs closest to those of the float network."""
    layers, trials = narrowing.layers_for(blueprint, recipe), _Trials(blueprint)
    if not layers:
        return Calibrated(recipe, 0.0, {})
    names, expected = list(dict.fromkeys(node.inputs[0] for node in layers)), list(trials.run(blueprint, feeds))
    recipes = [recipe._replace(ranges=ranges) for ranges in _candidate_ranges(trials, blueprint, names, feeds)]
    errors = [_error(trials.run(narrowing.narrowed(blueprint, each), feeds), expected) for each in recipes]
    best, few = recipes[errors.index(min(errors))], feeds[:_CALLS_FOR_EACH_LAYER]
    alone = {
        node.name: _error(trials.run(narrowing.narrowed(blueprint, best, node.outputs), few), expected)
        for node in layers
    }
    return Calibrated(best, min(errors), dict(sorted(alone.items(), key=lambda item: -item[1])[:_MOST_BLAMED]))
