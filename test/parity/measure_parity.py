"""`python measure_parity.py GROUP FILE` saves what each program of a group gives and takes."""

import cProfile
import ctypes
import gc
import multiprocessing
import os
import re
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from harness import perceptron, run_exported, saved_and_loaded
from programs import PROGRAMS

import torch
from torch.utils._pytree import tree_map_only


def mebibytes(field):
    status = Path("/proc/self/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+)", status)[1]) / 1024


def functions_called(profile):
    codes = (entry.code for entry in profile.getstats())
    return {
        ("torch/" + code.co_filename.rpartition("/torch/")[2], code.co_name)
        for code in codes
        if not isinstance(code, str)
    }


def measure(name):
    # A fork loses the thread pool, and autograd's threads would race to make it again.
    torch.set_num_threads(1)
    torch.manual_seed(0)
    profile = cProfile.Profile(subcalls=False, builtins=False)
    if os.environ["TORCH_PATCHES"] != "0":
        profile.enable()
    step = PROGRAMS[name].set_up()
    # Freed memory that the process still holds would hide a copy.
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # starts the peak afresh
    before = mebibytes("VmRSS")
    result, module = step()
    peak = mebibytes("VmHWM") - before
    graphs = [m.graph for m in module.modules() if hasattr(m, "graph")]
    return {
        "result": tree_map_only(torch.Tensor, lambda t: t.detach().numpy(), result),
        "nodes": sum(len(graph.nodes) for graph in graphs),
        "peak": peak,
        "called": functions_called(profile),
    }


def measure_in_child(name):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        try:
            return pool.submit(measure, name).result()
        except Exception:
            return {"error": traceback.format_exc()}


if __name__ == "__main__":
    group, file = sys.argv[1:]
    torch.set_num_threads(1)
    # What is imported on first use should not count against the first step.
    run_exported(perceptron(), lambda ep: saved_and_loaded(ep.run_decompositions()))()
    if group == "inductor":
        # Before 2.14 these probes import torch several times, in each child anew.
        from torch._inductor.cpu_vec_isa import pick_vec_isa

        pick_vec_isa()
    gc.freeze()
    names = [name for name, program in PROGRAMS.items() if program.group == group]
    figures = {name: measure_in_child(name) for name in names}
    torch.save({"torch": torch.__file__, "programs": figures}, file)
