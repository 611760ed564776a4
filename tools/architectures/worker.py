"""Check architectures on this process's torch: `worker FOLDER SECONDS NAME...`.

Each is checked in a fork, so that imports are paid once and a crash costs one result.
"""

import gc
import json
import multiprocessing
import resource
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path

from tqdm import tqdm

import torch
import torch_patches
from architectures import ARCHITECTURES
from architectures.example import Example, on_images
from torch._export import config
from torch_patches.checker.report import Cell, Report


MAX_SIZE = 48
MAX_INPUTS = 8


# Only the series has the switch, and only its packages are checked.
IS_SERIES = hasattr(config, "trace_both_branches")


def check(example: Example, progress: Callable[[str, Report], object]) -> Report:
    return torch_patches.check(
        example.model,
        example.args,
        example.kwargs,
        dynamic_shapes=example.dynamic_shapes,
        aoti=IS_SERIES,
        max_size=MAX_SIZE,
        max_inputs=MAX_INPUTS,
        explain=False,
        progress=progress,
    )


def warm_up(names: list[str]) -> None:
    """Libraries and torch import most of themselves on first use."""
    for architecture in {
        ARCHITECTURES[n].library: ARCHITECTURES[n] for n in names
    }.values():
        architecture.build()
    check(on_images(torch.nn.Conv2d(3, 1, 1), 4, any_size=False), lambda *_: None)
    gc.freeze()


def survey(name: str, file: Path, limit: int) -> None:
    draft = file.with_suffix(".draft")
    draft.unlink(missing_ok=True)

    def write(report: Report, seconds: float, **more: str) -> None:
        data = {"report": report.to_dict(), "seconds": seconds, **more}
        draft.write_text(json.dumps(data))

    def progress(step: str, report: Report) -> None:
        write(report, time.process_time(), step=step)

    def child() -> None:
        # CPU time, since a busy machine must not change a verdict.
        resource.setrlimit(resource.RLIMIT_CPU, (limit, limit + 1))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        torch.manual_seed(0)
        if IS_SERIES:
            config.trace_both_branches = ARCHITECTURES[name].branches
        report = check(ARCHITECTURES[name].build(), progress)
        write(report, time.process_time())

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode is not None
    if process.exitcode > 0 or not draft.exists():
        return  # The model or the checker failed, which says nothing about torch.
    if process.exitcode < 0:
        last = json.loads(draft.read_text())
        ending = signal.Signals(-process.exitcode)
        slow = ending == signal.SIGXCPU
        detail = (
            f"no result in {limit} s of CPU" if slow else f"killed by {ending.name}"
        )
        report = Report.from_dict(last["report"])
        report.cells[last["step"]] = Cell("refused", detail)
        write(report, limit if slow else last["seconds"])
    draft.replace(file)


def main() -> None:
    folder, limit, *names = sys.argv[1:]
    torch.set_num_threads(1)  # a fork cannot use its parent's thread pool
    warm_up(names)
    for name in (bar := tqdm(names, disable=None, file=sys.stdout)):
        bar.set_description(name)
        survey(name, Path(folder, f"{name}.json"), int(limit))


if __name__ == "__main__":
    main()
