"""ONNX Runtime itself, where it is installed."""

import dataclasses
import enum
import functools
import importlib
import os
import weakref
from collections.abc import Callable
from typing import Any

from mkldnn_py.onnxruntime.options import RunOptions, SessionOptions

# Options that were given weights, which then take the place of the model's. They do not show that themselves.
with_weights: "weakref.WeakSet[Any]" = weakref.WeakSet()
_GIVING_WEIGHTS = {
    "SessionOptions": (
        "add_initializer",
        "add_external_initializers",
        "add_external_initializers_from_files_in_memory",
    ),
    "RunOptions": ("add_active_adapter",),
}


def session_class() -> Any:
    """Return its own InferenceSession, or None without the package."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        return importlib.import_module("onnxruntime.capi.onnxruntime_inference_collection").InferenceSession
    except ModuleNotFoundError:
        return None


def options_like(options: Any) -> Any:
    """Return our options as its own, and anything else as it is."""
    if not isinstance(options, (SessionOptions, RunOptions)):
        return options
    package, is_for_session = importlib.import_module("onnxruntime"), isinstance(options, SessionOptions)
    theirs = package.SessionOptions() if is_for_session else package.RunOptions()
    values = dataclasses.asdict(options)
    for key, value in values.pop("entries").items():
        (theirs.add_session_config_entry if is_for_session else theirs.add_run_config_entry)(key, value)
    for name, value in values.items():
        is_member = isinstance(value, enum.Enum)
        setattr(theirs, name, getattr(getattr(package, type(value).__name__), value.name) if is_member else value)
    return theirs


@functools.cache
def watch_for_weights() -> None:
    """From now on, note in `with_weights` the options that are given some."""
    package = importlib.import_module("onnxruntime")
    for owner, names in _GIVING_WEIGHTS.items():
        kind = getattr(package, owner)
        for name in filter(functools.partial(hasattr, kind), names):
            setattr(kind, name, _noting(getattr(kind, name)))


def _noting(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def noting(options: Any, *arguments: Any, **named: Any) -> Any:
        with_weights.add(options)
        return method(options, *arguments, **named)

    return noting
