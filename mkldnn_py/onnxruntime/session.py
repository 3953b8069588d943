"""`InferenceSession`: runs a model as a `Network`, or else hands it to ONNX Runtime."""

import contextlib
import json
import os
import threading
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from mkldnn_py.errors import ArgumentTypeError, Error, UnsupportedError
from mkldnn_py.network import Network
from mkldnn_py.onnxruntime import errors, models, real
from mkldnn_py.onnxruntime.options import SessionOptions
from mkldnn_py.values import limits
from mkldnn_py.values.text import printable

CPU = "CPUExecutionProvider"
_OUR_PROVIDERS = (CPU, "AzureExecutionProvider")  # the second is in every list of those available, and runs no layer
_OTHER_DATA_FOLDER = "session.model_external_initializers_file_folder_path"
_PRIVATE_NAMES = ("_sess", "_providers", "_provider_options")  # of its sessions, which libraries read


class FallbackWarning(UserWarning):
    """A session runs on ONNX Runtime itself."""


class NodeArg(NamedTuple):
    """An input or an output, as the model declares it."""

    name: str
    type: str
    shape: list[int | str | None]


class ModelMetadata(NamedTuple):
    """What the model says about itself."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """ONNX Runtime's session. It compiles a model on first sight, and afterwards maps the file from a cache.

    What a network cannot do goes to ONNX Runtime if that is installed, with one `FallbackWarning`.

    Parameters
    ----------
    path_or_bytes
        An ONNX model.
    sess_options
        Ours or ONNX Runtime's.
    providers, provider_options
        Any provider but the CPU's makes it fall back.

    Attributes
    ----------
    network : Network or None
        What runs the model. It is None once the session has fallen back.
    """

    __module__ = "mkldnn_py.onnxruntime"

    def __init__(
        self,
        path_or_bytes: "str | bytes | os.PathLike[str]",
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Any] | None = None,
        **others: Any,
    ) -> None:
        if not isinstance(path_or_bytes, (str, bytes, os.PathLike)):
            raise ArgumentTypeError(f"InferenceSession: it takes a path or bytes, not a {type(path_or_bytes).__name__}")
        is_path = not isinstance(path_or_bytes, bytes)
        self._model_path = os.fsdecode(path_or_bytes) if is_path else None
        self._model_bytes = None if is_path else path_or_bytes
        self._model: Any
        self._model = path_or_bytes if self._model_path is None else os.path.abspath(self._model_path)
        self._sess_options, self._others = sess_options, others
        self._given_providers = providers, provider_options
        self._theirs: Any = None
        self._lock = threading.Lock()
        self.network: Network | None = None
        wish = _wish_beyond_us(sess_options, providers)
        if wish is not None and self._falls_back(UnsupportedError(wish)):
            return
        threads = min(max(getattr(sess_options, "intra_op_num_threads", 0), 0), limits.THREADS)
        try:
            self.network = models.network_of(self._model, threads or None)
        except (Error, OSError) as error:
            if not self._falls_back(error):
                raise errors.renamed(error) from None
            return
        self._described = json.loads(self.network.metadata[models.DESCRIPTION])
        if wish is not None:
            warnings.warn(f"{wish}, which is ignored, as onnxruntime is not installed", RuntimeWarning, stacklevel=2)

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None) -> Any:
        """Return a list of the outputs of these names, or of all."""
        if (network := self.network) is None:
            return self._theirs.run(output_names, input_feed, real.options_like(run_options))
        try:
            if run_options is not None:
                _require_plain(run_options)
            return network.run(output_names, input_feed)
        except Error as error:
            if (theirs := self._their_session()) is None:
                raise errors.renamed(error) from None
            results = theirs.run(output_names, input_feed, real.options_like(run_options))
            self._falls_back(error)  # only now is it known that the fault is not the caller's
            return results

    def get_inputs(self) -> list[NodeArg]:
        """Return the inputs that a call has to give."""
        return self._ports("inputs")

    def get_outputs(self) -> list[NodeArg]:
        """Return the outputs."""
        return self._ports("outputs")

    def get_overridable_initializers(self) -> list[NodeArg]:
        """Return the inputs that have a default."""
        return self._ports("overridable_initializers")

    def get_modelmeta(self) -> Any:
        """Return what the model says about itself, with its own entries in ``custom_metadata_map``."""
        return self._theirs.get_modelmeta() if self.network is None else ModelMetadata(**self._described["meta"])

    def get_providers(self) -> Any:
        """Return the names of the providers in use."""
        return self._theirs.get_providers() if self.network is None else [CPU]

    def get_provider_options(self) -> Any:
        """Return the options of each provider."""
        return self._theirs.get_provider_options() if self.network is None else {CPU: {}}

    def set_providers(self, providers: Sequence[Any] | None = None, provider_options: Any = None) -> None:
        """Go on with other providers."""
        self._given_providers = providers, provider_options
        if self._theirs is not None:
            self._theirs.set_providers(providers, provider_options)
        if (wish := _wish_beyond_us(None, providers)) is not None:
            self._falls_back(UnsupportedError(wish))

    def get_session_options(self) -> Any:
        """Return the options that it was made with."""
        return self._sess_options or SessionOptions()

    def disable_fallback(self) -> None:
        """Keep a session of ONNX Runtime's from leaving its provider after an error."""
        if self._theirs is not None:
            self._theirs.disable_fallback()

    def __getattr__(self, name: str) -> Any:
        """Leave to ONNX Runtime the rest of what its sessions have, such as ``io_binding``."""
        is_theirs = not name.startswith("__") and (name in _PRIVATE_NAMES or hasattr(real.session_class(), name))
        if is_theirs and self._falls_back(UnsupportedError(f"{name} is used")):
            return getattr(self._theirs, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def _ports(self, kind: str) -> list[NodeArg]:
        if self.network is None:
            return list(getattr(self._theirs, f"get_{kind}")())
        return [NodeArg(name, type_name, list(shape)) for name, type_name, shape in self._described[kind]]

    def _their_session(self) -> Any:
        with self._lock:
            if self._theirs is None and (kind := real.session_class()) is not None:
                options = real.options_like(self._sess_options)
                self._theirs = kind(self._model, options, *self._given_providers, **self._others)
        return self._theirs

    def _falls_back(self, reason: Exception) -> bool:
        """Go on with ONNX Runtime, if that is installed."""
        is_news = self.network is not None or self._theirs is None
        if self._their_session() is None:
            return False
        self.network = None
        if is_news:
            message = f"{self._model_path or 'a model'} runs on ONNX Runtime, not on mkldnn_py: {reason}"
            warnings.warn(printable(" ".join(message.splitlines())), FallbackWarning, stacklevel=3)
        return True


def _wish_beyond_us(options: Any, providers: Sequence[Any] | None) -> str | None:
    """Say what is asked for that only ONNX Runtime does, if anything is."""
    for provider in providers or ():
        if (name := provider[0] if isinstance(provider, tuple) else provider) not in _OUR_PROVIDERS:
            return f"the provider {name!r} is asked for"
    if options is None:
        return None
    for name in ("optimized_model_filepath", "enable_profiling"):
        if getattr(options, name, None):
            return f"the option {name} is set"
    with contextlib.suppress(RuntimeError, AttributeError):
        return f"external data is to come from {options.get_session_config_entry(_OTHER_DATA_FOLDER)}"
    return "the options hold weights of their own" if _has_weights(options) else None


def _has_weights(options: Any) -> bool:
    return any(options is each for each in real.with_weights)


def _require_plain(run_options: Any) -> None:
    if getattr(run_options, "terminate", False):
        raise UnsupportedError("the call's options say terminate")
    if _has_weights(run_options):
        raise UnsupportedError("the call's options hold an adapter")
