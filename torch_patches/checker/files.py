"""Opens the program that ships, and reads which inputs it takes."""

import math
import os
import re
import zipfile
import zlib
from dataclasses import dataclass
from typing import Any

import sympy

import torch
from torch.utils import _pytree as pytree
from torch_patches.checker.calls import Call, children, Trial
from torch_patches.checker.observe import observe, Run
from torch_patches.checker.report import first_line
from torch_patches.checker.signature import Input, OtherInputs, Signature
from torch_patches.checker.steps import Package, Subject
from torch_patches.errors import UsageError


_WRAPPER = re.compile(r"[^/]+/data/aotinductor/([^/]+)/(.+)")
_ONNX_DTYPES = {"float": "float32", "double": "float64"}


@dataclass
class Shipped:
    """An exported program has the steps of one. Anything else is its own subject."""

    name: str
    step: str
    signature: Signature
    #: With its dicts in the program's order.
    example: Call
    program: torch.export.ExportedProgram | None = None
    subject: Subject | None = None


def open_program(program: Any, example: Call, model: torch.nn.Module) -> Shipped:
    if isinstance(program, torch.export.ExportedProgram):
        shipped = _from_program("The program", program, example)
    elif isinstance(program, str | os.PathLike):
        shipped = _from_file(os.fspath(program), example, model)
    else:
        raise UsageError(
            "program must be an ExportedProgram, or the path of a .pt2 or .onnx file, "
            f"not a {type(program).__name__}."
        )
    names = shipped.example.names(model)
    shipped.signature.require_fit(shipped.example, names, shipped.name)
    return shipped


def _from_file(path: str, example: Call, model: torch.nn.Module) -> Shipped:
    if not os.path.isfile(path):
        raise UsageError(f"There is no file {path}.")
    if path.lower().endswith(".onnx"):
        onnx = Onnx(path, example, example.names(model))
        return Shipped(path, "onnx", onnx.signature(), example, subject=onnx)
    try:
        with zipfile.ZipFile(path) as archive:
            _verify(archive)
            compiled = [m for name in archive.namelist() if (m := _WRAPPER.match(name))]
            sources = [
                archive.read(match[0]).decode(errors="replace")
                for match in compiled
                if match[2].endswith(".cpp")
            ]
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError) as error:
        raise _damaged(path, "a .pt2 file", error) from None
    if not compiled:
        try:
            program = torch.export.load(path)
        except Exception as error:
            raise _damaged(path, "an exported program", error) from error
        return _from_program(path, program, example)
    if (names := sorted({match[1] for match in compiled})) != ["model"]:
        raise UsageError(
            f"{path} holds models named {', '.join(names)}. Only a package of one "
            "model, as aoti_compile_and_package writes it, can be checked."
        )
    package = Package(path)
    try:
        in_spec = pytree.treespec_loads(package.load().loader.get_call_spec()[0])
    except Exception as error:
        raise _damaged(path, "a package for this machine", error) from error
    example = _in_order(example, in_spec, path)
    signature = _package_signature("".join(sources), example, path)
    return Shipped(path, "aoti", signature, example, subject=package)


def _from_program(name: str, program: Any, example: Call) -> Shipped:
    example = _in_order(example, program.call_spec.in_spec, name)
    return Shipped(name, "module", Signature.of(program), example, program)


def _verify(archive: zipfile.ZipFile) -> None:
    """torch reads weights without looking at their checksums."""
    for member in archive.infolist():
        # torch can be told to write none.
        if member.CRC:
            with archive.open(member) as file:
                while file.read(2**20):
                    pass


def _damaged(path: str, kind: str, error: Exception) -> UsageError:
    return UsageError(f"{path} is damaged, or is not {kind}: {first_line(error)}")


def _in_order(example: Call, spec: pytree.TreeSpec, name: str) -> Call:
    def ordered(value: Any, spec: pytree.TreeSpec) -> Any:
        parts = children(value)
        if type(value) is dict and spec.type is dict and {*value} == {*spec.context}:
            keys = enumerate(spec.context)
            return {key: ordered(value[key], spec.child(i)) for i, key in keys}
        if parts and type(value) in (list, tuple) and len(parts) == spec.num_children:
            return type(value)(ordered(x, spec.child(i)) for i, x in parts.items())
        return value

    def outline(spec: pytree.TreeSpec) -> str:
        args, keywords = spec.child(0).num_children, spec.child(1).context
        more = f" and {', '.join(keywords)} by keyword" if keywords else ""
        return f"{args} by position{more} ({spec.num_leaves} values in all)"

    call = Call.of(*ordered(pytree.tree_unflatten(example.leaves, example.spec), spec))
    if (taken := outline(spec)) != (given := outline(call.spec)):
        raise OtherInputs(name, f"it takes {taken}, and the example has {given}")
    return call


