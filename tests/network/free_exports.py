"""Real architectures, made small, as torch's two exporters write them with free sizes."""

import numpy as np
import real_models
import torch
import transformers
from torch import nn

TEXT = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 96, "vocab_size": 999}
TOKENS = {0: "batch", 1: "tokens"}


class Named(nn.Module):
    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        result = self.model(**dict(zip(self.names, inputs, strict=True)))
        return result if torch.is_tensor(result) else result[0]


class WithCache(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, *inputs):
        ids, mask, *past = inputs
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        result = self.model(input_ids=ids, attention_mask=mask, past_key_values=cache, use_cache=True)
        return result.logits, *[x for layer in cache.layers for x in (layer.keys, layer.values)]


def built(kind, config, **options):
    return getattr(transformers, kind)(getattr(transformers, f"{config}Config")(**options))


def text(kind, config, **options):
    def feed(rng):
        ids = rng.integers(2, 999, (rng.integers(1, 5), rng.integers(1, 100)))
        lengths = rng.integers(1, ids.shape[1] + 1, (len(ids), 1))
        return {"input_ids": ids, "attention_mask": (np.arange(ids.shape[1]) < lengths).astype(np.int64)}

    free = {"input_ids": TOKENS, "attention_mask": TOKENS}
    return Named(built(kind, config, **options), list(free)), free, feed


def images(model, name="pixel_values", multiple=1):
    def feed(rng):
        sides = rng.integers(-(-40 // multiple), 160 // multiple, 2) * multiple
        return {name: rng.standard_normal((rng.integers(1, 4), 3, *sides), np.float32)}

    return Named(model, [name]), {name: {0: "batch", 2: "height", 3: "width"}}, feed


def speech():
    convolutions = {"conv_dim": (16,) * 7, "num_conv_pos_embeddings": 16, "num_conv_pos_embedding_groups": 2}
    model = Named(built("Wav2Vec2Model", "Wav2Vec2", **TEXT, **convolutions), ["input_values"])

    def feed(rng):
        return {"input_values": rng.standard_normal((rng.integers(1, 3), rng.integers(800, 16000)), np.float32)}

    return model, {"input_values": {0: "batch", 1: "samples"}}, feed


def decoder(**sizes):
    model = built("LlamaForCausalLM", "Llama", **(TEXT | {"num_key_value_heads": 2} | sizes))
    config = model.config
    names = [
        f"past_key_values.{layer}.{part}" for layer in range(config.num_hidden_layers) for part in ("key", "value")
    ]

    def feed(rng):
        batch, tokens, past = rng.integers(1, (4, 12, 60))
        shape = batch, config.num_key_value_heads, past, config.head_dim
        given = {
            "input_ids": rng.integers(999, size=(batch, tokens)),
            "attention_mask": np.ones((batch, past + tokens), int),
        }
        return given | {name: rng.standard_normal(shape, np.float32) for name in names}

    free = {"input_ids": TOKENS, "attention_mask": {0: "batch", 1: "total"}}
    return WithCache(model), free | {name: {0: "batch", 2: "past"} for name in names}, feed


_STAGES = {"hidden_sizes": [16, 32, 48, 64], "depths": [1] * 4}
# Each gives a module, the names of its inputs' free axes, and a function that makes random inputs.
EXPORTS = {
    "DistilBERT": lambda: text("DistilBertModel", "DistilBert", dim=64, n_layers=2, n_heads=4, hidden_dim=96),
    "RoBERTa": lambda: text("RobertaModel", "Roberta", **TEXT),
    "MPNet": lambda: text("MPNetModel", "MPNet", **TEXT),
    "T5's encoder": lambda: text("T5EncoderModel", "T5", d_model=64, d_kv=16, d_ff=96, num_layers=2, num_heads=4),
    "GPT-2": lambda: text("GPT2Model", "GPT2", n_embd=64, n_layer=2, n_head=4, use_cache=False),
    "Llama": decoder,
    "wav2vec 2.0": speech,
    "ConvNeXt": lambda: images(built("ConvNextModel", "ConvNext", **_STAGES)),
    "RegNet": lambda: images(built("RegNetModel", "RegNet", **_STAGES, groups_width=8)),
    "SegFormer": lambda: images(built("SegformerForSemanticSegmentation", "Segformer", depths=[1] * 4)),
    "DINOv2": lambda: images(built("Dinov2Model", "Dinov2", **TEXT)),
    "Swin": lambda: images(built("SwinModel", "Swin", embed_dim=24, depths=[2, 2], num_heads=[2, 4], window_size=4)),
    "U-Net": lambda: images(real_models.UNet((8, 16, 32)), "x", 4),
}


@torch.no_grad()
def write(export, path, *, dynamo):
    """Export from an example whose free sizes are all above 1, and return the function that makes inputs."""
    torch.manual_seed(0)
    model, free, feed = export()
    rng = np.random.default_rng(0)
    example = next(each for each in iter(lambda: feed(rng), None) if all(1 not in x.shape for x in each.values()))
    inputs = tuple(map(torch.from_numpy, example.values()))
    options = {"dynamic_shapes": (tuple(free.values()),)} if dynamo else {"dynamic_axes": free, "opset_version": 17}
    torch.onnx.export(model.eval(), inputs, path, input_names=list(free), dynamo=dynamo, verbose=False, **options)
    return feed
