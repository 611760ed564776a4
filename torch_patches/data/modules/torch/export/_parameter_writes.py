"""Lets a functional program write its parameters back while gradients are enabled."""

from collections.abc import Iterable

import torch
from torch.fx import Node


__all__ = ["detach_writes"]


def detach_writes(parameters: Iterable[Node]) -> None:
    """Hide each copy_ into one of these from autograd, as no_grad did in the model."""
    for parameter in parameters:
        if not parameter.meta["val"].requires_grad:
            continue
        for write in list(parameter.users):
            if write.target is torch.ops.aten.copy_.default:
                if write.args[0] is parameter:
                    with write.graph.inserting_before(write):
                        detached = write.graph.call_function(
                            torch.ops.aten.detach.default, (parameter,)
                        )
                    detached.meta.update(write.meta)
                    write.update_arg(0, detached)
                    write.replace_all_uses_with(parameter)
