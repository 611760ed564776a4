"""Decide what a path in somebody else's patch means for an installed torch."""

import re
from pathlib import PurePosixPath

from torch_patches.errors import TorchPatchesError


_COMPILED_SUFFIXES = re.compile(
    r"\.(c|cc|cpp|cxx|h|hpp|cu|cuh|hip|m|mm|metal|cmake|so|dll|dylib|pyd|pyc)$"
)
_COMPILED_FOLDERS = re.compile(
    r"(aten|c10|caffe2|cmake|third_party|torch/(csrc|lib|include|bin|share))/"
)
_NOT_INSTALLED = re.compile(r"(tests?|docs|benchmarks)/|.*\.(md|rst|pyi\.in)$")
_CONFIGURATION = re.compile(
    r"(\.(ci|circleci|github|spin)|tools/(linter|stats|test|testing)|scripts)/"
    r"|(\.[\w.-]+|CODEOWNERS|pyproject\.toml|pyrefly\.toml|(mypy|pytest)[\w-]*\.ini)$"
)
# Inductor and the benchmark utilities read these, and compile them as a program runs.
_TEMPLATES = re.compile(r"torch/(_inductor|utils)/.*\.(c|cpp|h|cu|cuh|metal)$")


def repository_path(name: str) -> str:
    """A diff header's name as a path from the top of PyTorch's repository."""
    name = name.strip('" ').replace("\\", "/")
    if ".." in name.split("/") or re.search(r"[\x00-\x1f]", name):
        return name
    if installed := re.search(r"(?:^|/)(?:site|dist)-packages/(torch/.*)", name):
        name = installed[1]
    elif not re.match(r"(torch|tests?|docs|aten|c10|torchgen|functorch|tools)/", name):
        # git's a/ and b/, or the two trees given to `diff -ru`.
        name = re.sub(r"^[^/]+/", "", name)
    return str(PurePosixPath(name))


def is_in_torch(path: str) -> bool:
    return bool(re.fullmatch(r"torch(/[\w.+-]+)+", path)) and ".." not in path.split(
        "/"
    )


def is_configuration(path: str) -> bool:
    """Whether a file only steers PyTorch's lint or CI."""
    return bool(_CONFIGURATION.match(path))


def is_wanted(path: str) -> bool:
    """False for a test, a doc or configuration. Raises for what an overlay cannot change."""
    escapes = path.startswith("/") or ".." in path.split("/")
    if not escapes and (_NOT_INSTALLED.match(path) or is_configuration(path)):
        return False
    if not escapes and (
        _COMPILED_FOLDERS.match(path)
        or _COMPILED_SUFFIXES.search(path)
        and not _TEMPLATES.match(path)
    ):
        raise TorchPatchesError(
            f"it changes compiled code ({path}), which needs a build from source"
        )
    if not is_in_torch(path):
        raise TorchPatchesError(f"it changes {path}, which is outside torch's folder")
    return True
