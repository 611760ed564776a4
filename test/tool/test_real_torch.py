"""The installed package, with the real series on the real torch."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from toy import git, git_repository

from torch_patches.fork.mails import installed_commits, release_commits, write_mails
from torch_patches.fork.test_files import fork_test, read_test
from torch_patches.overlay.lookup import is_overlay
from torch_patches.overlay.shadow import write_shadow
from torch_patches.stack.installed import format_release, InstalledTorch
from torch_patches.stack.plan import make_plan
from torch_patches.stack.series import with_requirements
from torch_patches.stack.settings import Settings
from torch_patches.user.loading import load_series


def run_python(*arguments, cwd, **variables):
    inherited = {
        k: v for k, v in os.environ.items() if not k.startswith("TORCH_PATCHES")
    }
    done = subprocess.run(
        [sys.executable, *arguments],
        env=inherited | variables,
        cwd=cwd,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    # Asked of a new process, since in this one torch's spec leads to the overlay.
    code = "import importlib.util as u; print(u.find_spec('torch').origin)"
    origin = run_python("-c", code, cwd=tmp_path_factory.mktemp("cwd")).stdout.strip()
    return InstalledTorch.at(Path(origin).parent)


@pytest.fixture(scope="module")
def plan(stock):
    return make_plan(load_series(), stock, Settings())


@pytest.fixture
def fork(tmp_path, stock, plan):
    """A repository of the files that the series reads."""
    texts = {path: stock.read(path) for path in plan.inputs}
    return git_repository(
        tmp_path / "fork", {p: t for p, t in texts.items() if t is not None}
    )


def assert_holds(folder, files):
    assert files
    for path, text in files.items():
        assert (folder / path).read_bytes() == text.encode(), path


def test_the_suite_runs_on_the_patched_torch(plan):
    import torch

    site = Path(torch.__file__).parents[1]
    assert is_overlay(site), "install this package, and unset TORCH_PATCHES"
    assert not plan.shortfall(torch.__version__)
    assert_holds(site, plan.files)


@pytest.mark.slow
def test_compile_workers_are_patched_and_caches_are_apart(tmp_path):
    report = (
        "import torch._inductor.codecache as c; print(c.torch_key().hex(), c.__file__)"
    )
    code = (
        f"{report}; import subprocess, sys, torch._inductor.utils as u; sys.stdout.flush()\n"
        f"subprocess.run([sys.executable, '-c', {report!r}], env=u.python_subprocess_env())"
    )
    parent, worker = run_python("-c", code, cwd=tmp_path).stdout.splitlines()
    unpatched = run_python("-c", report, cwd=tmp_path, TORCH_PATCHES="0").stdout
    assert parent == worker
    assert parent.split()[0] != unpatched.split()[0]


@pytest.mark.parametrize("by_release", [False, True])
def test_git_am_of_the_series_equals_the_overlay(
    tmp_path, fork, stock, plan, by_release
):
    def applies_in_the_form_meant(outcome):
        meant = outcome.patch.variant_for(stock.release)
        applied = outcome.state == "applied" and outcome.backport == meant.backport
        return applied or not meant.diffs

    if not by_release:
        commits = installed_commits(stock, [], Settings())
    elif all(map(applies_in_the_form_meant, plan.outcomes)):
        commits = release_commits(format_release(stock.release), [], Settings())
    else:
        pytest.skip("this torch is not a release that the series was written for")
    commits = [commit for commit in commits if commit[1]]
    git(fork, "am", *write_mails(tmp_path / "mails", commits, stock.release))
    tests = dict(fork_test(patch, stock.release) for patch, _ in commits)
    assert_holds(fork, plan.files | tests)
    changed = git(fork, "diff", "--name-only", f"HEAD~{len(commits)}").split()
    assert set(changed) == {*plan.files, *tests}


@pytest.mark.slow
def test_git_am_of_each_patch_with_its_requirements(tmp_path, fork, stock, plan):
    patches = [outcome.patch for outcome in plan.outcomes]
    git(fork, "tag", "stock")
    for patch in (o.patch for o in plan.outcomes if o.state == "applied"):
        name, alone = patch.name, [patch.name]
        commits = [c for c in installed_commits(stock, alone, Settings()) if c[1]]
        git(fork, "am", *write_mails(tmp_path / name, commits))
        assert_holds(
            fork, make_plan(with_requirements(patches, [name]), stock, Settings()).files
        )
        git(fork, "reset", "-q", "--hard", "stock")


@pytest.mark.slow
def test_an_exported_test_runs_as_a_script_without_this_package(tmp_path, fork, stock):
    name = "load_returns_leaf_tensors"  # Its test has shared helpers.
    run_python("-m", "torch_patches", "export", "mails", name, cwd=tmp_path)
    git(fork, "am", *sorted((tmp_path / "mails").iterdir()))
    files = {
        str(p.relative_to(fork)): p.read_text() for p in fork.glob("torch/**/*.py")
    }
    shutil.rmtree(fork / "torch")
    write_shadow(fork, stock, files)
    test = f"test/export/test_{name}.py"
    # With CI set, run_tests writes XML reports, with a package that only PyTorch's CI has.
    done = run_python(test, cwd=fork, TORCH_PATCHES="0", PYTHONPATH=str(fork), CI="")
    assert done.stderr.rstrip().endswith("OK")


def test_the_export_tracer_keeps_make_fx():
    """A nightly or a user's patch may call it anywhere in that module."""
    import torch
    from torch.export._trace import make_fx

    x = torch.randn(3)
    assert torch.equal(make_fx(lambda t: t.sin(), {}, "real")(x)(x), x.sin())


def test_no_patch_or_test_of_one_imports_the_tool():
    for patch in load_series():
        texts = [*map(str, patch.shared + patch.diffs), read_test(patch.test)]
        assert not any("torch_patches" in text for text in texts), patch.name