def _package_signature(source: str, example: Call, path: str) -> Signature:
    """A package tells its sizes only in the source of its input checks."""
    leaves = [i for i, leaf in enumerate(example.leaves) if torch.is_tensor(leaf)]
    signature = Signature({})
    if found := re.findall(r'checks\.expect_tensor\(.*"(\w+)\[.*\] on', source):
        shapes = re.findall(r"checks\.expect_sizes\(\d+, \{(.*)\}\);", source)
        for dtype, shape in zip(found, shapes):
            sizes = re.sub(r"int64_t|(?<=\d)LL?\b", "", shape).split(", ")
            formulas = tuple(_formula(size) for size in sizes if size)
            signature.inputs[len(signature.inputs)] = Input(_dtype(dtype), formulas)
        bounds = re.findall(
            r"expect\(\(double\(in\[(\d+)\]\.sizes\[(\d+)\]\) ([<>]=?) (\d+)\.0\),",
            source,
        )
        for index, dim, relation, bound in bounds:
            formula = signature.formulas()[int(index), int(dim)]
            low, high = signature.ranges.get(formula, (2, math.inf))
            strict = len(relation) == 1
            if relation[0] == "<":
                signature.ranges[formula] = low, min(high, int(bound) - strict)
            else:
                signature.ranges[formula] = max(low, int(bound) + strict), high
    else:
        _read_stock_checks(source, [example.leaves[i] for i in leaves], signature)
    if leaves and not signature.inputs:
        raise UsageError(
            f"{path} lacks the C++ source that tells which sizes it takes."
        )
    if (count := len(signature.inputs)) != len(leaves):
        raise OtherInputs(path, f"it takes {count} tensors, not {len(leaves)}")
    signature.inputs = dict(zip(leaves, signature.inputs.values()))
    return signature


def _read_stock_checks(source: str, tensors: list[Any], signature: Signature) -> None:
    """These give the range of each size, but not how one follows from another."""
    roots = set(re.findall(r"int64_t \w+ = (\w+_size\[\d+\]);", source))
    given: dict[sympy.Symbol, int] = {}
    bodies = re.split(r"static void check_input_\d+\(", source)[1:]
    bodies = [body.partition("__check_inputs_outputs")[0] for body in bodies]
    for index, body in enumerate(bodies):
        (name,), (dtype,) = (
            re.findall(pattern, body)[:1]
            for pattern in (r"ConstantHandle (\w+) =", r"= aoti_torch_dtype_(\w+)\(")
        )
        dims = re.findall(rf"{name}_(?:size|stride)\[(\d+)\]", body)
        actual = tensors[index].shape if index < len(tensors) else ()
        shape = []
        for dim in range(max(map(int, dims), default=-1) + 1):
            size = f"{name}_size[{dim}]"
            fixed, low, high = (
                re.search(pattern.replace("SIZE", re.escape(size)), body)
                for pattern in (r"\((\d+) != SIZE", r"SIZE < (\d+)", r"SIZE > (\d+)")
            )
            shape.append(sympy.Integer(fixed[1]) if fixed else sympy.Symbol(size))
            if not fixed:
                bounds = int(low[1]) if low else 2, int(high[1]) if high else math.inf
                signature.ranges[shape[-1]] = bounds
                given[shape[-1]] = actual[dim] if dim < len(actual) else 0
        signature.inputs[index] = Input(_dtype(dtype), tuple(shape))
    # A size that the code does not read is a * root + b, in the example as at the ends.
    follows = {
        size: a * (root - given[root]) + given[size]
        for a in range(8, 0, -1)
        for size in given
        for root in sorted(given, key=lambda root: given[root] == given[size])
        if size.name not in roots and root.name in roots
        if given[size] == a * given[root]
        or given[size] - signature.ranges[size][0]
        == a * (given[root] - signature.ranges[root][0])
    }
    for taken in signature.inputs.values():
        taken.shape = tuple(follows.get(size, size) for size in taken.shape or ())


