import importlib.util

import pytest


# Against a patched wheel there is no tool to test.
if importlib.util.find_spec("torch_patches") is None:
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture
def env(tmp_path):
    from toy import Environment

    return Environment(tmp_path / "a folder with spaces")
