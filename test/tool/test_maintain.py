"""tools/series.py, prove.py and catalogue.py, on a toy repository."""

import json
import shutil
import subprocess
import sys

import pytest
from toy import (
    add_trailer,
    clean_variables,
    DOUBLED,
    git,
    install_tool,
    install_torch,
    NEGATED,
    OPS,
    REPOSITORY,
    snapshot,
    write_files,
    write_series,
)


class Project:
    def __init__(self, root):
        self.root, self.folder = root, root / "project"
        self.package = install_tool(self.folder)
        shutil.copytree(REPOSITORY / "tools", self.folder / "tools")
        shutil.copy(REPOSITORY / "pyproject.toml", self.folder)
        self.torch = self.release("2.16.0")
        self.tree = root / "tree"

    def release(self, version, ops=OPS):
        return install_torch(self.root / version, version, {"torch/ops.py": ops})

    def tool(self, name, *arguments, torch=None, status=0):
        done = subprocess.run(
            [sys.executable, self.folder / "tools" / name, *arguments],
            env=clean_variables()
            | {
                "PYTHONPATH": str(torch or self.torch),
                "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            },
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout if status == 0 or name == "prove.py" else done.stderr

    def series(self, *arguments, status=0):
        return self.tool("series.py", *arguments, status=status)

    def patched_ops(self, torch):
        tree = self.root / "fresh"
        shutil.rmtree(tree, ignore_errors=True)
        self.series("checkout", tree, "--torch", torch)
        return (tree / "torch/ops.py").read_text()


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def test_checkout_then_write_changes_nothing(project):
    before = snapshot(project.package)
    project.series("checkout", project.tree)
    subjects = git(
        project.tree, "log", "--reverse", "--format=%s", "stock.."
    ).splitlines()
    assert subjects == ["Mend fix_double", "Mend add_quadruple", "Mend fix_negate"]
    assert project.series("write", project.tree) == ""
    assert project.series("write", project.tree, "--refresh") == ""
    assert snapshot(project.package) == before


def test_a_new_patch(project):
    pytest.importorskip("ruff")
    project.series("checkout", project.tree)
    edit(project.tree / "torch/ops.py", "x // 2", "x / two")
    write_files(project.tree, {"torch/nn/more.py": "MORE = 1\n"})
    assert "uncommitted" in project.series("write", project.tree, status=1)
    project.series("new", project.tree, "products/fix_halve", "--area", "fx")
    project.series("write", project.tree)
    assert (
        (project.package / "data/series")
        .read_text()
        .endswith("products/fix_halve\nsigns/fix_negate\n")
    )
    assert (
        project.package / "data/modules/torch/nn/more.py"
    ).read_text() == "MORE = 1\n"
    assert (project.folder / "test/patches/products/test_fix_halve.py").exists()
    assert "x / two" in project.patched_ops(project.torch)
    problems = project.series("lint", status=1)
    assert "fix_halve: its message must say what was wrong" in problems
    assert "fix_halve: torch/ops.py:10: F821" in problems


def test_a_new_patch_that_builds_on_a_later_one(project):
    project.series("checkout", project.tree)
    assert "topics are" in project.series("new", project.tree, "product/x", status=1)
    edit(project.tree / "torch/ops.py", "result = -x", "result = 0 - x")
    project.series("new", project.tree, "products/fix_zero")
    error = project.series("write", project.tree, "products", status=1)
    assert "Later patches change that file: fix_negate." in error


def test_lint(project):
    pytest.importorskip("ruff")
    # Ruff would object to this line, but it is not one that a patch adds.
    torch = project.release("2.16.1", OPS + "undefined\n")
    assert "no problem" in project.series("lint", "--torch", torch)
    write_files(
        project.package,
        {"data/modules/torch/stray.py": "", "data/patches/signs/stray.patch": ""},
    )
    write_series(project.package, "add_quadruple", "fix_double", "fix_negate")
    (project.folder / "test/patches/signs/test_fix_negate.py").unlink()
    (project.folder / "docs/topics/signs.md").unlink()
    assert project.series("lint", status=1).splitlines()[1:] == [
        "add_quadruple: requires fix_double, which is not earlier in the series",
        "fix_negate: its test test/patches/signs/test_fix_negate.py does not exist",
        "torch_patches/data/modules/torch/stray.py: belongs to no patch in the series",
        "torch_patches/data/patches/signs/stray.patch: belongs to no patch in the series",
        "signs: the topic needs a page, docs/topics/signs.md",
    ]


UNWELCOME = """\
import torch
from torch.testing._internal.common_utils import TestCase


class TestIt(TestCase):
    def test_it(self, device):
        assert torch.cuda.is_available( )
"""


def test_lint_knows_pytorchs_rules(project):
    pytest.importorskip("ruff")
    module = project.package / "data/modules/torch/extra/four.py"
    edit(module, "double(double(5))", "isinstance(double(5), double.FakeTensor)")
    (project.folder / "test/patches/signs/test_fix_negate.py").write_text(UNWELCOME)
    problems = project.series("lint", status=1).splitlines()[1:]
    expected = (
        "must start with a line such as # Owner(s)",
        "must call run_tests()",
        "TestIt uses a GPU",
        "test_it must take a device if, and only if",
        "four.py:3: this misses C++ fake tensors",
        "S101",
        "`ruff format` would change this",
    )
    assert len(problems) == len(expected)
    assert all(text in problem for text, problem in zip(expected, problems))


def test_needs(project):
    pytest.importorskip("ruff")
    add_trailer(project.package, "fix_negate", "Needs: 2.13 torch/ops.py def double")
    assert "no problem" in project.series("lint")
    patch = project.package / "data/patches/signs/fix_negate.patch"
    before = patch.read_text()
    project.series("checkout", project.tree)
    project.series("write", project.tree)
    assert patch.read_text() == before
    edit(patch, "ops.py def double", "ops.py def absent")
    assert "lacks `def absent`" in project.series("lint", status=1)
    edit(patch, "2.13 torch/ops.py def absent", "torch/ops.py")
    assert "takes X.Y PATH TEXT" in project.series("lint", status=1)


def test_a_topic_can_be_proved(project):
    proofs = json.loads(project.tool("prove.py", "products", "--format=json"))
    assert {p["name"]: p["verdict"] for p in proofs["patches"]} == {
        "fix_double": "fixes a fault",
        "add_quadruple": "fixes a fault",
    }


def test_each_patch_says_how_it_ends(project):
    pytest.importorskip("ruff")
    patch = project.package / "data/patches/signs/fix_negate.patch"
    edit(patch, "none found", "never: it is a toy")
    assert "no problem" in project.series("lint")
    edit(patch, "never: it is a toy", "soon")
    assert "fix_negate: needs Upstream:" in project.series("lint", status=1)


def test_a_shared_module(project):
    pytest.importorskip("ruff")
    project.series("checkout", project.tree)
    write_files(project.tree, {"torch/common.py": "ONE = 1\n"})
    uses = "Uses: torch/common.py"
    for name, trailers in (
        ("first", uses),
        ("second", uses),
        ("third", "Failure: loud"),
    ):
        write_files(project.tree, {f"torch/{name}.py": "from .common import ONE\n"})
        git(project.tree, "add", "--all")
        git(project.tree, "commit", "-qm", f"Add\n\n{trailers}\nPatch: signs/{name}")
    project.series("write", project.tree)
    problems = project.series("lint", status=1).splitlines()
    assert [p for p in problems if "imports" in p] == [
        "third: imports torch/common.py; add Uses: or Requires: for it"
    ]
    alone = project.root / "alone"
    project.series("checkout", alone, "second")
    assert project.series("write", alone) == ""
    edit(alone / "torch/common.py", "1", "2")
    git(alone, "commit", "-qa", "--amend", "--no-edit")
    assert project.series("write", alone).split()[1:] == [
        "torch_patches/data/modules/torch/common.py"
    ]


def retyped(ops):
    """A change to the line above one that a patch changes; git merges it no more."""
    return ops.replace("def negate(x):", "def negate(x: int):")


def test_rebase_on_an_older_release_writes_only_what_differs(project):
    old = project.release("2.13.0", retyped(OPS))
    main = snapshot(project.package / "data/patches")
    assert "2 of 3" in project.series("fit", old)
    rebase = "rebase", project.tree, "--onto", old
    for _until_resolved in range(2):
        assert "fix_negate conflicts in torch/ops.py" in project.series(
            *rebase, status=1
        )
    (project.tree / "torch/ops.py").write_text(retyped(NEGATED))
    project.series(*rebase)
    project.series("write", project.tree)
    assert list(snapshot(project.package / "data/backports")) == [
        "2.13/fix_negate.patch"
    ]
    assert snapshot(project.package / "data/patches") == main
    assert project.patched_ops(old) == retyped(NEGATED)
    assert "2 of 3" in project.series("fit", old)


def test_a_backport_can_edit_a_new_module(project):
    old = project.release("2.13.0")
    project.series("checkout", project.tree, "add_quadruple", "--torch", old)
    edit(project.tree / "torch/extra/four.py", "(5)", "(6)")
    git(project.tree, "commit", "-qa", "--amend", "--no-edit")
    project.series("write", project.tree)
    assert "(5)" in (project.package / "data/modules/torch/extra/four.py").read_text()
    project.patched_ops(old)
    assert "(6)" in (project.root / "fresh/torch/extra/four.py").read_text()


def test_a_backport_goes_stale_when_its_patch_changes(project):
    pytest.importorskip("ruff")
    test_rebase_on_an_older_release_writes_only_what_differs(project)
    edit(project.package / "data/patches/signs/fix_negate.patch", "= -x", "= 0 - x")
    assert "2.13 backport of torch/ops.py is stale" in project.series("lint", status=1)


def test_rebase_on_a_newer_release_drops_what_upstream_took(project):
    new = project.release("2.17.0", retyped(DOUBLED))
    rebase = "rebase", project.tree, "--onto", new
    project.series(*rebase, status=1)
    (project.tree / "torch/ops.py").write_text(retyped(NEGATED))
    assert "fix_double: dropped" in project.series(*rebase)
    project.series("write", project.tree)
    assert (
        "x: int"
        in (project.package / "data/patches/signs/fix_negate.patch").read_text()
    )
    assert list(snapshot(project.package / "data/backports")) == [
        "2.16/fix_negate.patch"
    ]
    assert project.patched_ops(new) == retyped(NEGATED)
    assert project.patched_ops(project.torch) == NEGATED


def test_rebase_merges_where_only_the_context_became_ambiguous(project):
    write_files(project.package, {"data/modules/torch/common.py": "A = 1\n"})
    patch = next(project.package.glob("data/patches/*/fix_negate.patch"))
    edit(patch, "Base:", "Uses: torch/common.py\nBase:")
    copy = "\n\n" + OPS[OPS.index("def negate") :]
    old = project.release("2.13.0", f"{OPS}\n\nSEPARATOR = 1\n{copy}")
    assert "fix_negate: merged" in project.series("rebase", project.tree, "--onto", old)
    assert (
        project.tree / "torch/ops.py"
    ).read_text() == f"{NEGATED}\n\nSEPARATOR = 1\n{copy}"
    assert (project.tree / "torch/common.py").read_text() == "A = 1\n"


@pytest.mark.parametrize(
    ("ops", "verdict", "status"),
    [
        (OPS, "fixes a fault", 0),
        (OPS.replace("x + 2", "x + x"), "no longer needed", 0),
        (OPS + "double = abs\n", "broken here", 1),
        (OPS.replace("x + 2", "x + 3"), "does not apply", 1),
    ],
    ids=["fixes", "not needed", "broken", "misfit"],
)
def test_verdicts(project, ops, verdict, status):
    torch = project.release("2.17.0", ops)
    report = project.tool(
        "prove.py", "fix_double", "--format=json", torch=torch, status=status
    )
    assert [patch["verdict"] for patch in json.loads(report)["patches"]] == [verdict]


def test_a_test_that_only_skips_proves_nothing(project):
    test = "import pytest\n\n\ndef test_it():\n    pytest.skip()\n"
    write_files(project.folder, {"test/patches/products/test_fix_double.py": test})
    assert "fixes a fault" not in project.tool(
        "prove.py", "fix_double", "--check", status=1
    )


def test_a_quick_proof_stops_at_the_test_that_shows_the_fault(project):
    test = project.folder / "test/patches/products/test_fix_double.py"
    test.write_text(test.read_text() + "\n\ndef test_later():\n    raise ValueError\n")
    assert "fixes a fault" in project.tool("prove.py", "fix_double", "--quick")
    assert "test_later" in project.tool("prove.py", "fix_double", status=1)


def test_the_catalogue_follows_the_recorded_proofs(project):
    project.tool("prove.py", "fix_negate", "--check", status=1)
    report = project.tool("prove.py", "--record", "--format=markdown", "-j2")
    assert "| `add_quadruple` | fixes a fault |" in report
    project.tool("prove.py", "fix_negate", "--check")
    assert "out of date" in project.tool("catalogue.py", "--check", status=1)
    edit(project.package / "data/patches/signs/fix_negate.patch", "silent", "loud")
    test = project.folder / "test/patches/signs/test_fix_negate.py"
    test.write_text(
        f"{test.read_text()}\n\ndef test_counter():\n"
        "    assert not torch.negate(__import__('collections').Counter('a'))\n"
    )
    project.tool("prove.py", "fix_negate", "--record")
    project.tool("catalogue.py")
    project.tool("catalogue.py", "--check")
    catalogue = (project.folder / "docs/patches.md").read_text()
    assert "| a wrong number | silent | 2.16 | none found |" in catalogue
    assert "| a wrong number<br>`TypeError: bad operand type for abs()" in catalogue


def test_lint_asks_why_a_signature_changes(project):
    pytest.importorskip("ruff")
    project.series("checkout", project.tree)
    edit(project.tree / "torch/ops.py", "def halve(x)", "def halve(x, *, up=False)")
    edit(project.tree / "torch/ops.py", "def negate(x)", "def negate(x: int)")
    git(project.tree, "commit", "--all", "--amend", "--no-edit")
    project.series("write", project.tree)
    change = "fix_negate: torch/ops.py: halve(x) becomes (x, *, up=False)"
    assert project.series("lint", status=1).splitlines()[1:] == [
        f"{change}; undo that, or add Signature: halve REASON"
    ]
    add_trailer(project.package, "fix_negate", "Signature: halve callers must choose")
    assert project.series("lint").splitlines()[0] == f"{change}: callers must choose"
