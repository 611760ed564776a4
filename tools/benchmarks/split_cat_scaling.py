"""Time the split/cat pass itself on few and on many pieces, to see that it is linear."""

import argparse
import gc
import sys
import time

from benchmarks.workers import Worker


def serve() -> None:
    import torch
    from torch._inductor.fx_passes.split_cat_simplify import simplify_split_cat
    from torch.fx.experimental.proxy_tensor import make_fx

    def activations(x: torch.Tensor) -> torch.Tensor:
        return torch.cat([torch.relu(p * 0.5 + 0.1) for p in x.split(16, 1)], 1)

    for line in sys.stdin:
        x = torch.empty(4, 16 * int(line))
        graph = make_fx(activations, tracing_mode="fake")(x).graph
        gc.collect()
        gc.disable()  # its pauses grow with the heap, whatever the pass does
        start = time.process_time()
        simplify_split_cat(graph)
        seconds = time.process_time() - start
        gc.enable()
        if graph.find_nodes(op="call_function", target=torch.ops.aten.cat.default):
            sys.exit("the pass did not remove the cat")
        print(seconds, flush=True)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pieces", type=int, nargs="*", default=[512, 5120])
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)


def run(options: argparse.Namespace) -> None:
    if options.serve:
        return serve()
    worker = Worker(__file__, patched=True)
    worker.ask(8)  # imports and caches
    for pieces in options.pieces:
        print(f"{pieces} pieces: {1000 * worker.ask(pieces) / pieces:.3f} ms each")
    worker.close()
