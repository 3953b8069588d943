"""Fill a copy of a model with the tensors of a file."""

import collections
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn
from torch.utils import _pytree

from mkldnn_py.errors import ArtifactError, RepackWarning
from mkldnn_py.layers import repacks
from mkldnn_py.torch.dropin import adoption, convert, copying, names, transformers_models
from mkldnn_py.torch.dropin.absent import absent_parameter
from mkldnn_py.torch.dropin.adoption import Adopted, Slot
from mkldnn_py.torch.dropin.file_tensors import FileTensor
from mkldnn_py.torch.dropin.reports import Line
from mkldnn_py.torch.dropin.tensor import packed_value

_MOST_FAULTS = 12
_SMALL_COPY = 1 << 20  # bytes; a copy of less, such as that of a class token, gets no warning
_TO_THE_CALLER = 3  # from `warn_of_copies`, past `load`
_REMEDIES = {
    "extra": "pass strict=False to leave out what the model lacks",
    "missing": "to keep the model's own values, build it on the CPU and pass strict=False",
    "meta": "build the model on the CPU, or give those tensors their values first",
}


def slots_of(model: nn.Module) -> Iterator[Slot]:
    """Yield every place where a model holds a tensor, under each of its names."""
    for module_name, module in model.named_modules(remove_duplicate=False):
        yield from (Slot(module_name, module, *held) for held in copying.own_tensors(module))


