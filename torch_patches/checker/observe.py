"""Runs a trial on the eager model or on a program, and records what it does."""

import contextlib
import random
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch_patches.checker.calls import named_parts, Trial
from torch_patches.checker.compare import identical
from torch_patches.checker.snapshot import has_memory


@dataclass
class Observation:
    """The effects of one call."""

    outputs: dict[str, Any]
    #: The arguments after the call, by their place among the leaves.
    inputs: dict[str, Any]
    #: The outputs that share memory with an argument.
    aliases: set[str]
    #: The outputs that a later call wrote to.
    overwritten: set[str] = field(default_factory=set)


@dataclass
class Run:
    """The calls of a trial, up to the first that raised."""

    calls: list[Observation] = field(default_factory=list)
    error: Exception | None = None
    #: The buffers at the end, and parameters that were written to.
    state: dict[str, Any] = field(default_factory=dict)
    draws: bool = False
    #: Each line at which data steered the model, and which way: a bool for a branch.
    decisions: set[tuple[Any, Any]] = field(default_factory=set)


#: Makes the call of this number, on these arguments, and looks on.
Caller = Callable[[int, tuple[Any, ...], dict[str, Any]], Any]


def observe(
    function: Callable[..., Any], trial: Trial, seed: int = 0, by: Caller | None = None
) -> Run:
    run, held = Run(), []
    if trial.reweighted and isinstance(function, torch.nn.Module):
        change_parameters(function, lambda weight: weight * 0.75)
    for index, call in enumerate(trial.calls):
        args, kwargs = call.arguments()
        seed_all(seed + index)
        generator = _torch_generators()
        try:
            result = by(index, args, kwargs) if by else function(*args, **kwargs)
        except Exception as error:
            run.error = error.with_traceback(None)
            break
        run.draws |= not all(map(torch.equal, generator, _torch_generators()))
        outputs, inputs = (
            dict(named_parts(result, "output")),
            named_inputs(args, kwargs),
        )
        memory = {_memory(value) for value in inputs.values()} - {None}
        aliases = {path for path, value in outputs.items() if _memory(value) in memory}
        run.calls.append(Observation(frozen(outputs), frozen(inputs), aliases))
        held.append({p: x.detach() for p, x in outputs.items() if _memory(x)})
    for seen, outputs in zip(run.calls[:-1], held):
        seen.overwritten = {
            path for path, x in outputs.items() if not identical(x, seen.outputs[path])
        }
    return run


def named_inputs(args: Any, kwargs: Any) -> dict[str, Any]:
    return dict([*named_parts(args, "args"), *named_parts(kwargs, "kwargs")])


def state_of(function: Callable[..., Any]) -> dict[str, torch.Tensor]:
    if not isinstance(function, torch.nn.Module):
        return {}
    tensors = (
        *function.named_parameters(remove_duplicate=False),
        *function.named_buffers(remove_duplicate=False),
    )
    return {f"self.{name}": tensor for name, tensor in tensors}


def change_parameters(
    module: torch.nn.Module, change: Callable[[torch.Tensor], torch.Tensor]
) -> None:
    """Give the parameters new memory, since their own may be mapped read-only."""
    for parameter in module.parameters():
        if has_memory(parameter) and parameter.is_floating_point():
            if parameter.element_size() > 1:
                parameter.data = change(parameter.data)


def frozen(values: dict[str, Any]) -> dict[str, Any]:
    return {path: _frozen(value) for path, value in values.items()}


def seed_all(seed: int) -> None:
    # torch.manual_seed would also queue seeds for devices that start later.
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(seed)
    random.seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed)


@contextlib.contextmanager
def generators_kept() -> Iterator[None]:
    """Leave the global random number generators as they were."""
    devices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    with torch.random.fork_rng(devices), contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        if numpy := sys.modules.get("numpy"):
            stack.callback(numpy.random.set_state, numpy.random.get_state())
        yield


def _torch_generators() -> list[torch.Tensor]:
    cuda = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    return [torch.get_rng_state(), *cuda]


def _memory(value: Any) -> int | None:
    if isinstance(value, torch.Tensor) and has_memory(value) and value.numel():
        return value.untyped_storage().data_ptr()
    return None


def _frozen(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    if isinstance(value, torch._subclasses.FakeTensor):
        return "a fake tensor"
    value = value.detach()
    if value.is_nested:
        return torch.cat([part.flatten() for part in value.unbind()]).cpu()
    value = value.dequantize() if value.is_quantized else value.to_dense()
    return value.to("cpu", copy=True)
