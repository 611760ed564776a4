"""Compiles a language model into one package for prefill and decoding.

    python examples/cached_decoder.py [FOLDER_OR_NAME_OF_A_MODEL]

Without an argument it takes a tiny Llama with random weights. A new process loads the
package, and has to generate the tokens that the model does.
"""

import multiprocessing
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor

from transformers import AutoModelForCausalLM, DynamicCache, LlamaConfig
from transformers.integrations.executorch import register_dynamic_cache_export_support

import torch
from torch.export import Dim


PROMPT = torch.tensor([[464, 3139, 286, 4881, 318]])
NEW_TOKENS = 20
TINY = LlamaConfig(
    vocab_size=5000,
    hidden_size=32,
    intermediate_size=32,
    num_hidden_layers=2,
    num_attention_heads=4,
    initializer_range=0.5,
)

register_dynamic_cache_export_support()


@torch.no_grad()
def compile_model(model: torch.nn.Module, package: str) -> DynamicCache:
    """Writes the package, and returns the empty cache that a text starts from."""
    # With no config, the cache keeps every position, even under a sliding window.
    cache = model(PROMPT, cache=DynamicCache()).cache
    shapes = {
        "input_ids": {1: Dim("new", min=1)},
        "cache": [[{2: Dim("past")}] * len(cache.layers)] * 2,  # keys and values
    }
    inputs = {"input_ids": PROMPT, "cache": cache}
    program = torch.export.export(model, (), inputs, dynamic_shapes=shapes)
    torch._inductor.aoti_compile_and_package(program, package_path=package)
    return DynamicCache((k[:, :, :0], v[:, :, :0]) for k, v, _ in cache)


def generate(package: str, cache: DynamicCache) -> list[int]:
    step = torch._inductor.aoti_load_package(package)
    tokens, ids = [], PROMPT
    for _ in range(NEW_TOKENS):
        output = step(input_ids=ids, cache=cache)
        ids, cache = output.logits[:, -1:].argmax(-1), output.cache
        tokens.append(int(ids))
    return tokens


if __name__ == "__main__":
    torch.manual_seed(0)
    if sys.argv[1:]:
        model = AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=torch.float32)
    else:
        model = AutoModelForCausalLM.from_config(TINY).eval()

    with tempfile.NamedTemporaryFile(suffix=".pt2") as package:
        empty = compile_model(model, package.name)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            tokens = process.submit(generate, package.name, empty).result()

    text = model.generate(
        PROMPT, max_new_tokens=NEW_TOKENS, do_sample=False, eos_token_id=None
    )
    assert tokens == text[0, PROMPT.shape[1] :].tolist()
    print("The package generates the model's tokens:", tokens)
