"""Time an identity pass and FakeTensorProp, for each node.

Each round has new processes, so that nothing is cached.
"""

import argparse
import json
import os
import resource
import subprocess
import tempfile
import time
from statistics import median
from typing import Any

from benchmarks.report import print_comparison, print_header, print_row
from benchmarks.steps import add_worker_arguments, cpu_seconds
from benchmarks.workers import command, options_given
from sides import environment


def chain(nodes: int) -> Any:
    """A graph module of linear layers, views and pointwise operators."""
    import torch

    aten, graph = torch.ops.aten, torch.fx.Graph()
    x, weight = graph.placeholder("x"), graph.placeholder("weight")
    with torch._subclasses.FakeTensorMode():
        x.meta["val"], weight.meta["val"] = torch.empty(4, 8), torch.empty(8, 8)
    for _ in range(nodes // 4):
        hidden = graph.call_function(aten.linear.default, (x, weight))
        hidden = graph.call_function(aten.relu.default, (hidden,))
        hidden = graph.call_function(aten.view.default, (hidden, [4, 8]))
        x = graph.call_function(aten.add.Tensor, (x, hidden))
    graph.output((x,))
    return torch.fx.GraphModule({}, graph)


def transformer() -> Any:
    import torch

    layer = torch.nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 4, enable_nested_tensor=False).eval()
    return torch.export.export(model, (torch.randn(2, 16, 64),))


def time_passes(sizes: list[int]) -> dict[str, float]:
    """Seconds for each node."""
    from torch._export.pass_base import _ExportPassBaseDeprecatedDoNotUse as Pass
    from torch.fx.passes.fake_tensor_prop import FakeTensorProp

    def propagate(gm: Any) -> None:
        inputs = [node.meta["val"] for node in gm.graph.find_nodes(op="placeholder")]
        FakeTensorProp(gm, inputs[0].fake_mode).propagate_dont_convert_inputs(*inputs)

    def on_chain(size: int) -> dict[str, float]:
        gm = chain(size)
        return {
            f"FakeTensorProp, {size} nodes": cpu_seconds(lambda: propagate(gm)) / size,
            f"pass, {size} nodes": cpu_seconds(lambda: Pass()(gm)) / size,
        }

    ep = transformer()
    transform = lambda: ep._transform_do_not_use(Pass())
    on_chain(8), transform()  # Imports and caches.
    fastest = min(cpu_seconds(transform) for _ in range(3))
    times = {"pass, exported transformer": fastest / len(ep.graph.nodes)}
    for size in sizes:
        times |= on_chain(size)
    return times


def time_aoti() -> dict[str, float]:
    """Seconds for a whole compilation, the C++ compiler included."""
    import torch

    def total() -> float:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime

    ep = transformer()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
        start = total()
        torch._inductor.aoti_compile_and_package(ep)
        times = {"aoti_compile_and_package": total() - start}
    if os.environ["PYTHONPATH"]:
        from torch._export.passes.fake_tensor_prop import FakeTensorProp

        fill_in = FakeTensorProp(ep.module(check_guards=False)).run
        times["filling in example_value"] = cpu_seconds(fill_in)
    return times


def measure(variables: dict[str, str]) -> dict[str, float]:
    worker = command(__file__, "--serve", *options_given())
    output = subprocess.check_output(worker, env=variables, text=True)
    times: dict[str, float] = json.loads(output.splitlines()[-1])
    return times


def compare(rounds: int, title: str) -> None:
    turns = [environment(patched) for patched in (False, True, False)]
    sides = list(zip(*(map(measure, turns) for _ in range(rounds))))
    stock, series, _ = sides
    print_comparison(
        title, {n: [[times[n] for times in side] for side in sides] for n in stock[0]}
    )
    for name in series[0].keys() - stock[0].keys():
        print_header("only with the series", "ms")
        print_row([name, f"{1000 * median(times[name] for times in series):.3f}"])


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_worker_arguments(parser, rounds=3)
    parser.add_argument("--nodes", type=int, nargs="+", default=[1000, 10000])
    parser.add_argument("--aoti", action="store_true", help="time AOTInductor instead")


def run(arguments: argparse.Namespace) -> None:
    if not arguments.serve:
        compare(arguments.rounds, "step" if arguments.aoti else "for each node")
    else:
        times = time_aoti() if arguments.aoti else time_passes(arguments.nodes)
        print(json.dumps(times))
