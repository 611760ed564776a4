"""An exported test has the place and the form that PyTorch's CI asks for."""

import pytest
from toy import git, git_repository, torch_files, write_files

from torch_patches.fork.inlining import inline_helpers
from torch_patches.fork.test_files import fork_text


TEST = '''\
from torch.testing._internal.common_utils import run_tests, TestCase


class Base(TestCase):
    def check(self): ...


class TestPlain(Base):
    @decorated
    def test_it(self): ...


class TestCUDA(Base):
    """With a docstring."""

    def test_it(self): ...


class TestEach(
    Base,
):
    def test_it(self, device): ...


instantiate_device_type_tests(TestEach, globals())
'''
CLASSIFIED = '''\
from torch.testing._internal.common_utils import (
    HardwareClassification,
    run_tests,
    TestCase,
)


class Base(TestCase):
    def check(self): ...


class TestPlain(Base):
    hw_classification = HardwareClassification.GENERIC

    @decorated
    def test_it(self): ...


class TestCUDA(Base):
    """With a docstring."""

    hw_classification = HardwareClassification.CUDA

    def test_it(self): ...


class TestEach(
    Base,
):
    hw_classification = HardwareClassification.ACCELERATOR

    def test_it(self, device): ...


instantiate_device_type_tests(TestEach, globals())
'''


@pytest.mark.parametrize(
    ("options", "expected"),
    [([], CLASSIFIED), (["--release=2.14"], CLASSIFIED), (["--release=2.13"], TEST)],
    ids=["installed", "2.14", "2.13"],
)
def test_export(env, options, expected):
    owner = '# Owner(s): ["module: fx"]\n'
    write_files(env.site, {"test/patches/products/test_fix_double.py": owner + TEST})
    assert env.command("export", "out", "fix_double", *options).returncode == 0
    fork = git_repository(env.root / "fork", torch_files())
    git(fork, "am", *(env.root / "out").iterdir())
    assert (fork / "test/test_fx_fix_double.py").read_text() == owner + expected
    assert "Test: test/test_fx_fix_double.py" in git(fork, "log", "-1")


def test_a_file_without_test_classes_stays():
    text = TEST.partition("class TestPlain")[0]
    assert fork_text(text) == text


HELPERS = """\
import io
import tempfile

import torch
from torch import nn


def unused():
    return tempfile.mkdtemp()


class Base(nn.Module): ...


@torch.no_grad()
def helper():
    return Base(), io.BytesIO()
"""


def test_shared_helpers_are_copied_in():
    test = "import torch\nfrom helpers import helper\n\n\nRESULT = helper()\n"
    text, scope = inline_helpers(test, lambda: HELPERS), {}
    exec(text, scope)
    assert type(scope["RESULT"][0]).__name__ == "Base"
    assert "tempfile" not in text and text.count("import torch\n") == 1
    with pytest.raises(RuntimeError, match="defines no absent"):
        inline_helpers("from helpers import absent\n", lambda: HELPERS)
