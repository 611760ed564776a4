"""Give a patch's test the place and the form that PyTorch's CI asks for."""

import ast
import re
from pathlib import Path

from torch_patches.diff.unified import split_lines
from torch_patches.errors import TorchPatchesError
from torch_patches.fork.inlining import inline_helpers
from torch_patches.stack.environment import PACKAGE
from torch_patches.stack.installed import Release
from torch_patches.stack.patch import Patch
from torch_patches.stack.series import read_file


# Older releases lack HardwareClassification, so our own files cannot import it.
_CLASSIFIED_SINCE = (2, 14)
_COMMON_UTILS = "torch.testing._internal.common_utils"
_LINE_LENGTH = 88
_HELPERS = "test/support/helpers.py"
FORK_PATHS = {
    "oncall: export": "test/export/test_{}.py",
    "module: fx": "test/test_fx_{}.py",  # PyTorch's runner passes over test/fx.
    "module: fakeTensor": "test/test_fx_{}.py",
    "module: ProxyTensor": "test/test_fx_{}.py",
    "module: higher order operators": "test/test_fx_{}.py",
    "module: inductor": "test/inductor/test_{}.py",
}


def read_test(path: str) -> str:
    """A test that needs nothing but torch's own test dependencies."""
    return inline_helpers(_read(path), lambda: _read(_HELPERS))


def _read(path: str) -> str:
    # A wheel carries the tests inside the package, a checkout beside it.
    bundled = Path(PACKAGE, path)
    return read_file(bundled if bundled.exists() else Path(PACKAGE).parent / path)


def fork_test(patch: Patch, release: Release | None = None) -> tuple[str, str]:
    """The path and the text of a patch's test in PyTorch's repository."""
    text = read_test(patch.test)
    owner = re.match(r'# Owner\(s\): \["(.+)"\]\n', text)
    if owner is None or owner[1] not in FORK_PATHS:
        raise TorchPatchesError(
            f'{patch.test} must start with # Owner(s): ["OWNER"], for one of: '
            f"{', '.join(FORK_PATHS)}."
        )
    return FORK_PATHS[owner[1]].format(patch.name), fork_text(text, release)


def fork_text(text: str, release: Release | None = None) -> str:
    """A test file, with the hardware that each class needs if the release asks."""
    if release is not None and release < _CLASSIFIED_SINCE:
        return text
    module, lines = ast.parse(text), split_lines(text)
    imports = [
        node
        for node in module.body
        if isinstance(node, ast.ImportFrom) and node.module == _COMMON_UTILS
    ]
    classes = hardware_of_classes(module)
    if not imports or not classes:
        return text
    for node, hardware in reversed(classes.items()):
        line = f"    hw_classification = HardwareClassification.{hardware}\n"
        if ast.get_docstring(node) is None:
            lines.insert(_header_end(node), f"{line}\n")
        else:
            lines.insert(node.body[0].end_lineno or 0, f"\n{line}")
    names = [*map(ast.unparse, imports[0].names), "HardwareClassification"]
    lines[imports[0].lineno - 1 : imports[0].end_lineno] = [_import_statement(names)]
    return "".join(lines)


def hardware_of_classes(module: ast.Module) -> dict[ast.ClassDef, str]:
    """The test classes of a file, each with its member of HardwareClassification."""
    per_device = {
        ast.unparse(call.args[0])
        for call in ast.walk(module)
        if isinstance(call, ast.Call)
        and ast.unparse(call.func) == "instantiate_device_type_tests"
    }
    found = {}
    for node in module.body:
        if isinstance(node, ast.ClassDef) and tests_of(node):
            usual = "ACCELERATOR" if node.name in per_device else "GENERIC"
            found[node] = "CUDA" if node.name.upper().endswith("CUDA") else usual
    return found


def tests_of(node: ast.ClassDef) -> list[ast.FunctionDef]:
    methods = (item for item in node.body if isinstance(item, ast.FunctionDef))
    return [method for method in methods if method.name.startswith("test")]


def _header_end(node: ast.ClassDef) -> int:
    last = max((base.end_lineno or 0 for base in node.bases), default=node.lineno)
    return last if last == node.lineno else last + 1  # the bracket has its own line


def _import_statement(names: list[str]) -> str:
    start, names = f"from {_COMMON_UTILS} import ", sorted(names, key=str.lower)
    if len(line := start + ", ".join(names)) <= _LINE_LENGTH:
        return f"{line}\n"
    return f"{start}(\n" + "".join(f"    {name},\n" for name in names) + ")\n"
