"""Runs the user's script, and checks each model that it passes to export.

It reads a job from the folder that it is given, and appends events to a file there.
"""

import atexit
import collections
import functools
import importlib.util
import json
import os
import random
import runpy
import sys
import threading
import traceback
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

from torch_patches.checker.job import EVENTS, Job
from torch_patches.checker.report import first_line, Report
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


class Interceptor:
    def __init__(self, job: Job, events: Path) -> None:
        self.job, self.events = job, events
        self.counts: collections.Counter[str] = collections.Counter()
        self.pending = set(job.only)
        self.refusal: Exception | None = None
        # Held during a check, which exports too.
        self.busy = threading.Lock()

    def emit(self, **event: Any) -> None:
        with self.events.open("a", encoding="utf-8") as file:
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

        def progress(step: str | None, report: Report) -> None:
            self.emit(program=name, step=step, report=report.to_dict())

        if self.job.only and name not in self.job.only:
            return
        try:
            report = check(
                model,
                args,
                kwargs,
                inputs=_load_inputs(self.job.inputs) if self.job.inputs else (),
                steps=self.job.steps,
                max_size=self.job.max_size,
                max_inputs=self.job.max_inputs,
                progress=progress,
                **options,
            )
        except UsageError as error:
            self.emit(program=name, error=str(error))
        except Exception as error:
            traceback.print_exc()
            self.emit(program=name, error=f"The checker failed: {first_line(error)}")
        else:
            progress(None, report)
        self.pending.discard(name)
        if self.job.only and not self.pending:
            sys.exit(0)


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


def main(folder: Path) -> None:
    job = Job.read(folder)
    interceptor = Interceptor(job, folder / EVENTS)
    # Each run must build the same weights and examples.
    random.seed(0)
    for name, callback in (
        ("numpy.random", lambda module: module.seed(0)),
        ("torch", interceptor.install),
    ):
        if name in sys.modules:
            callback(sys.modules[name])
        else:
            sys.meta_path.insert(0, AfterImport(name, callback))
    if job.only:
        # This runs after the script's own handlers. Taking torch apart takes seconds.
        atexit.register(os._exit, 0)
    # As in Python, __file__ is absolute.
    script = os.path.abspath(job.script)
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
    main(Path(sys.argv[1]))
