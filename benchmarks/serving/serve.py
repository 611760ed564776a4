"""A worker that loads one variant of one model, checks it, and answers with figures."""

import argparse
import json
import os
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from benchmarks.serving.variants import built_file, workloads_file


Runner = Callable[..., Any]


def _onnxruntime(path: Path, threads: int) -> Runner:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, settings)
    names = [argument.name for argument in session.get_inputs()]
    return lambda *xs: session.run(None, {n: x.numpy() for n, x in zip(names, xs)})[0]


def _openvino(path: Path, threads: int) -> Runner:
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    import openvino

    # It would compute in bfloat16 where the processor has that.
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    model = openvino.Core().compile_model(path, "CPU", settings)
    return lambda *xs: model([x.numpy() for x in xs], share_outputs=True)[0]


def _package(path: Path, threads: int) -> Runner:
    return torch._inductor.aoti_load_package(str(path))


def _peak_kib() -> float:
    status = Path("/proc/self/status").read_text()
    return float(re.findall(r"VmHWM:\s+(\d+)", status)[0])


def serve(options: argparse.Namespace) -> None:
    (model,), (variant,) = options.models, options.variants
    # The rivals print notices, and the answers need the stream to themselves.
    answers, sys.stdout = sys.stdout, sys.stderr
    torch.set_num_threads(options.threads)
    workloads = torch.load(workloads_file(options, model))
    load = {"onnxruntime": _onnxruntime, "openvino": _openvino}.get(variant, _package)
    run = load(built_file(options, model, variant), options.threads)
    for inputs, expected in workloads.values():
        torch.testing.assert_close(
            torch.as_tensor(run(*inputs)), expected, rtol=1e-3, atol=1e-3
        )

    def seconds(workload: str, calls: int) -> float:
        inputs, _ = workloads[workload]
        run(*inputs)  # the turn before has emptied the caches
        start = time.perf_counter()
        for _ in range(calls):
            run(*inputs)
        return (time.perf_counter() - start) / calls

    for line in sys.stdin:
        request = json.loads(line)
        answer = _peak_kib() if request == "memory" else seconds(*request)
        print(answer, file=answers, flush=True)
