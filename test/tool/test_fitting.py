"""``add`` with diffs as pull requests have them: repeats, the series' files, odd mails."""

import pytest
from hypothesis import given, settings, strategies as st
from toy import (
    DOUBLED,
    git,
    git_repository,
    install_torch,
    OPS,
    torch_files,
    write_files,
    write_series,
)

from torch_patches.diff.compare import make_diff
from torch_patches.diff.matching import Mismatch
from torch_patches.diff.merge import merge


LAYERS = "torch/nn/layers.py"
# Next to the line that fix_double changes.
PLUS_ONE = OPS.replace("x + 2\n    return result", "x + 2\n    return result + 1")
DOUBLE = "import torch; print(torch.double(5))"


def add(env, text, **variables):
    (env.root / "mine.patch").write_text(str(text))
    return env.command("add", "mine.patch", **variables)


def test_a_repeated_block_is_taken_at_its_stated_line_only(env):
    block = "X.append(0)\nX.append(1)\nX.append(2)\n"
    install_torch(env.site, changes={LAYERS: "X = []\n" + block * 3})
    diff = f"--- a/{LAYERS}\n+++ b/{LAYERS}\n@@ -N,3 +N,3 @@\n X.append(0)\n-X.append(1)\n+X.append(9)\n X.append(2)\n"
    assert "matches in 3 places" in add(env, diff.replace("N,", "6,")).stderr
    assert add(env, diff.replace("N,", "5,")).returncode == 0
    assert env.python("import torch; print(torch.nn.X.index(9))").stdout == "4\n"


def test_the_copy_that_the_series_changed_is_not_swapped_for_another(env):
    twice = OPS.replace("x // 2", "x + 2").replace("Toy", "Two")
    install_torch(env.site, changes={"torch/ops.py": twice})
    diff = "--- a/torch/ops.py\n+++ b/torch/ops.py\n@@ -5,2 +5,2 @@\n     result = x + 2\n-    return result\n+    return result + 1\n"
    assert add(env, diff).returncode == 0
    assert env.python(f"{DOUBLE}; print(torch.halve(5))").stdout == "11\n7\n"


def test_a_diff_of_stock_is_merged_and_works_without_our_patch_too(env):
    assert add(env, make_diff("torch/ops.py", OPS, PLUS_ONE)).returncode == 0
    code = f"{DOUBLE}; import torch_patches; torch_patches.require('mine')"
    assert env.python(code, TORCH_PATCHES="strict").stdout == "11\n"
    assert env.python(code, TORCH_PATCHES_SKIP="fix_double").stdout == "8\n"


def test_a_stored_patch_survives_a_new_patch_in_its_context(env):
    series = (env.package / "data/series").read_text()
    write_series(env.package, "fix_double")
    mine = DOUBLED.replace("x * 2", "x * 3").replace("def negate(x)", "def negate(x=4)")
    assert add(env, make_diff("torch/ops.py", DOUBLED, mine)).returncode == 0
    (env.package / "data/series").write_text(series)
    assert env.python(f"{DOUBLE}; print(torch.negate())").stdout == "15\n-4\n"


def test_a_stored_patch_survives_a_change_to_our_lines_in_its_context(env):
    earlier = OPS.replace("x + 2", "2 * x")
    mine = earlier.replace("2 * x\n    return result", "2 * x\n    return result + 1")
    stored = f"Subject: [PATCH] Mine\n\n---\n{make_diff('torch/ops.py', earlier, mine)}"
    write_files(env.prefix, {"etc/torch-patches/0001-mine.patch": stored})
    assert env.python(DOUBLE, TORCH_PATCHES="strict").stdout == "11\n"


def test_a_clash_names_our_patches_and_is_taken_without_them(env):
    diff = make_diff(
        "torch/ops.py",
        OPS,
        OPS.replace("x + 2", "x + x + 1").replace("abs(x)", "0 - x"),
    )
    refused = add(env, diff)
    assert refused.returncode == 2 and "fix_double and fix_negate" in refused.stderr
    skip = {"TORCH_PATCHES_SKIP": "fix_double,fix_negate"}
    assert add(env, diff, **skip).returncode == 0
    assert env.python(DOUBLE, **skip).stdout == "11\n"
    assert (
        "yours; it changes the same lines as fix_double" in env.command("status").stdout
    )


