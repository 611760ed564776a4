"""Time the batching pass itself on few and on many siblings, to see that it is linear."""

import argparse
import gc
import sys
import time

from benchmarks.report import print_header, print_row
from benchmarks.workers import Worker


def serve() -> None:
    import torch
    from torch._inductor.fx_passes.batch_siblings import batch_siblings
    from torch._inductor.virtualized import V
    from torch.fx.experimental.proxy_tensor import make_fx

    def joined(x: torch.Tensor, weights: list[torch.Tensor]) -> torch.Tensor:
        return torch.cat([torch.relu(p * 0.5 + 0.1) for p in x.split(16, 1)], 1)

    def summed(x: torch.Tensor, weights: list[torch.Tensor]) -> torch.Tensor:
        return sum((p @ w).relu() for p, w in zip(x.split(16, 1), weights))

    for line in sys.stdin:
        style, count = line.split()
        x = torch.empty(4, 16 * int(count))
        weights = [torch.empty(16, 20) for _ in range(int(count))]
        function = {"joined": joined, "summed": summed}[style]
        graph = make_fx(function, tracing_mode="fake")(x, weights).graph
        gc.collect()
        gc.disable()  # its pauses grow with the heap, whatever the pass does
        start = time.process_time()
        with V.set_aot_compilation(True), V.set_real_inputs([x]):
            batch_siblings(graph)
        seconds = time.process_time() - start
        gc.enable()
        relu = torch.ops.aten.relu.default
        if len(graph.find_nodes(op="call_function", target=relu)) != 1:
            sys.exit("the pass did not batch the siblings")
        print(seconds, flush=True)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pieces", type=int, nargs="*", default=[512, 5120])
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)


def run(options: argparse.Namespace) -> None:
    if options.serve:
        return serve()
    worker = Worker(__file__, patched=True)
    print_header("results", "siblings", "ms for each")
    for style in ("joined", "summed"):
        worker.ask(f"{style} 8")  # imports and caches
        for count in options.pieces:
            each = 1000 * worker.ask(f"{style} {count}") / count
            print_row([style, count, f"{each:.2f}"])
    worker.close()
