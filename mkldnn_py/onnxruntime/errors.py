"""The errors that libraries catch by ONNX Runtime's names. They are raised where that package is missing."""

from mkldnn_py.errors import ArgumentError, SourceError, UnsupportedError


class InvalidArgument(ArgumentError):
    """The inputs of a call do not fit the model."""


class InvalidProtobuf(SourceError):
    """The model cannot be read."""


class NoSuchFile(FileNotFoundError):
    """The model, or a file of its external data, is missing."""


class Fail(UnsupportedError):
    """The model needs something that networks lack."""


def renamed(error: Exception) -> Exception:
    """Return an error under the name that ONNX Runtime has for its kind."""
    if isinstance(error, FileNotFoundError):
        return NoSuchFile(error.errno, error.strerror, error.filename)
    kinds = {SourceError: InvalidProtobuf, UnsupportedError: Fail, ValueError: InvalidArgument}
    return next((ours(str(error)) for kind, ours in kinds.items() if isinstance(error, kind)), error)
