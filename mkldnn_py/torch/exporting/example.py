"""`Example`: the arguments that a model is traced on."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.utils import _pytree

from mkldnn_py.values.dtypes import Shape


def tensors_in(values: Any) -> list[torch.Tensor]:
    """Return the tensors among nested values, in the order of a network's inputs or outputs."""
    return [x for x in _pytree.tree_leaves(values) if isinstance(x, torch.Tensor)]


class Example(NamedTuple):
    """Keywords are in the order of `forward`'s parameters, which is then that of the network's inputs."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @classmethod
    def of(cls, model: nn.Module, given: Any) -> "Example":
        """Take a tensor, a sequence of arguments or a mapping of keywords."""
        if not isinstance(given, Mapping):
            return cls(tuple(given) if isinstance(given, (tuple, list)) else (given,), {})
        names = (*inspect.signature(model.forward).parameters, *given)
        return cls((), {name: given[name] for name in names if name in given})

    @property
    def tensors(self) -> list[torch.Tensor]:
        return tensors_in((self.args, self.kwargs))

    @property
    def shapes(self) -> list[Shape]:
        return [tuple(x.shape) for x in self.tensors]

    def with_tensors(self, tensors: Sequence[torch.Tensor]) -> "Example":
        """Return the same arguments with other tensors."""
        others = iter(tensors)
        return Example(*_pytree.tree_map_only(torch.Tensor, lambda _: next(others), (self.args, self.kwargs)))

    def copy(self) -> "Example":
        """A model may write to its inputs."""
        return self.with_tensors([x.clone() for x in self.tensors])

    def run(self, model: nn.Module) -> Any:
        """Return the model's own result."""
        args, kwargs = self.copy()
        return model(*args, **kwargs)

    def axis_names(self, model: nn.Module, dynamic_shapes: Any) -> list[dict[int, str]]:
        """Return, for each tensor, the names that `dynamic_shapes` gives to its axes."""
        values, specs = [*self.args, *self.kwargs.values()], dynamic_shapes
        if isinstance(dynamic_shapes, Mapping):
            positional = inspect.signature(model.forward).bind_partial(*self.args).arguments
            values = [*positional.values(), *self.kwargs.values()]
            specs = [dynamic_shapes.get(name) for name in (*positional, *self.kwargs)]
        return list(_names_in(values, specs))


def _names_in(value: Any, spec: Any) -> Iterator[dict[int, str]]:
    if isinstance(value, torch.Tensor):
        axes = spec.items() if isinstance(spec, Mapping) else enumerate(spec if isinstance(spec, (list, tuple)) else ())
        names = {axis: size if isinstance(size, str) else getattr(size, "__name__", "") for axis, size in axes}
        yield {axis % value.ndim: name for axis, name in names.items() if name}
    elif isinstance(value, Mapping) and isinstance(spec, Mapping):
        for key, part in value.items():
            yield from _names_in(part, spec.get(key))
    elif isinstance(value, (list, tuple)) and isinstance(spec, (list, tuple)) and len(value) == len(spec):
        for part, part_spec in zip(value, spec, strict=True):
            yield from _names_in(part, part_spec)
    else:
        yield from ({} for _ in tensors_in(value))


def output_names(result: Any) -> list[str]:
    """Torch names each output after its last op, which changes with the model's depth."""
    count = len(tensors_in(result))
    named = result if isinstance(result, Mapping) else result._asdict() if hasattr(result, "_fields") else {}
    names = [key for key, x in named.items() if isinstance(key, str) and key and isinstance(x, torch.Tensor)]
    if len(names) == count:
        return names
    return ["output"] if count == 1 else [f"output_{index}" for index in range(count)]
