"""Reproduces a fault of an exported program. It needs only torch and the model's script.

It runs that script up to one of its exports, and takes the model from there.
"""

import copy
import importlib
import random
import runpy
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree


FAULT: dict[str, Any] = {}
HERE = Path(__file__).resolve().parent


def take_step(model: Any, export: Any) -> Any:
    step, file = FAULT["step"], FAULT["file"]
    if step == "onnx":
        session = importlib.import_module("onnxruntime").InferenceSession(file)
        return lambda *args, **kwargs: run_onnx(session, args, kwargs)
    if step == "aoti" and file:
        return torch._inductor.aoti_load_package(file)
    program = torch.export.load(file) if file else export()
    path = tempfile.mkdtemp() + "/program.pt2"
    if step == "aoti":
        torch._inductor.aoti_compile_and_package(
            program, package_path=path, inductor_configs={"fallback_random": True}
        )
        return torch._inductor.aoti_load_package(path)
    if step == "unflatten":
        return torch.export.unflatten(program)
    if step == "decompose":
        program = program.run_decompositions()
    if step == "save_load":
        torch.export.save(program, path)
        program = torch.export.load(path)
    return model if step == "export" else program.module()


def run_onnx(session: Any, args: Any, kwargs: Any) -> list[torch.Tensor]:
    leaves = pytree.tree_leaves((args, kwargs))
    feeds = {n: torch.as_tensor(leaves[i]).numpy() for n, i in FAULT["feeds"].items()}
    return [torch.tensor(x) for x in session.run(None, feeds)]


def parts(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, torch.Tensor):
        yield path, value.detach().clone()
    elif pytree.tree_is_leaf(value):
        yield path, value
    else:
        kinds = (k for k in (list, tuple, dict) if isinstance(value, k))
        yield path, next(kinds, None)
        inner = pytree.tree_leaves(value, is_leaf=lambda x: x is not value)
        for key, x in value.items() if isinstance(value, Mapping) else enumerate(inner):
            yield from parts(x, f"{path}[{key!r}]")


def run(function: Any) -> dict[str, Any]:
    """The outputs, arguments and state after the call that fails."""
    if FAULT["other_weights"]:
        for weight in function.parameters():
            weight.data = weight.data * 0.75
    calls, results = torch.load(HERE / FAULT["inputs"], weights_only=False), []
    for index, (args, kwargs) in enumerate(calls):
        torch.manual_seed(index)
        random.seed(index)
        results.append(function(*args, **kwargs))
        if index == FAULT["call"] and not FAULT["about_memory"]:
            break
    (args, kwargs), output = calls[FAULT["call"]], results[FAULT["call"]]
    if FAULT["about_memory"]:
        pytree.tree_map_only(torch.Tensor, lambda x: x.data.zero_(), (args, kwargs))
    state = function.state_dict() if isinstance(function, torch.nn.Module) else {}
    found = [*parts(output, "output"), *parts(args, "args"), *parts(kwargs, "kwargs")]
    return dict(found) | {f"self.{name}": x for name, x in state.items()}


def compare(actual: dict[str, Any], expected: dict[str, Any]) -> None:
    def outputs(values: dict[str, Any]) -> list[str]:
        return [p for p, x in values.items() if p[0] == "o" and torch.is_tensor(x)]

    if FAULT["step"] == "onnx":  # It has one flat list of them.
        actual |= {b: actual[a] for a, b in zip(outputs(actual), outputs(expected))}
    for place in [FAULT["place"]] if FAULT["place"] else outputs(expected):
        print("Comparing", place)
        have, want = actual.get(place, "nothing"), expected.get(place, "nothing")
        if torch.is_tensor(have) and torch.is_tensor(want):
            tolerances = FAULT["tolerances"] if want.is_floating_point() else {}
            torch.testing.assert_close(have, want, equal_nan=True, **tolerances)
        else:
            assert have == want, f"the program gives {have}, the model {want}"


def copy_of(model: torch.nn.Module) -> torch.nn.Module:
    """deepcopy refuses the computed tensors that weight_norm and pruning keep."""
    held = pytree.tree_leaves([vars(module) for module in model.modules()])
    computed = [x for x in held if torch.is_tensor(x) and not x.is_leaf]
    return copy.deepcopy(model, {id(x): x.detach().clone() for x in computed})


def main() -> None:
    export, models = torch.export.export, []

    def intercept(mod: Any, *args: Any, **options: Any) -> Any:
        models.append(mod)
        if len(models) < FAULT["export"]:
            return export(mod, *args, **options)
        torch.export.export = export
        # SystemExit gets past a script that catches the errors of its export.
        try:
            expected = run(copy_of(mod))
            compare(
                run(take_step(mod, lambda: export(mod, *args, **options))), expected
            )
        except Exception:
            sys.excepthook(*sys.exc_info())  # type: ignore[arg-type]
            sys.exit(1)
        print("The program agrees with the model.")
        sys.exit(0)

    torch.export.export = intercept
    torch.manual_seed(0)
    random.seed(0)
    if "numpy" in sys.modules:
        importlib.import_module("numpy.random").seed(0)
    # Where the script is still in its place, it finds its own files.
    script = Path(FAULT["script"])
    script = script if script.exists() else HERE / "source" / script.name
    sys.argv = [str(script), *FAULT["arguments"]]
    sys.path.insert(0, str(script.parent))
    runpy.run_path(sys.argv[0], run_name="__main__")
    sys.exit("The script ended before that export.")


if __name__ == "__main__":
    main()
