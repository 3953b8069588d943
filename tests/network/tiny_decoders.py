"""Small models of transformers that generate, with random weights."""

import numpy as np
import torch
import transformers

SIZES = dict(hidden_size=64, intermediate_size=96, num_hidden_layers=2, num_attention_heads=4, vocab_size=100)
SIZES |= {
    "max_position_embeddings": 600,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "initializer_range": 0.2,
}
GROUPED = SIZES | {"num_key_value_heads": 2, "head_dim": 16}
PAIR = {"vocab_size": 100, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 0}
SPEECH = {
    f"{side}_{key}": size
    for side in ("encoder", "decoder")
    for key, size in [("layers", 1), ("attention_heads", 2), ("ffn_dim", 48)]
}
FAMILIES = {
    "llama": ("LlamaForCausalLM", GROUPED | {"tie_word_embeddings": True}),
    "mistral": ("MistralForCausalLM", GROUPED | {"sliding_window": 6}),
    "qwen3": ("Qwen3ForCausalLM", GROUPED),
    "gemma2": ("Gemma2ForCausalLM", GROUPED | {"sliding_window": 6, "attn_logit_softcapping": 0.5}),
    "neox": ("GPTNeoXForCausalLM", SIZES),
    "phi3": ("Phi3ForCausalLM", SIZES),
    "gpt2": ("GPT2LMHeadModel", SIZES),
    "opt": ("OPTForCausalLM", SIZES | {"ffn_dim": 96}),
    "t5": (
        "T5ForConditionalGeneration",
        PAIR | {"d_model": 64, "d_kv": 16, "d_ff": 48, "num_layers": 1, "num_heads": 2, "vocab_size": 4000},
    ),
    "whisper": (
        "WhisperForConditionalGeneration",
        PAIR | SPEECH | {"d_model": 32, "num_mel_bins": 8, "max_source_positions": 20},
    ),
}


def tiny(family, **changes):
    torch.manual_seed(0)
    name, sizes = FAMILIES[family]
    kind = getattr(transformers, name)
    return kind(kind.config_class(**{**sizes, "attn_implementation": "eager", **changes})).eval()


def assert_greedy_tokens(model, decoder, prompt, encoder=None, count=16):
    """Compare with the model's plain greedy search, and return the stream."""
    plain = transformers.GenerationConfig(max_new_tokens=count, do_sample=False, pad_token_id=0)
    plain.decoder_start_token_id = model.generation_config.decoder_start_token_id
    model.generation_config = plain
    expected = transformers.GenerationMixin.generate(model, **prompt, generation_config=plain).numpy()
    stream, inputs = decoder.stream(last=True), dict(prompt)
    if encoder is not None:
        inputs = {"input_ids": expected[:, :1], "encoder_hidden_states": encoder(**prompt)}
        inputs |= {"encoder_attention_mask": prompt["attention_mask"]} if "attention_mask" in prompt else {}
    tokens = [stream(**inputs).argmax(-1)]
    while len(tokens) < count:
        tokens.append(stream(tokens[-1]).argmax(-1))
    np.testing.assert_array_equal(np.concatenate(tokens, 1), expected[:, -count:])
    return stream