@pytest.mark.parametrize("signature", [[], ["--no-signature"]])
def test_empty_commits_quoted_diffs_and_configuration(env, signature):
    fork = git_repository(env.root / "fork", torch_files())
    quoted = f"Tried first:\n\n---\n{make_diff('torch/ops.py', OPS, PLUS_ONE)}"
    for message, files in (
        (f"Start\n\n{quoted}", {}),
        (f"Widen\n\n{quoted}", {LAYERS: "WIDTH = 8\nDEPTH = 1\n"}),
        ("Lint", {".lintrunner.toml": "x\n", "tools/linter/adapters/x.py": "x\n"}),
        ("Run CI again", {}),
    ):
        write_files(fork, files)
        git(fork, "add", "--all")
        git(fork, "commit", "--allow-empty", "-qm", message)
    done = add(env, git(fork, "format-patch", "--always", "--stdout", "-4", *signature))
    assert done.stdout.splitlines() == [
        f"Added mine, which changes {LAYERS}.",
        "Left out lint and CI configuration: .lintrunner.toml, tools/linter/adapters/x.py.",
        "Left out commits with no diff: Start, Run CI again.",
    ], done.stderr


def test_inductors_cpp_templates_can_be_changed(env):
    template = "torch/_inductor/codegen/aoti_runtime/interface.cpp"
    assert add(env, make_diff(template, None, "int x;\n")).returncode == 0


@settings(derandomize=True, database=None, deadline=None)
@given(st.dictionaries(st.integers(0, 11), st.tuples(st.booleans(), st.integers(1, 2))))
def test_edits_of_different_lines_merge(edits):
    def text(*sides):
        return "".join(
            f"new {n}\n" * edits[n][1]
            if n in edits and edits[n][0] in sides
            else f"old {n}\n"
            for n in range(12)
        )

    assert merge("f", text(), text(True), text(False)) == text(True, False)


def test_a_shifted_repeat_does_not_go_to_the_copy_that_the_series_left(env):
    halve = "def halve(x):\n    result = x + 2\n    return result\n"
    twice = OPS.replace(halve.replace("+", "//"), halve)
    install_torch(env.site, changes={"torch/ops.py": twice})
    diff = "--- a/torch/ops.py\n+++ b/torch/ops.py\n@@ -6,2 +6,2 @@\n     result = x + 2\n-    return result\n+    return result + 1\n"
    assert "matches in 2 places" in add(env, diff).stderr


def test_a_line_is_not_merged_into_a_block_that_the_series_made():
    base = "if a:\n    f()\ng()\n"
    mine = "if a:\n    f()\n    mine()\ng()\n"
    with pytest.raises(Mismatch):
        merge("f", base, "if a:\n    f(1)\nelse:\n    f(2)\ng()\n", mine)
    assert merge("f", base, base.replace("f()", "f(1)"), mine) == mine.replace(
        "f()", "f(1)"
    )


@pytest.mark.parametrize("variable", ["TORCH_PATCHES_ONLY", "TORCH_PATCHES_SKIP"])
def test_the_selection_may_name_the_patch_that_is_being_added(env, variable):
    diff = make_diff("torch/ops.py", OPS, PLUS_ONE)
    assert add(env, diff, **{variable: "mine"}).returncode == 0


def test_a_diff_of_the_whole_series_is_taken_under_any_selection(env):
    diff = make_diff("torch/ops.py", DOUBLED, DOUBLED.replace("x * 2", "x * 3"), 1)
    assert add(env, diff, TORCH_PATCHES_SKIP="fix_double").returncode == 0
    assert env.python(DOUBLE).stdout == "15\n"


def test_an_insertion_that_both_make_is_made_once():
    base = "a\nb\n\nc\nd\ne\nf\n"
    mine = base.replace("c\n", "new\n\nc\n")
    ours = mine.replace("a\n", "A\n").replace("f\n", "F\n")
    assert merge("f", base, ours, mine) == ours


def test_a_commit_with_notes_is_not_taken_for_an_empty_one(env):
    fork = git_repository(env.root / "fork", torch_files())
    for files in ({LAYERS: "WIDTH = 8\nDEPTH = 1\n"}, {"torch/new.py": "X = 1\n"}):
        write_files(fork, files)
        git(fork, "add", "--all")
        git(fork, "commit", "-qm", "Change")
    git(fork, "notes", "add", "-m", "v2: shorter")
    done = add(env, git(fork, "format-patch", "--notes", "--stdout", "-2"))
    assert done.stdout == f"Added mine, which changes {LAYERS}, torch/new.py.\n"
