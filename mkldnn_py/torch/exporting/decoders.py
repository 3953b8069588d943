"""Export a model of transformers that generates: its decoder with a cache, and any encoder beside that."""

import inspect
import itertools
import logging
import os
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from mkldnn_py.compiler import compiling as compiler
from mkldnn_py.compiler.lending import SharedConstants
from mkldnn_py.compiler.network_report import NetworkReport
from mkldnn_py.compiler.streaming.plan import POSITIONS_KEY
from mkldnn_py.errors import ArgumentError, UnsupportedError, import_extra
from mkldnn_py.ir.conditions import holds
from mkldnn_py.network import Network
from mkldnn_py.torch.exporting import pretrained, sources
from mkldnn_py.torch.exporting.example import Example

ENCODER, DECODER = "encoder.net", "decoder.net"
_HIDDEN, _HIDDEN_MASK = "encoder_hidden_states", "encoder_attention_mask"
_PAST, _ADDED = 5, 3  # in the example
# Streams to try: the batch, the most tokens of the encoder's, and the tokens of each call.
_TRIALS = ((1, 8, (1, 1, 6, 2)), (2, 5, (7, 1, 3)), (1, 1, (2, 1)))
_TOLERANCE = 1e-3  # of the largest logit
_log = logging.getLogger("mkldnn_py")


class _OneStep(nn.Module):
    """A model with its cache as plain tensors. Each layer keeps all positions, and a window is left to the mask."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, self.library = model, import_extra("transformers", "pretrained", "export")

    def forward(self, **inputs: Any) -> tuple[torch.Tensor, ...]:
        pasts = [inputs.pop(name) for name in list(inputs) if name.startswith("past_")]
        cache = own = self.library.DynamicCache()
        for index, (keys, values) in enumerate(zip(pasts[::2], pasts[1::2], strict=True)):
            own.update(keys, values, index)
            own.layers[index].keys, own.layers[index].values = keys, values
        if _HIDDEN in inputs:
            cache = self.library.EncoderDecoderCache(own, self.library.DynamicCache())
            encoded = self.library.modeling_outputs.BaseModelOutput(inputs[_HIDDEN])
            mask = {"attention_mask": inputs[_HIDDEN_MASK]} if _HIDDEN_MASK in inputs else {}
            inputs = {"decoder_input_ids": inputs["input_ids"], "encoder_outputs": encoded, **mask}
        inputs["cache" if "cache" in inspect.signature(self.model.forward).parameters else "past_key_values"] = cache
        logits = self.model(**inputs, use_cache=True).logits
        return logits, *[x for layer in own.layers for x in (layer.keys, layer.values)]


def export(model: Any, path: str, options: dict[str, Any]) -> NetworkReport:
    """Write a decoder as a file, or an encoder with its decoder as a folder. Return the decoder's report."""
    for name in ("calibration", "input_shapes", "output_names"):
        if options.pop(name, None):
            raise ArgumentError(f"export: a model that generates takes no {name}")
    if not model.config.is_encoder_decoder:
        return compiler.compile_network(_decoder(model, {}), path, **options)
    if os.path.lexists(path) and not os.path.isdir(path):
        raise ArgumentError(f"{path}: it is a file, and an encoder with its decoder needs a folder")
    inputs, sizes = pretrained.example_for(part := model.get_encoder())
    encoded = {_HIDDEN: part(**inputs).last_hidden_state}
    encoded |= {_HIDDEN_MASK: inputs["attention_mask"]} if "attention_mask" in inputs else {}
    decoder = _decoder(model, encoded)
    _log.info("Tracing the encoder")
    encoder, names = sources.proven(part, Example.of(part, inputs), sizes, {})
    loan = SharedConstants.between(encoder.blueprint, decoder.blueprint, DECODER)
    os.makedirs(path, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path) as folder:  # so that a failure leaves an earlier pair whole
        report = compiler.compile_network(decoder, lent := os.path.join(folder, DECODER), **options)
        encoder = encoder._replace(loan=loan._replace(path=lent))
        compiler.compile_network(encoder, os.path.join(folder, ENCODER), output_names=names, **options)
        for name in (DECODER, ENCODER):
            os.replace(os.path.join(folder, name), os.path.join(path, name))
    _log.info("Wrote %s and %s in %s. The decoder:", ENCODER, DECODER, path)
    return report


