import importlib.util
import sys

import pytest


# Against a patched wheel there is no tool to test.
if importlib.util.find_spec("torch_patches") is None:
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture
def env(tmp_path):
    from toy import Environment

    return Environment(tmp_path / "a folder with spaces")


def _our_modules():
    return {n: m for n, m in sys.modules.items() if n.split(".")[0] == "torch_patches"}


@pytest.fixture
def tools_on_path(monkeypatch):
    """The tools import torch_patches anew, and later tests could not pickle its classes."""
    from toy import REPOSITORY

    monkeypatch.syspath_prepend(REPOSITORY / "tools")
    before = _our_modules()
    yield
    for name in _our_modules():
        del sys.modules[name]
    sys.modules.update(before)
