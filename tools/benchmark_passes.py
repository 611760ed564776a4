"""Time an identity pass and FakeTensorProp, as a ratio to stock torch.

    python tools/benchmark_passes.py [--rounds N] [--nodes N ...] [--aoti]

Processes with and without the series take turns, and report CPU time. A second
stock process shows how much of a ratio is noise.
"""

import argparse
import gc
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from statistics import median
from typing import Any

from benchmark_workers import environment


def seconds(step: Callable[[], object]) -> float:
    gc.collect()
    start = time.process_time()
    step()
    return time.process_time() - start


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
    """Milliseconds for each node."""
    from torch._export.pass_base import _ExportPassBaseDeprecatedDoNotUse as Pass
    from torch.fx.passes.fake_tensor_prop import FakeTensorProp

    def propagate(gm: Any) -> None:
        inputs = [node.meta["val"] for node in gm.graph.find_nodes(op="placeholder")]
        FakeTensorProp(gm, inputs[0].fake_mode).propagate_dont_convert_inputs(*inputs)

    def on_chain(size: int) -> dict[str, float]:
        gm = chain(size)
        return {
            f"FakeTensorProp, {size} nodes": seconds(lambda: propagate(gm)) / size,
            f"pass, {size} nodes": seconds(lambda: Pass()(gm)) / size,
        }

    ep = transformer()
    transform = lambda: ep._transform_do_not_use(Pass())
    on_chain(8), transform()  # Imports and caches.
    fastest = min(seconds(transform) for _ in range(3))
    times = {"pass, exported transformer": fastest / len(ep.graph.nodes)}
    for size in sizes:
        times |= on_chain(size)
    return {name: 1000 * value for name, value in times.items()}


def time_aoti() -> dict[str, float]:
    """Milliseconds for a whole compilation, the C++ compiler included."""
    import torch

    def total() -> float:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime

    ep = transformer()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
        start = total()
        torch._inductor.aoti_compile_and_package(ep)
        times = {"aoti_compile_and_package": 1000 * (total() - start)}
    if os.environ["PYTHONPATH"]:
        from torch._export.passes.fake_tensor_prop import FakeTensorProp

        fill_in = FakeTensorProp(ep.module(check_guards=False)).run
        times["  of which example_value"] = 1000 * seconds(fill_in)
    return times


def measure(variables: dict[str, str]) -> dict[str, float]:
    command = [sys.executable, __file__, "--worker", *sys.argv[1:]]
    output = subprocess.check_output(command, env=variables, text=True)
    times: dict[str, float] = json.loads(output.splitlines()[-1])
    return times


def compare(rounds: int, unit: str) -> None:
    turns = [environment(patched) for patched in (False, True, False)]
    runs = [list(map(measure, turns)) for _ in range(rounds)]
    print(f"{unit:32}{'series':>10}{'series/stock':>14}{'stock/stock':>13}")
    for name in runs[0][1]:
        line = f"{name:32}{median(series[name] for _, series, _ in runs):10.3f}"
        if name in runs[0][0]:
            line += f"{median(b[name] / a[name] for a, b, _ in runs):14.2f}"
            line += f"{median(c[name] / a[name] for a, _, c in runs):13.2f}"
        print(line)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--nodes", type=int, nargs="+", default=[1000, 10000])
    parser.add_argument("--aoti", action="store_true", help="time AOTInductor instead")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        print(json.dumps(time_aoti() if options.aoti else time_passes(options.nodes)))
    else:
        compare(options.rounds, "ms" if options.aoti else "ms for each node")


if __name__ == "__main__":
    main()
