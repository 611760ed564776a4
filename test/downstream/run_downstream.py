"""`python run_downstream.py FILE [WORD]` writes the outcome of each case as JSON."""

import json
import multiprocessing
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

# Imported here once, as each case runs in a fork that no other case has touched.
import executorch.exir
import executorch.runtime  # noqa: F401
import onnxscript  # noqa: F401
import transformers.modeling_utils  # noqa: F401
from downstream_cases import CASES, GAINS

import torch


def run(name):
    torch.manual_seed(0)
    try:
        return {"size": (CASES | GAINS)[name]()}
    except Exception:
        return {"error": traceback.format_exc()}


def run_in_child(name):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        crash = (future := pool.submit(run, name)).exception()
    return {"error": repr(crash)} if crash else future.result()


if __name__ == "__main__":
    file, word = [*sys.argv[1:], ""][:2]
    torch.set_num_threads(1)
    outcomes = {name: run_in_child(name) for name in CASES | GAINS if word in name}
    Path(file).write_text(json.dumps({"torch": torch.__file__, "cases": outcomes}))
