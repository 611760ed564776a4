"""What a user does with an exported program, up to something that can be called."""

import multiprocessing
import os
import pickle
import signal
import traceback
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import torch
from torch_patches.checker.calls import Trial
from torch_patches.checker.observe import frozen, observe, Run, state_of
from torch_patches.checker.snapshot import Snapshot


class Subject(Protocol):
    def run(self, trial: Trial, expected: Run) -> Run:
        """Start from the state before any call."""


class Module:
    def __init__(self, module: torch.nn.Module, state: Snapshot) -> None:
        self.module, self.start = module, Snapshot({"self": module}, base=state)

    def run(self, trial: Trial, expected: Run) -> Run:
        self.start.restore()
        run = observe(self.module, trial)
        if run.error is None:
            state = state_of(self.module)
            run.state = frozen({n: state[n] for n in expected.state if n in state})
        return run


class Package:
    """One that checks no inputs may write out of bounds, so a fork runs each trial."""

    def __init__(self, path: str) -> None:
        # Its buffers cannot be reset from outside.
        self.load = lambda: torch._inductor.aoti_load_package(path)

    def run(self, trial: Trial, expected: Run) -> Run:
        if torch.cuda.is_initialized() or not hasattr(os, "fork"):
            return observe(self.load(), trial)
        context = multiprocessing.get_context("fork")
        reader, writer = context.Pipe(duplex=False)
        if (child := os.fork()) == 0:
            try:
                # OpenMP's workers are gone in a fork, and a new thread gets new ones.
                run = ThreadPoolExecutor(1).submit(self._run_here, trial).result()
                writer.send_bytes(pickle.dumps(run))
            except BaseException:
                writer.send_bytes(pickle.dumps(traceback.format_exc()))
            finally:
                os._exit(0)
        writer.close()
        try:
            data = reader.recv_bytes()
        except EOFError:
            data = b""
        finally:
            reader.close()
            os.kill(child, signal.SIGKILL)
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if data:
            if isinstance(result := pickle.loads(data), str):
                raise RuntimeError(f"The fork that runs the package failed:\n{result}")
            return result
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return Run(error=Crash(f"the package ended the process ({how})"))

    def _run_here(self, trial: Trial) -> Run:
        try:
            run = observe(self.load(), trial)
        except Exception as error:
            run = Run(error=error)
        # Not every exception can be pickled.
        run.error = run.error and RuntimeError(str(run.error))
        return run


class Crash(Exception):
    pass


def prepare(step: str, program: Any, state: Snapshot, folder: str) -> Subject:
    """Take `step`. `state` holds the program's tensors, and files go in `folder`."""
    path = os.path.join(folder, f"{step}.pt2")
    if step == "aoti":
        torch._inductor.aoti_compile_and_package(
            program, package_path=path, inductor_configs={"fallback_random": True}
        )
        return Package(path)
    if step == "unflatten":
        return Module(torch.export.unflatten(program), state)
    if step == "decompose":
        program = program.run_decompositions()
    elif step == "save_load":
        torch.export.save(program, path)
        program = torch.export.load(path)
    return Module(program.module(), state)