class Onnx:
    """Takes and gives flat lists of arrays, which get the eager model's names."""

    def __init__(self, path: str, example: Call, names: list[str]) -> None:
        try:
            import onnxruntime
        except ImportError:
            raise UsageError(f"To check {path}, install onnxruntime.") from None
        self.path = path
        self._options = onnxruntime.SessionOptions()
        self._options.log_severity_level = 4
        self._options.intra_op_num_threads = torch.get_num_threads()
        try:
            self._session = self._open(path)
        except Exception as error:
            raise _damaged(path, "a model that ONNX Runtime can run", error) from None
        wanted = [taken.name for taken in self._session.get_inputs()]
        tensors = [i for i, x in enumerate(example.leaves) if torch.is_tensor(x)]
        numbers = [
            i for i, x in enumerate(example.leaves) if i in tensors or type(x) is int
        ]
        if set(wanted) <= set(names):
            leaves = [names.index(name) for name in wanted]
        else:
            leaves = tensors if len(tensors) == len(wanted) else numbers
        if len(leaves) != len(wanted):
            given = ", ".join(names[leaf] for leaf in tensors)
            raise OtherInputs(path, f"it takes {', '.join(wanted)}, not {given}")
        self.leaves, self._example = dict(zip(wanted, leaves)), example

    def signature(self) -> Signature:
        signature = Signature({})
        for taken in self._session.get_inputs():
            leaf = self.leaves[taken.name]
            dtype = taken.type.removeprefix("tensor(").removesuffix(")")
            shape = tuple(_formula(size) for size in taken.shape)
            signature.inputs[leaf] = Input(
                _dtype(_ONNX_DTYPES.get(dtype, dtype)), shape
            )
            if not torch.is_tensor(self._example.leaves[leaf]):
                signature.inputs[leaf] = Input(value=sympy.Dummy())
        signature.ranges = dict.fromkeys(signature.formulas().values(), (1, math.inf))
        return signature

    def run(self, trial: Trial, expected: Run) -> Run:
        def call(*args: Any, **kwargs: Any) -> list[torch.Tensor]:
            return self._call(self._session, args, kwargs)

        run = observe(call, trial)
        for seen, wanted in zip(run.calls, expected.calls):
            arrays = [x for x in seen.outputs.values() if torch.is_tensor(x)]
            valued = torch.Tensor | int | float
            paths = [p for p, x in wanted.outputs.items() if isinstance(x, valued)]
            seen.outputs = {p: x for p, x in wanted.outputs.items() if p not in paths}
            paths += [f"output #{n + 1}" for n in range(len(paths), len(arrays))]
            seen.outputs |= zip(paths, arrays)
        return run

    def all_values(self, args: Any, kwargs: Any) -> dict[str, torch.Tensor]:
        """What each node of the file gives."""
        import onnx

        model = onnx.load(self.path)
        known = {output.name for output in model.graph.output} | {""}
        for node in model.graph.node:
            for name in sorted({*node.output} - known):
                model.graph.output.add(name=name)
        session = self._open(model.SerializeToString())
        names = (output.name for output in session.get_outputs())
        return dict(zip(names, self._call(session, args, kwargs)))

    def _open(self, model: str | bytes) -> Any:
        from onnxruntime import InferenceSession

        return InferenceSession(model, self._options, ["CPUExecutionProvider"])

    def _call(self, session: Any, args: Any, kwargs: Any) -> list[torch.Tensor]:
        leaves = _in_order(Call.of(args, kwargs), self._example.spec, self.path).leaves
        feeds = {}
        for taken in session.get_inputs():
            value = leaves[self.leaves[taken.name]]
            if not torch.is_tensor(value):
                value = torch.tensor(value).view([1] * len(taken.shape))
            feeds[taken.name] = value.contiguous().numpy(force=True)
        return [torch.tensor(x) for x in pytree.tree_leaves(session.run(None, feeds))]


def _dtype(name: str) -> Any:
    return getattr(torch, name, name)


def _formula(size: int | str | None) -> sympy.Expr:
    """Sums and products of names are understood. Any other text is one name."""
    if size is None:
        return sympy.Dummy()
    text, name = str(size), r"[A-Za-z_]\w*"
    term = rf"[( -]*(\d+|{name})[) ]*"
    if not re.fullmatch(rf"{term}([-+*]{term})*", text):
        return sympy.Symbol(text)
    # With each name made a symbol, none can stand for a function or a keyword.
    return sympy.parse_expr(re.sub(name, r"Symbol('\g<0>')", text))
