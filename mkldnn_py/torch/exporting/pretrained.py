"""Models of transformers and timm: load one without running any code of its repository, and make up an example."""

import inspect
import json
import logging
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from mkldnn_py.artifact.files import PathLike, as_path
from mkldnn_py.checkpoints.sources import hub
from mkldnn_py.errors import ArgumentError, SourceError, import_extra
from mkldnn_py.ir.input_shapes import InputShapes
from mkldnn_py.values.arguments import integers
from mkldnn_py.values.dtypes import Shape

_TOKENS, _SAMPLES, _SIDE = 8, 16000, 224  # of an example
_log = logging.getLogger("mkldnn_py")


def load(source: PathLike) -> tuple[nn.Module, Shape | None]:
    """Return the model in a folder or at ``hf://owner/name``, in float32, and the shape that its images are cut to."""
    source = as_path(source, "source")
    folder = hub.download_model(source) if source.startswith(hub.SCHEME) else source
    model = _model_in(folder, source)
    return model, _cropped_shape(folder, model)


def _cropped_shape(folder: str, model: Any) -> Shape | None:
    """The config may name another size: the one that the model was trained on."""
    path = Path(folder, hub.PROCESSOR)
    if getattr(model, "main_input_name", None) != "pixel_values" or model.can_generate() or not path.exists():
        return None
    try:
        processor = json.loads(path.read_bytes())
        if not (side := processor.get("do_center_crop") and processor.get("crop_size")):
            return None
        sides = (side["height"], side["width"]) if isinstance(side, dict) else (side, side)
    except (ValueError, KeyError, AttributeError) as error:
        raise SourceError(f"{path}: cannot read the size of an image from it ({error})") from None
    return 1, getattr(model.config, "num_channels", 3), *sides


def _model_in(folder: str, source: str) -> nn.Module:
    try:
        config = json.loads(Path(folder, "config.json").read_bytes())
        is_timms = config.get("architecture") and not config.get("model_type")
    except (FileNotFoundError, ValueError, AttributeError) as error:
        advice = "compile its PyTorch model with mkldnn_py.torch.export"
        raise SourceError(f"{source}: it holds no ONNX model, and no config.json to read ({error}); {advice}") from None
    name, extra = ("timm", "timm") if is_timms else ("transformers", "pretrained")
    library = import_extra(name, extra, f"compiling {source}")
    _log.info("Loading %s with %s", source, name)
    try:
        if is_timms:
            return library.create_model(f"local-dir:{os.path.abspath(folder)}", pretrained=True).eval()  # type: ignore[no-any-return]
        return _of_transformers(library, folder, config)
    except (MemoryError, ImportError):
        raise
    except Exception as error:  # these libraries raise every kind
        raise SourceError(
            f"{source}: {name} cannot load it: {str(error).strip().partition(chr(10))[0][:300]}"
        ) from None


def _of_transformers(library: Any, folder: str, config: dict[str, Any]) -> nn.Module:
    if config.get("model_type") not in library.CONFIG_MAPPING:
        raise ArgumentError(
            f"its type {config.get('model_type')!r} is not one of its own, and no code of a repository is run"
        )
    if config.get("quantization_config"):
        raise ArgumentError("it is quantized already; start from the float model, and give a dtype")
    kind: Any = getattr(library, (config.get("architectures") or ["AutoModel"])[0], None)
    if library.PreTrainedModel not in getattr(kind, "__mro__", ()):
        kind = library.AutoModel
    # A config may name kernels on the hub for these two.
    options = {"attn_implementation": "eager", "experts_implementation": "eager", "trust_remote_code": False}
    model, found = kind.from_pretrained(folder, dtype=torch.float32, output_loading_info=True, **options)
    if missing := sorted(found["missing_keys"]):
        raise ArgumentError(
            f"its checkpoint lacks {len(missing)} weights of {type(model).__name__}, such as {missing[0]!r}"
        )
    return model.eval()  # type: ignore[no-any-return]


def is_of_transformers(model: nn.Module) -> bool:
    """Tell whether a model is one of that library's."""
    return "transformers" in sys.modules and isinstance(model, sys.modules["transformers"].PreTrainedModel)


def example_for(
    model: Any, usual: InputShapes | None = None
) -> tuple[dict[str, torch.Tensor], dict[str, dict[int, str]]]:
    """Return inputs for a model that is no decoder, or for an encoder, and their free sizes.

    The sizes of an image are fixed: at those of the `usual` shapes, or else at the model's own.
    """
    generator, parameters = torch.Generator().manual_seed(0), inspect.signature(model.forward).parameters
    name, config = getattr(model, "main_input_name", None), getattr(model, "config", None)
    if name == "input_ids":
        tokens = torch.randint(model.get_input_embeddings().num_embeddings, (2, _TOKENS), generator=generator)
        inputs = {
            name: tokens,
            "attention_mask": (torch.arange(_TOKENS) < torch.tensor([[_TOKENS], [_TOKENS - 2]])).long(),
        }
        if getattr(config, "type_vocab_size", 0) > 1:
            inputs["token_type_ids"] = torch.randint(2, tokens.shape, generator=generator)
        inputs = {key: x for key, x in inputs.items() if key in parameters}
        return inputs, {key: {0: "batch", 1: "tokens"} for key in inputs}
    if name == "input_values":
        return {name: torch.randn(2, _SAMPLES, generator=generator)}, {name: {0: "batch", 1: "samples"}}
    if name == "pixel_values":
        side = getattr(config, "image_size", _SIDE)
        shape = getattr(config, "num_channels", 3), *((side, side) if isinstance(side, int) else side)
    elif name == "input_features" and config is not None and hasattr(config, "max_source_positions"):
        shape = config.num_mel_bins, 2 * config.max_source_positions
    elif "input_size" in getattr(model, "pretrained_cfg", ()):
        name, shape = next(iter(parameters)), model.pretrained_cfg["input_size"]
    else:
        raise ArgumentError(f"export: the inputs of {type(model).__name__} are not known; export it with an example")
    if given := usual.get(name) if isinstance(usual, Mapping) else usual:
        sizes = integers(given, f"the shape of {name!r}", "input_shapes")
        if len(sizes) != len(shape) + 1 or min(sizes) < 1:
            raise ArgumentError(f"input_shapes: {name!r} needs a shape like {(1, *shape)}, not {sizes}")
        shape = sizes[1:]
    return {name: torch.randn(2, *shape, generator=generator)}, {name: {0: "batch"}}
