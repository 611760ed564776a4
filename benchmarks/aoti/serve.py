"""A worker that loads packages, checks them against eager, and answers with figures."""

import argparse
import ctypes
import functools
import json
import os
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.aoti.cases import Case, load


def _onnx_runner(
    path: Path, inputs: tuple[Any, ...], threads: int
) -> Callable[[], Any]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, settings)
    feed = {arg.name: x.numpy() for arg, x in zip(session.get_inputs(), inputs)}
    return lambda: session.run(None, feed)


def _status(field: str) -> int:
    return int(
        re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]
    )


class _Server:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.runner = functools.lru_cache(maxsize=8)(self._runner)

    def _runner(self, case: Case, variant: str) -> Callable[[], Any]:
        import torch
        from torch.utils._pytree import tree_leaves

        model, inputs = load(case, self.options)
        path = case.path(self.options, "stock" if variant == "again" else variant)
        if variant == "onnx":
            run = _onnx_runner(path, inputs, case.threads)
        else:
            run = functools.partial(
                torch._inductor.aoti_load_package(str(path)), *inputs
            )
        with torch.no_grad():
            torch.testing.assert_close(
                [torch.as_tensor(leaf) for leaf in tree_leaves(run())],
                tree_leaves(model(*inputs)),
                rtol=1e-3,
                atol=1e-3,
                msg=lambda text: f"{variant} is wrong on {case}: {text}",
            )
        return run

    def seconds(self, case: Case, variant: str, calls: int) -> float:
        import torch

        synchronize = torch.get_device_module(self.options.device).synchronize
        run = self.runner(case, variant)
        run()  # the turn before has emptied the caches
        synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            run()
        synchronize()
        return (time.perf_counter() - start) / calls

    def memory(self, case: Case, variant: str, calls: int) -> float:
        """KiB that loading a package and calling it add to the peak of a new process."""
        import torch

        reader, writer = os.pipe()
        if child := os.fork():
            os.close(writer)
            os.waitpid(child, 0)
            with open(reader) as answer:
                return float(answer.read())
        try:
            _, inputs = load(case._replace(threads=1), self.options)
            ctypes.CDLL(None).malloc_trim(0)
            Path("/proc/self/clear_refs").write_text("5")  # starts the peak afresh
            before = _status("VmRSS")
            run = torch._inductor.aoti_load_package(
                str(case.path(self.options, variant))
            )
            for _ in range(calls):
                run(*inputs)
            os.write(writer, str(_status("VmHWM") - before).encode())
            del run  # removes the unpacked files
        finally:
            os._exit(0)


def serve(options: argparse.Namespace) -> None:
    import torch._inductor.codecache
    import torch._inductor.package

    torch._inductor.cpu_vec_isa.pick_vec_isa()  # loading does on stock, and a fork would count it
    server = _Server(options)
    os.nice(options.nice)
    for line in sys.stdin:
        figure, case, variant, calls = json.loads(line)
        print(getattr(server, figure)(Case(*case), variant, calls), flush=True)