def _decoder(model: Any, encoded: Mapping[str, torch.Tensor]) -> compiler.SourceNetwork:
    step, config = _OneStep(model).eval(), model.config.get_text_config(decoder=True)
    try:
        _, *pasts = step(input_ids=_tokens(config, 2, _PAST), **encoded)
        if not pasts or any(x.shape[0::2] != (2, _PAST) for x in pasts):
            raise ValueError("it keeps other state than keys and values")
    except Exception as error:  # the model's own code may raise anything
        raise UnsupportedError(
            f"export: its cache cannot be exported ({error}); set config.use_cache = False"
        ) from None
    names = [f"{index // 2}.{('key', 'value')[index % 2]}" for index in range(len(pasts))]
    inputs, sizes = {"input_ids": _tokens(config, 2, _ADDED), **encoded}, {"input_ids": {0: "batch", 1: "tokens"}}
    sizes |= {name: {0: "batch", 1: "encoder_tokens"} for name in encoded}
    if not encoded:
        inputs["attention_mask"], sizes["attention_mask"] = (
            torch.ones(2, _PAST + _ADDED).long(),
            {0: "batch", 1: "total"},
        )
    if not encoded and "position_ids" in inspect.signature(model.forward).parameters:
        inputs["position_ids"], sizes["position_ids"] = torch.arange(_ADDED).repeat(2, 1) + _PAST, sizes["input_ids"]
    ports = [*inputs, *[f"past_key_values.{name}" for name in names]]
    for index, past in enumerate(pasts):
        inputs[f"past_{index}"], sizes[f"past_{index}"] = past.contiguous(), {0: "batch", 2: "past"}
    _log.info("Tracing %d layers with their cache, which takes a few seconds for each", len(pasts) // 2)
    source, knowledge = sources.traced(step, Example((), inputs), sizes, ports)
    trials = [*_trial_shapes(inputs, sizes)]
    conditions = [each for each in (*knowledge.firm, *knowledge.assumed) if all(holds(each, x) for x in trials)]
    renamed = zip(source.blueprint.outputs, ["logits", *[f"present.{name}" for name in names]], strict=True)
    outputs = tuple(port._replace(name=name) for port, name in renamed)
    limit = getattr(config, "max_target_positions", None) or getattr(config, POSITIONS_KEY, None)
    source = source._replace(
        blueprint=source.blueprint._replace(outputs=outputs, conditions=tuple(dict.fromkeys(conditions))),
        metadata={POSITIONS_KEY: str(limit)} if limit else {},
    )
    _log.info("Comparing the network with the model")
    _compare(step, source, config, encoded)
    _log.info("Writing")
    return source


def _tokens(config: Any, *shape: int) -> torch.Tensor:
    return torch.randint(config.vocab_size, shape, generator=torch.Generator().manual_seed(0))


def _trial_shapes(inputs: Mapping[str, torch.Tensor], sizes: Mapping[str, Mapping[int, str]]) -> Iterator[list[Any]]:
    """Yield the shapes of the calls in `_compare`. What torch has assumed against these is thereby put to the test."""
    for batch, encoder_tokens, calls in _TRIALS:
        for added, total in zip(calls, itertools.accumulate(calls), strict=True):
            free = {
                "batch": batch,
                "tokens": added,
                "total": total,
                "past": total - added,
                "encoder_tokens": encoder_tokens,
            }
            yield [
                tuple(free.get(sizes[name].get(axis, ""), size) for axis, size in enumerate(x.shape))
                for name, x in inputs.items()
            ]


def _compare(step: _OneStep, source: compiler.SourceNetwork, config: Any, encoded: Mapping[str, torch.Tensor]) -> None:
    """Raise unless streams give what the model gives for the whole text."""
    with tempfile.TemporaryDirectory() as folder:
        compiler.compile_network(source, path := os.path.join(folder, "trial"))
        network = Network(path, verify=False)
        for batch, encoder_tokens, calls in _TRIALS:
            tokens, given = (
                _tokens(config, batch, sum(calls)),
                {name: x[:batch, :encoder_tokens] for name, x in encoded.items()},
            )
            expected, stream = step(input_ids=tokens, **given)[0].numpy(), network.stream()
            found = np.concatenate([stream(input_ids=part, **given) for part in tokens.split(list(calls), 1)], 1)
            gap, largest = np.abs(found - expected).max(), np.abs(expected).max()
            if not gap <= _TOLERANCE * largest:
                raise UnsupportedError(
                    f"export: a stream differs from the model by {gap:.3g}, in logits of up to {largest:.3g}"
                )
