"""Runs the user's script, and checks each model that it passes to export.

It reads a job from the folder that it is given, and appends events to a file there.
"""

import atexit
import collections
import functools
import gc
import importlib.util
import json
import os
import random
import runpy
import shlex
import sys
import threading
import traceback
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

from torch_patches.checker.process import EVENTS, Job
from torch_patches.checker.report import first_line, RANKS, Report
from torch_patches.errors import UsageError


class AfterImport:
    """Calls back once the script has imported a module, having set its variables."""

    def __init__(self, name: str, callback: Callable[[Any], object]) -> None:
        self.name, self.callback, self.searching = name, callback, False

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name != self.name or self.searching:
            return None
        self.searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self.searching = False
        if spec is not None:
            execute = spec.loader.exec_module

            def execute_and_call_back(module: Any) -> None:
                execute(module)
                self.callback(module)

            spec.loader.exec_module = execute_and_call_back
        return spec


class Pause:
    """Stops the import of torch halfway, and goes on in a fork for each request."""

    def __init__(self, interceptor: "Interceptor", requests: int) -> None:
        self.interceptor, self.requests = interceptor, requests
        self.modules = set(interceptor.job.pause or ())

    def find_spec(self, name: str, path: Any, target: Any = None) -> None:
        if name in self.modules:
            self.serve()

    def serve(self) -> None:
        """Returns only in the forks."""
        interceptor = self.interceptor
        if interceptor.job.pause is None:
            return
        # torch is going to import these, which is slow, and no patch changes them.
        for library in filter(importlib.util.find_spec, ("sympy", "networkx")):
            importlib.import_module(library)
        gc.freeze()
        interceptor.emit(imported=[name for name in sys.modules if name[:5] == "torch"])
        generator = random.getstate()  # A fork gets another seed.
        while os.read(self.requests, 1):
            if (child := os.fork()) == 0:
                random.setstate(generator)
                importlib.invalidate_caches()
                self.modules.clear()
                interceptor.job = Job.read(interceptor.folder / "next")
                return
            interceptor.emit(exit=os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        os._exit(0)


class Tracer:
    """Notes which of the patched lines each step runs."""

    def __init__(self, owners: dict[str, dict[str, str]]) -> None:
        site = os.path.dirname(sys.modules["torch"].__path__[0])
        self.owners = {
            os.path.join(site, path): {int(n): name for n, name in lines.items()}
            for path, lines in owners.items()
        }
        self.steps: dict[str, set[tuple[str, int]]] = {}

    def start(self, step: str) -> None:
        lines = self.steps.setdefault(step, set())

        @functools.cache
        def unseen(code: Any, file: str) -> set[int]:
            return self.owners[file].keys() & {line for *_, line in code.co_lines()}

        def trace(frame: Any, event: str, argument: Any) -> Any:
            if (file := frame.f_code.co_filename) not in self.owners:
                return None
            if frame.f_lineno in (waiting := unseen(frame.f_code, file)):
                waiting.remove(frame.f_lineno)
                lines.add((file, frame.f_lineno))
            return trace if waiting else None

        sys.settrace(trace)

    def stop(self, plain: "Tracer") -> dict[str, dict[str, list[int]]]:
        sys.settrace(None)
        common = set().union(*plain.steps.values())
        counts: dict[str, dict[str, list[int]]] = {step: {} for step in self.steps}
        for step, lines in self.steps.items():
            for file, line in lines:
                count = counts[step].setdefault(self.owners[file][line], [0, 0])
                count[0] += (file, line) not in common
                count[1] += 1
        return counts


class Interceptor:
    def __init__(self, folder: Path) -> None:
        self.job, self.folder = Job.read(folder), folder
        self.counts: collections.Counter[str] = collections.Counter()
        self.checked: set[str] = set()
        self.refusal: Exception | None = None
        # Held during a check, which exports too.
        self.busy = threading.Lock()

    def emit(self, **event: Any) -> None:
        with (self.folder / EVENTS).open("a", encoding="utf-8") as file:
            file.write(json.dumps(event) + "\n")

    def install(self, torch: Any) -> None:
        torch.manual_seed(0)
        real = torch.export.export

        @functools.wraps(real)
        def export(mod: Any, args: Any, kwargs: Any = None, **options: Any) -> Any:
            if not self.busy.acquire(blocking=False):
                return real(mod, args, kwargs, **options)
            try:
                self.check(self.name(mod, sys._getframe(1)), mod, args, kwargs, options)
                # The script gets a program of its own, which no step has touched.
                try:
                    return real(mod, args, kwargs, **options)
                except Exception as error:
                    self.refusal = error
                    raise
            finally:
                self.busy.release()

        torch.export.export = export

    def name(self, model: Any, caller: Any) -> str:
        """The same in each run, even if other exports come and go."""
        file = os.path.basename(caller.f_code.co_filename)
        name = f"{type(model).__name__} at {file}:{caller.f_lineno}"
        self.counts[name] += 1
        return name if self.counts[name] == 1 else f"{name} #{self.counts[name]}"

    def check(
        self, name: str, model: Any, args: Any, kwargs: Any, options: Any
    ) -> None:
        from torch_patches.checker.api import check
        from torch_patches.checker.signature import OtherInputs

        job = self.job
        if job.only and name not in job.only:
            return
        if is_file := bool(job.options.get("program")):
            options = {"dynamic_shapes": options.get("dynamic_shapes")}
        tracer = Tracer(job.trace)

        def progress(step: str | None, report: Report) -> None:
            steps = list(report.cells)
            done = steps[: steps.index(step)] if step in steps else []
            if any(RANKS[report.cells[s].verdict] < job.floor.get(s, 0) for s in done):
                self.emit(program=name, step=None, report=report.to_dict())
                sys.exit(0)
            self.emit(program=name, step=step, report=report.to_dict())
            if job.trace and step:
                tracer.start(step)

        try:
            plain = self.plain_lines if job.trace else tracer
            inputs = _load_inputs(job.inputs) if job.inputs else ()
            options = options | job.options | {"inputs": inputs, "progress": progress}
            report = check(model, args, kwargs, **options)
        except UsageError as error:
            self.emit(program=name, error=str(error))
            if isinstance(error, OtherInputs):
                return  # It may be a later export's.
        except Exception as error:
            traceback.print_exc()
            self.emit(program=name, error=f"The checker failed: {first_line(error)}")
        else:
            progress(None, report)
            if job.trace:
                self.emit(program=name, lines_run=tracer.stop(plain))
            if job.repro and report.failures:
                self.write_repro(name, report)
        self.checked.add(name)
        # The rest of the script might overwrite the file.
        if is_file or self.checked == set(job.only):
            sys.exit(0)

    @functools.cached_property
    def plain_lines(self) -> Tracer:
        """The lines that the steps run for any model."""
        import torch
        from torch_patches.checker.api import check

        tracer = Tracer(self.job.trace)
        with torch.random.fork_rng([]):
            check(
                torch.nn.Linear(2, 2),
                (torch.ones(2, 2),),
                steps=[step for step in self.job.options["steps"] if step != "aoti"],
                max_inputs=0,
                progress=lambda step, report: tracer.start(step),
            )
        sys.settrace(None)
        return tracer

    def write_repro(self, name: str, report: Report) -> None:
        from torch_patches.checker.repro import write_repro

        try:
            script = write_repro(self.job, report, name, self.counts.total())
            text = f"To reproduce it: python {shlex.quote(str(script))}"
        except Exception as error:  # Not every argument can be pickled.
            text = f"No reproduction of {name} could be written: {first_line(error)}"
        self.emit(program=name, repro=text)


def _load_inputs(path: str) -> list[Any]:
    import torch

    try:
        inputs = torch.load(path, weights_only=True)
    except Exception as error:
        raise UsageError(
            f"torch.load cannot read {path}: {first_line(error)}"
        ) from None
    if not isinstance(inputs, list):
        raise UsageError(f"{path} must hold a list, not a {type(inputs).__name__}.")
    return inputs


def main(folder: Path, requests: int) -> None:
    interceptor = Interceptor(folder)
    job, pause = interceptor.job, Pause(interceptor, requests)
    # A third of the time to import torch and to end goes to the collector otherwise.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)

    def after_torch(torch: Any) -> None:
        pause.serve()
        interceptor.install(torch)

    # Each run must build the same weights and examples.
    random.seed(0)
    for name, callback in (
        ("numpy.random", lambda module: module.seed(0)),
        ("torch", after_torch),
    ):
        if name in sys.modules:
            callback(sys.modules[name])
        else:
            sys.meta_path.insert(0, AfterImport(name, callback))
    if job.pause:
        sys.meta_path.insert(0, pause)
    if job.only:
        # This runs after the script's own handlers. Taking torch apart takes seconds.
        atexit.register(os._exit, 0)
    # As in Python, __file__ is absolute.
    script = job.script = os.path.abspath(job.script)
    sys.argv = [script, *job.arguments]
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = os.path.dirname(os.path.realpath(script))
    try:
        runpy.run_path(script, run_name="__main__")
    except Exception as error:
        interceptor.emit(
            raised=first_line(error), by_export=error is interceptor.refusal
        )
        # Leave out the frames of this runner, as `python SCRIPT` has none.
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != script:
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        sys.exit(1)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
