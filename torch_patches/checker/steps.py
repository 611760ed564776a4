"""What a user does with an exported program, up to something that can be called."""

import os
from collections.abc import Callable
from typing import Any

import torch
from torch_patches.checker.snapshot import Snapshot


#: Gives the callable, in the state that it had before its first call.
Fresh = Callable[[], Callable[..., Any]]


def prepare(
    step: str, program: torch.export.ExportedProgram, state: Snapshot, folder: str
) -> Fresh:
    """Take `step`. `state` holds the program's tensors, and files go in `folder`."""
    path = os.path.join(folder, f"{step}.pt2")
    if step == "aoti":
        torch._inductor.aoti_compile_and_package(
            program, package_path=path, inductor_configs={"fallback_random": True}
        )
        # A package's buffers cannot be reset from outside.
        return lambda: torch._inductor.aoti_load_package(path)
    if step == "unflatten":
        module = torch.export.unflatten(program)
    elif step == "decompose":
        module = program.run_decompositions().module()
    elif step == "save_load":
        torch.export.save(program, path)
        module = torch.export.load(path).module()
    else:
        module = program.module()
    start = Snapshot({"self": module}, base=state)

    def fresh() -> Callable[..., Any]:
        start.restore()
        return module

    return fresh