class Filling:
    """One load.

    A file that `is_saved` holds a converted model as it was. Any other is a checkpoint: the model's types hold,
    and its own code for loading a state dict runs.
    """

    def __init__(self, model: nn.Module, path: str, *, is_saved: bool, strict: bool) -> None:
        self.model, self.path, self.is_saved, self.strict = model, path, is_saved, strict
        self.slots = {slot.key: slot for slot in slots_of(model)}
        self.keys: dict[str, str] = {}  # the model's, for the file's names
        self.lines: list[Line] = []
        self._copies: dict[str, Adopted] = {}
        self._faults: list[tuple[str, str | None]] = []  # each with the name of its remedy

    def run(self, tensors: dict[str, FileTensor], prefix: str | None) -> nn.Module:
        """Return the filled copy, or raise an error that names every key that does not fit."""
        spellings = [{name: name for name in tensors}]
        if not self.is_saved and (renamed := transformers_models.renamed(self.model, tensors)):
            spellings.insert(0, renamed)
        self.keys = names.match(spellings, self.slots, prefix)
        self.lines += [Line(name, "unused", "it is outside the prefix") for name in tensors if name not in self.keys]
        sources: dict[str, FileTensor] = {}
        for name, key in self.keys.items():
            if (other := sources.setdefault(key, tensors[name]).name) != name:
                self._faults.append((f"{other} and {name} both stand for {key}", None))
        new = self._new_tensors(sources)
        filled = copying.substituted(self.model, new)
        extra = [key for key in sources if key not in self.slots]
        self._note_extra(extra if self.is_saved or self._faults else self._load_as_state(filled, new, sources))
        self._settle_missing(filled)
        self._raise_faults()
        return filled

    def _new_tensors(self, sources: dict[str, FileTensor]) -> dict[int, torch.Tensor]:
        """Return what replaces the model's tensors, by their ids. What the file should have and lacks is on meta."""
        tied: dict[int, list[Slot]] = collections.defaultdict(list)
        for slot in self.slots.values():
            tied[id(slot.value)].append(slot)
        new = {} if self.is_saved else transformers_models.computed_buffers(self.model)
        readers = convert.read_by_own_kernels(self.model)
        made: dict[object, Adopted] = {}  # so that the ties of the file come back
        for identity, slots in tied.items():
            old = slots[0].value
            takes_any = self.is_saved or (old.is_meta and identity not in new)
            given = [sources[slot.key] for slot in slots if slot.key in sources and (slot.is_saved or takes_any)]
            if given and self._fit(given, slots):
                kind = id(given[0].value), type(old), old.dtype, given[0].swapped, readers.get(identity)
                if kind not in made:
                    made[kind] = adoption.adopt(given[0], slots, readers.get(identity), self.is_saved)
                new[identity] = made[kind].tensor
                self._note(slots, made[kind])
            elif given:
                new[identity] = torch.empty(0, device="cpu")
            elif any(slot.is_saved for slot in slots):
                new[identity] = copying.on_meta(old)
        return new

    def _fit(self, given: list[FileTensor], slots: list[Slot]) -> bool:
        first, shape = given[0], tuple(slots[0].value.shape)
        if misshapen := [source for source in given if source.shape != shape]:
            fault = f"{misshapen[0].name} is {misshapen[0].shape} in the file and {shape} in the model"
        elif differing := [
            x for x in given if x.value is not first.value and not torch.equal(x.dense(), first.dense())
        ]:
            fault = f"{differing[0].name} is tied to {first.name} in the model, but not in the file"
        else:
            return True
        self._faults.append((fault, None))
        return False

    def _note(self, slots: list[Slot], adopted: Adopted) -> None:
        value = packed_value(adopted.tensor)
        if adopted.copied:
            self._copies[slots[0].key] = adopted
        for slot in slots:
            label = slot.module_name if slot.name == "weight" else slot.key
            if value is not None:
                how = f"repacked, as {adopted.copied}" if adopted.copied else "as stored"
                self.lines.append(
                    Line(label, "converted", f"{type(slot.module).__name__}, {value.tensor.layout}, {how}")
                )
            elif adopted.copied or slot.is_layer_weight:
                self.lines.append(Line(label, "left", adopted.copied or "the file holds it dense"))

    def _load_as_state(self, filled: nn.Module, new: dict[int, Any], sources: dict[str, FileTensor]) -> list[str]:
        """Let the model's hooks see the checkpoint, as those that know older names must. Return the keys left over."""
        state, moved = {}, {}
        for key, slot in self.slots.items():
            if slot.is_saved and not new[id(slot.value)].is_meta:
                state[key] = new[id(slot.value)]
        for key in sources.keys() - self.slots.keys():
            moved[key] = adoption.as_dense(sources[key], None, None, "the model has another name for it")
            state[key] = moved[key].tensor
        with torch.device("cpu"), warnings.catch_warnings(action="ignore"):
            extra: list[str] = filled.load_state_dict(state, strict=False, assign=True).unexpected_keys
        self._copies |= {key: each for key, each in moved.items() if each.copied and key not in extra}
        for slot in slots_of(filled):
            if slot.key in self.slots and slot.value.dtype is not (dtype := self.slots[slot.key].value.dtype):
                slot.value.data = slot.value.data.to(dtype)
        return extra

    def _note_extra(self, keys: list[str]) -> None:
        for key in sorted(keys):
            if self.strict and not transformers_models.is_ignored(self.model, key):
                self._faults.append((f"the model lacks {key}", "extra"))
            else:
                self.lines.append(Line(key, "unused", "the model lacks it"))

    def _settle_missing(self, filled: nn.Module) -> None:
        kept: dict[int, torch.Tensor] = {}
        for slot in [slot for slot in slots_of(filled) if slot.value.is_meta]:
            own = self.slots.get(slot.key, slot).value
            is_parameter = isinstance(own, nn.Parameter)
            if not slot.is_saved:
                self._faults.append((f"{slot.key} is on the meta device, and checkpoints leave it out", "meta"))
            elif not self.strict and not own.is_meta:
                copy = nn.Parameter(own.detach().clone(), requires_grad=False) if is_parameter else own.clone()
                setattr(slot.module, slot.name, kept.setdefault(id(own), copy))
                self.lines.append(Line(slot.key, "left", "the file lacks it, so it has the model's own values"))
            elif is_parameter and _is_made_of_parts(slot.module):
                setattr(slot.module, slot.name, absent_parameter(own, slot.key))
                self.lines.append(Line(slot.key, "left", "the file lacks it, so reading it raises"))
            else:
                self._faults.append((f"the file lacks {slot.key}", "missing"))
        for name, module in filled.named_modules():
            held = {key: x for key, x in vars(module).items() if key[:1] != "_" and isinstance(x, (list, tuple, dict))}
            for key, container in held.items():
                if any(item.is_meta for item in _pytree.tree_leaves(container) if type(item) is torch.Tensor):
                    self._faults.append((f"{names.joined(name, key)} holds meta tensors that are not stored", "meta"))

    def _raise_faults(self) -> None:
        if not self._faults:
            return
        faults = sorted(self._faults, key=lambda fault: (fault[1] != "extra", fault[1] is not None))
        shown = []
        for remedy in dict.fromkeys(remedy for _, remedy in faults):
            alike = [text for text, each in faults if each == remedy]
            more = f", and {len(alike) - _MOST_FAULTS} more" if len(alike) > _MOST_FAULTS else ""
            shown.append("; ".join(alike[:_MOST_FAULTS]) + more + (f" ({_REMEDIES[remedy]})" if remedy else ""))
        raise ArtifactError(f"{self.path}: it does not fit this model: {'; '.join(shown)}")

    def warn_of_copies(self) -> None:
        """Give one warning for all the weights that do not run from the mapping, in place of one from each layer."""
        packed = {key: packed_value(each.tensor) for key, each in self._copies.items()}
        costly = {key: each for key, each in self._copies.items() if packed[key] or each.tensor.nbytes >= _SMALL_COPY}
        if not costly:
            return
        repacks.announce(value.tensor for value in packed.values() if value)
        key, largest = max(costly.items(), key=lambda item: item[1].tensor.nbytes)
        size = sum(each.tensor.nbytes for each in costly.values()) / 1e6
        warnings.warn(
            f"{self.path}: {len(costly)} of its weights cannot run as stored, so each process keeps {size:.3g} MB of "
            f"repacked copies. The largest is {key}: {largest.copied}. For a file that runs as stored, convert the "
            "dense model with to_mkldnn on this machine, and save that.",
            RepackWarning,
            stacklevel=_TO_THE_CALLER,
        )


def _is_made_of_parts(module: nn.Module) -> bool:
    """Tell a model or a block, whose own parameters may serve training alone, from a layer, which needs all of its."""
    return bool(module._modules) and not type(module).__module__.startswith("torch.")
