"""One package serves prefill and decoding, and gives eager's tokens in a new process."""

import importlib
import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

import torch


pytestmark = pytest.mark.downstream

REPOSITORY = Path(__file__).parents[2]
# The first is shorter than Gemma 2's window, and the second longer.
PROMPTS = torch.tensor([[3], [7]]), torch.tensor([[3, 14, 15, 9, 26], [5, 3, 5, 8, 9]])
NEW_TOKENS = 12


def generate(package, prompts, inputs):
    from transformers.integrations import executorch

    executorch.register_dynamic_cache_export_support()
    step = torch._inductor.aoti_load_package(package)
    texts = []
    for ids in prompts:
        given, start, tokens = dict(inputs), 0, []
        for _ in range(NEW_TOKENS):
            end = start + ids.shape[1]
            if "cache" in given:
                logits, given["cache"] = step(input_ids=ids, **given)
            else:
                logits = step(
                    input_ids=ids, cache_position=torch.arange(start, end), **given
                )
            ids, start = logits[:, -1:].argmax(-1), end
            tokens.append(ids)
        texts.append(torch.cat(tokens, dim=1).tolist())
    return texts


def generate_without_cache(model, ids, encoded):
    for _ in range(NEW_TOKENS):
        if encoded is None:
            inputs = {"input_ids": ids}
        else:
            inputs = {"decoder_input_ids": ids, "encoder_outputs": (encoded,)}
        logits = model(**inputs, use_cache=False).logits
        ids = torch.cat([ids, logits[:, -1:].argmax(-1)], dim=1)
    return ids[:, -NEW_TOKENS:].tolist()


@pytest.fixture(scope="module")
def new_process():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.mark.parametrize("cache", ["static", "dynamic"])
@pytest.mark.parametrize("name", ["llama", "qwen3", "gemma2", "t5", "whisper"])
def test_generates_eagers_tokens(name, cache, new_process, tmp_path, monkeypatch):
    from transformers import DynamicCache

    monkeypatch.syspath_prepend(REPOSITORY / "tools")
    decoders = importlib.import_module("architectures.cached_decoders")
    torch.manual_seed(0)
    model = decoders.small_model(name)
    wrapper, args, kwargs, shapes = decoders.CACHES[cache](model)
    program = torch.export.export(wrapper, args, kwargs, dynamic_shapes=shapes)
    package = str(tmp_path / "decoder.pt2")
    torch._inductor.aoti_compile_and_package(program, package_path=package)

    inputs = {}
    if cache == "dynamic":
        empty = ((k[:, :, :0], v[:, :, :0]) for k, v, _ in kwargs["cache"])
        inputs["cache"] = DynamicCache(empty)
    if "encoded" in kwargs:
        inputs["encoded"] = torch.randn(2, 4, decoders.WIDTH)
    encoded = inputs.get("encoded")
    expected = [generate_without_cache(model, ids, encoded) for ids in PROMPTS]
    distinct = torch.tensor(expected).unique()
    assert len(distinct) > 5, "the tokens would not show a broken cache"
    assert new_process.submit(generate, package, PROMPTS, inputs).result() == expected


def test_example():
    script = REPOSITORY / "examples" / "cached_decoder.py"
    subprocess.run([sys.executable, script], check=True)
