"""Decoders of transformers, each as one program for prefill and for decoding."""

from collections.abc import Callable
from typing import Any

import torch
from architectures.example import Architecture, BATCH, by_keyword, dynamic, Example
from architectures.from_transformers import configuration, Inputs, VOCABULARY, WIDTH


CACHE_LENGTH = 64
# The example's numbers of cached, new and encoded positions.
PAST, NEW, ENCODED = 3, 5, 6

# Large, untied weights make each token depend on the cache, with clear margins.
CAUSAL = {"initializer_range": 0.5, "num_hidden_layers": 2}
MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "llama": ("AutoModelForCausalLM", CAUSAL),
    "qwen3": ("AutoModelForCausalLM", CAUSAL),
    "gemma2": ("AutoModelForCausalLM", CAUSAL | {"sliding_window": 4}),
    "t5": ("AutoModelForSeq2SeqLM", {"initializer_factor": 4.0}),
    "whisper": (
        "AutoModelForSpeechSeq2Seq",
        {"init_std": 0.5, "num_mel_bins": 4, "max_source_positions": ENCODED},
    ),
}


def small_model(name: str) -> Any:
    import transformers

    auto_class, settings = MODELS[name]
    config = configuration(name, use_cache=True, tie_word_embeddings=False, **settings)
    return getattr(transformers, auto_class).from_config(config).eval()


def next_logits(model: Any, input_ids: Any, cache: Any, encoded: Any) -> Any:
    from transformers import DynamicCache, EncoderDecoderCache

    if encoded is None:
        return model(input_ids, cache=cache).logits
    # An empty cache for cross-attention, so that each call reads `encoded`.
    both = EncoderDecoderCache(cache, DynamicCache())
    return model(decoder_input_ids=input_ids, encoder_outputs=(encoded,), cache=both)[0]


class WithDynamicCache(torch.nn.Module):
    """Returns a new cache and leaves the given one alone, as its program does."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Any, cache: Any, encoded: Any = None) -> Any:
        cache = type(cache)(cache)
        return next_logits(self.model, input_ids, cache, encoded), cache


class WithStaticCache(torch.nn.Module):
    """For a model with an encoder. Each call is given the encoder's output."""

    def __init__(self, model: Any) -> None:
        from transformers import StaticCache

        super().__init__()
        self.model, self.cache = model, StaticCache(model.config, CACHE_LENGTH)
        self.cache.early_initialization(BATCH, *heads(model), model.dtype, model.device)
        for index, layer in enumerate(self.cache.layers):
            for name in "keys", "values", "cumulative_length":
                self.register_buffer(f"{name}_{index}", getattr(layer, name), False)

    def forward(self, input_ids: Any, cache_position: Any, encoded: Any) -> Any:
        for layer in self.cache.layers:
            layer.cumulative_length.copy_(cache_position[0])
        return next_logits(self.model, input_ids, self.cache, encoded)


def heads(model: Any) -> tuple[int, int]:
    """How many heads the cache has, and how wide each is."""
    config = model.config
    count = 2 if config.is_encoder_decoder else config.num_key_value_heads
    return count, 8


def tokens() -> torch.Tensor:
    return torch.randint(3, VOCABULARY, (BATCH, NEW))


def with_static_cache(model: Any) -> Example:
    from transformers.integrations.executorch import (
        TorchExportableModuleWithStaticCache,
    )

    new = torch.export.Dim("new", min=1, max=CACHE_LENGTH - 1)
    inputs = {
        "input_ids": (tokens(), {1: new}),
        "cache_position": (torch.arange(PAST, PAST + NEW), {0: new}),
    }
    if model.config.is_encoder_decoder:
        encoded = torch.randn(BATCH, ENCODED, WIDTH), dynamic(1)
        return by_keyword(WithStaticCache(model), **inputs, encoded=encoded)
    model.generation_config.cache_implementation = "static"
    wrapper = TorchExportableModuleWithStaticCache(model, BATCH, CACHE_LENGTH)
    return by_keyword(wrapper, **inputs)


def with_dynamic_cache(model: Any) -> Example:
    from transformers import DynamicCache
    from transformers.integrations.executorch import (
        register_dynamic_cache_export_support,
    )

    register_dynamic_cache_export_support()
    layers = model.get_decoder().config.num_hidden_layers
    count, width = heads(model)
    # With no config each layer keeps all positions, and the mask applies the window.
    cache = DynamicCache(torch.randn(layers, 2, BATCH, count, PAST, width))
    batch, new, past = (torch.export.Dim(name) for name in ("batch", "new", "past"))
    inputs: Inputs = {
        "input_ids": (tokens(), {0: batch, 1: new}),
        "cache": (cache, [[{0: batch, 2: past}] * layers] * 2),
    }
    if model.config.is_encoder_decoder:
        inputs["encoded"] = torch.randn(BATCH, ENCODED, WIDTH), {0: batch} | dynamic(1)
    return by_keyword(WithDynamicCache(model), **inputs)


CACHES: dict[str, Callable[[Any], Example]] = {
    "static": with_static_cache,
    "dynamic": with_dynamic_cache,
}


def decoder(name: str, cache: str) -> Architecture:
    def build() -> Example:
        return CACHES[cache](small_model(name))

    return Architecture(f"{name}_{cache}_cache", "transformers", "decoder", build)


ARCHITECTURES = [decoder(name, cache) for name in MODELS for cache in CACHES]
