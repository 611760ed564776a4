"""Decoders of transformers export as they are, for prefill and for decoding."""

import copy

import pytest

import torch
from torch.export import Dim, export


pytestmark = pytest.mark.slow


transformers = pytest.importorskip("transformers")


@pytest.mark.parametrize("strict", [False, True])
@torch.no_grad()
def test_gemma2_with_a_dynamic_cache_and_a_mask(strict):
    from transformers.integrations import executorch

    executorch.register_dynamic_cache_export_support()
    config = transformers.Gemma2Config(
        vocab_size=32,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        num_key_value_heads=1,
        head_dim=8,
        sliding_window=4,
        initializer_range=0.5,
    )
    model = transformers.Gemma2ForCausalLM(config).eval()
    ids = torch.randint(32, (2, 9))
    mask = torch.ones_like(ids)
    mask[1, 2] = 0

    def inputs(start, end, cache):
        new, seen = ids[:, start:end].clone(), mask[:, :end].clone()
        return {"input_ids": new, "attention_mask": seen, "cache": cache}

    cache = model(ids[:, :3], cache=transformers.DynamicCache()).cache
    shapes = {
        "input_ids": {1: Dim("new")},
        "attention_mask": {1: Dim("total")},
        "cache": [[{2: Dim("past")}]] * 2,
    }
    program = export(
        model, (), inputs(3, 7, cache), dynamic_shapes=shapes, strict=strict
    )

    expected = model(ids, mask, use_cache=False).logits
    step = program.module()
    cache = transformers.DynamicCache((k[:, :, :0], v[:, :, :0]) for k, v, _ in cache)
    for start, end in (0, 1), (1, 2), (2, 8), (8, 9):
        output = step(**inputs(start, end, cache))
        torch.testing.assert_close(output.logits, expected[:, start:end])
        cache = output.cache


@torch.no_grad()
def test_t5_in_the_static_cache_wrapper_of_transformers():
    from transformers.integrations import executorch

    config = transformers.T5Config(
        vocab_size=32, d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2
    )
    model = transformers.T5ForConditionalGeneration(config).eval()
    wrapper = executorch.Seq2SeqLMDecoderExportableModuleWithStaticCache(model, 16, 1)
    ids, new = torch.randint(32, (1, 5)), Dim("new", max=15)
    args = ids, torch.randn(1, 6, 16), torch.arange(5)
    shapes = {1: new}, {1: Dim("encoded")}, {0: new}
    with pytest.warns(UserWarning, match="reads encoder_hidden_states in its first"):
        step = export(copy.deepcopy(wrapper), args, dynamic_shapes=shapes).module()

    for encoded in torch.randn(1, 4, 16), torch.randn(1, 7, 16):
        eager = copy.deepcopy(wrapper)
        for start, end in (0, 3), (3, 4), (4, 5):
            args = ids[:, start:end], encoded, torch.arange(start, end)
            torch.testing.assert_close(step(*args), eager(*args))
