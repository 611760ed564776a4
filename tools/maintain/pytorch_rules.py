"""What PyTorch's CI asks of the lines and the tests that a patch adds."""

import ast
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from maintain import REPOSITORY
from torch_patches.diff.compare import find_edits
from torch_patches.diff.text import decode, encode
from torch_patches.diff.unified import split_lines
from torch_patches.errors import TorchPatchesError
from torch_patches.fork.test_files import (
    FORK_PATHS,
    fork_text,
    hardware_of_classes,
    read_test,
    tests_of,
)
from torch_patches.stack.plan import Outcome


_RUFF_CONFIG = Path(__file__).with_name("pytorch_ruff.toml")
_ACCELERATOR_API = re.compile(r"\btorch\.(accelerator|cuda|mps|xpu)\b|\.cuda\(")
# The paths that a rule covers, the lines that break it, and what to do.
_LINE_RULES = (
    (
        r"torch/",
        r"isinstance\(.*\bFakeTensor\b(?!.*noqa: ISINSTANCE_FAKE_TENSOR)",
        "this misses C++ fake tensors; if meant, add # Python only; noqa: ISINSTANCE_FAKE_TENSOR",
    ),
    (
        r"torch/",
        r"^\s*@.*(dynamo_timed|preserve_rng_state|_disable_current_modes)",
        "enter this context with `with`",
    ),
    (r"torch/_inductor/", r"(?<![\w.])set[(\[]", "use OrderedSet in Inductor"),
    (r"torch/_inductor/", r"sympy\.(Min|Max)\(", "use torch's Min and Max in Inductor"),
    (
        r"torch/(_decomp|_prims|_refs|_meta_registrations)",
        r"isinstance\(.*\b(int|float)\)",
        "use IntLike or FloatLike, which take symbolic numbers too",
    ),
    (r"test/", r"\bLibrary\(", "use torch.library._scoped_library"),
)


@dataclass(frozen=True)
class _File:
    patch: str
    path: str
    text: str
    added: set[int]  # line numbers. PyTorch's own lines are not ours to mend.

    def problem(self, row: int, text: str) -> str:
        return f"{self.patch}: {self.path}:{row}: {text}"


def problems(outcomes: Sequence[Outcome]) -> Iterator[str]:
    files = []
    for outcome in outcomes:
        name = outcome.patch.name
        for path, text in outcome.after.items():
            if text is not None and path.endswith(".py"):
                files.append(_file(name, path, outcome.before[path], text))
        if (REPOSITORY / (path := outcome.patch.test)).is_file():
            text = read_test(path)
            yield from (f"{name}: {path}: {p}" for p in _test_problems(text))
            files.append(_file(name, path, None, fork_text(text)))
    for file in files:
        yield from _line_problems(file)
    yield from _ruff_problems(files)


def _file(patch: str, path: str, before: str | None, after: str) -> _File:
    edits = find_edits(split_lines(before or ""), split_lines(after))
    return _File(patch, path, after, {i + 1 for edit in edits for i in edit.new})


def _test_problems(text: str) -> Iterator[str]:
    if not text.startswith(tuple(f'# Owner(s): ["{o}"]\n' for o in FORK_PATHS)):
        yield f'must start with a line such as # Owner(s): ["oncall: export"], for one of: {", ".join(FORK_PATHS)}'
    if "run_tests()" not in text.partition('\nif __name__ == "__main__":\n')[2]:
        yield "must call run_tests() when it is run as a script"
    classes = hardware_of_classes(ast.parse(text))
    if classes and ("hw_classification" in text or fork_text(text) == text):
        yield "must import from common_utils, and leave hw_classification to `export`"
    if "ACCELERATOR" in classes.values() and "only_for=" in text:
        yield "must not limit the devices with only_for"
    for node, hardware in classes.items():
        if hardware == "CUDA":
            continue
        if _ACCELERATOR_API.search(ast.unparse(node)):
            yield f"{node.name} uses a GPU; move that to a class whose name ends in CUDA"
        for test in tests_of(node):
            takes_device = any(a.arg in ("device", "devices") for a in test.args.args)
            if takes_device != (hardware == "ACCELERATOR"):
                yield (
                    f"{test.name} must take a device if, and only if, {node.name} "
                    "goes through instantiate_device_type_tests"
                )


def _line_problems(file: _File) -> Iterator[str]:
    lines = split_lines(file.text)
    for paths, pattern, advice in _LINE_RULES:
        if re.match(paths, file.path):
            for row in sorted(file.added):
                if re.search(pattern, lines[row - 1]):
                    yield file.problem(row, advice)


def _ruff_problems(files: Sequence[_File]) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        copies = {Path(folder, f.patch, f.path).resolve(): f for f in files}
        for copy, file in copies.items():
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(encode(file.text))
        report = _ruff(folder, "check", "--exit-zero", "--output-format=json")
        for finding in json.loads(report):
            file, row = copies[Path(finding["filename"])], finding["location"]["row"]
            if row in file.added:
                yield file.problem(row, f"{finding['code']} {finding['message']}")
        _ruff(folder, "format")
        for copy, file in copies.items():
            formatted = split_lines(decode(copy.read_bytes()))
            for edit in find_edits(split_lines(file.text), formatted):
                if rows := file.added & {i + 1 for i in edit.old or [edit.old.start]}:
                    yield file.problem(min(rows), "`ruff format` would change this")


def _ruff(folder: str, *arguments: str) -> str:
    options = ["--no-cache", "--config", str(_RUFF_CONFIG), "."]
    command = [sys.executable, "-m", "ruff", *arguments, *options]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise TorchPatchesError(f"ruff did not run: {done.stderr.strip()}")
    return done.stdout
