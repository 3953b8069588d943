"""What every checkpoint reader returns."""

import dataclasses
import importlib
from collections.abc import Callable, Hashable
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from mkldnn_py.dtypes import Array, Shape
from mkldnn_py.errors import MissingExtraError


class Member(NamedTuple):
    """One tensor of a checkpoint, not yet read."""

    dtype: np.dtype[Any]
    shape: Shape
    read: Callable[[], Array]
    identity: Hashable = None  # the same for tied tensors


@dataclasses.dataclass
class Checkpoint:
    """The tensors of a source, by name."""

    members: dict[str, Member] = dataclasses.field(default_factory=dict)
    metadata: dict[str, str] = dataclasses.field(default_factory=dict)


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to get it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs the '{extra}' extra ({error}); install it with: pip install {module}"
        ) from None
