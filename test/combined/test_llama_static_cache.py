"""A small Llama with a static cache decodes as in eager, after every step of export."""

import copy

import pytest

import torch
from torch.export import Dim, export


pytestmark = pytest.mark.slow


transformers = pytest.importorskip("transformers")

PROMPT = torch.tensor([[3, 14, 15, 9, 26]])
NEW_TOKENS, CACHE_LENGTH = 20, 32


def llama():
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=64,
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        # Large weights make each token depend on the cache, with clear margins.
        initializer_range=0.5,
    )
    return transformers.LlamaForCausalLM(config).eval().requires_grad_(False)


def with_static_cache(model):
    from transformers.integrations.executorch import (
        TorchExportableModuleWithStaticCache,
    )

    model = copy.deepcopy(model)
    model.generation_config.cache_implementation = "static"
    return TorchExportableModuleWithStaticCache(model, 1, CACHE_LENGTH)


def decode(step):
    """Give `step` the prompt at once, and then each token that it picks."""
    tokens, ids, start = [], PROMPT, 0
    for _ in range(NEW_TOKENS):
        positions = torch.arange(start, start + ids.shape[1])
        logits = step(input_ids=ids, cache_position=positions)
        ids, start = logits[:, -1:].argmax(-1), start + ids.shape[1]
        tokens.append(ids.item())
    return tokens


def decode_without_cache(model):
    ids = PROMPT
    for _ in range(NEW_TOKENS):
        logits = model(ids, use_cache=False).logits
        ids = torch.cat([ids, logits[:, -1:].argmax(-1)], dim=1)
    return ids[0, -NEW_TOKENS:].tolist()


def test_decodes_the_same_tokens_as_eager(tmp_path):
    model = llama()
    expected = decode_without_cache(model)
    assert len(set(expected)) > 5, "the tokens would not show a broken cache"
    assert decode(with_static_cache(model)) == expected

    length = Dim("length", min=1, max=CACHE_LENGTH - 1)
    program = export(
        with_static_cache(model),
        (),
        {"input_ids": PROMPT, "cache_position": torch.arange(PROMPT.shape[1])},
        dynamic_shapes={"input_ids": {1: length}, "cache_position": {0: length}},
    )
    torch.export.save(program.run_decompositions(), tmp_path / "program.pt2")
    loaded = torch.export.load(tmp_path / "program.pt2")
    package = torch._inductor.aoti_compile_and_package(
        loaded,
        package_path=str(tmp_path / "compiled.pt2"),
        inductor_configs={"aot_inductor.compile_wrapper_opt_level": "O0"},
    )

    assert decode(torch._inductor.aoti_load_package(package)) == expected
    assert decode(loaded.module()) == expected
    assert decode(program.module()) == expected
