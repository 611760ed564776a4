"""A pretrained model that stock torch cannot decompose, from end to end."""

import os
import subprocess
import sys

import pytest


pytestmark = pytest.mark.network

SCRIPT = """
import torch
from transformers import AutoModelForCausalLM

model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()
options = {"use_cache": False, "return_dict": False}
example, tokens = torch.randint(model.config.vocab_size, (2, 2, 16)).unbind()
program = torch.export.export(model, (example,), options).run_decompositions()
package = torch._inductor.aoti_compile_and_package(program, package_path="gpt.pt2")
(logits,) = torch._inductor.aoti_load_package(package)(tokens, **options)
torch.testing.assert_close(logits, model(tokens, **options)[0], rtol=1e-4, atol=1e-3)
"""


def run_script(folder, mode):
    pytest.importorskip("transformers")
    variables = os.environ | {
        "TORCH_PATCHES": mode,
        "TORCHINDUCTOR_CACHE_DIR": str(folder),
    }
    command = [sys.executable, "-c", SCRIPT]
    return subprocess.run(
        command, cwd=folder, env=variables, capture_output=True, text=True
    )


def test_it_compiles_and_matches_eager(tmp_path):
    done = run_script(tmp_path, "strict")
    assert done.returncode == 0, done.stderr


def test_stock_torch_fails(tmp_path):
    done = run_script(tmp_path, "0")
    assert done.returncode == 1 and "Cannot view a tensor" in done.stderr
