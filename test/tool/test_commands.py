"""status, show, diff, build and clean."""

import json
from pathlib import Path

from toy import git, git_repository, install_torch, NEGATED, OPS, snapshot, torch_files


def test_no_command_imports_torch(env):
    install_torch(env.site, changes={"torch/__init__.py": "raise SystemExit(9)\n"})
    commands = (
        ["--help"],
        ["status"],
        ["show", "fix_double"],
        ["diff"],
        ["build"],
        ["clean"],
    )
    assert [env.command(*command).returncode for command in commands] == [0] * 6


def test_status(env):
    done = env.command("status", TORCH_PATCHES_SKIP="fix_double")
    assert done.returncode == 0
    assert done.stdout.splitlines() == [
        f"torch 2.16.0 in {env.site / 'torch'}",
        "",
        "products",
        "  skipped          fix_double (in TORCH_PATCHES_SKIP)",
        "  skipped          add_quadruple (requires fix_double)",
        "",
        "signs",
        "  applied          fix_negate",
        "",
        "2 skipped, 1 applied",
    ]


def test_status_shows_where_a_conflict_is(env):
    install_torch(
        env.site, changes={"torch/ops.py": OPS.replace("abs(x)", "abs(x) + 0")}
    )
    done = env.command("status")
    assert done.returncode == 1
    assert "fix_negate (torch/ops.py: hunk 1 does not match)" in done.stdout
    assert "|     result = abs(x) + 0" in done.stdout
    done = env.command("status", "--json")
    assert done.returncode == 1
    assert json.loads(done.stdout)["patches"][2]["conflict"] == {
        "file": "torch/ops.py",
        "hunk": 1,
        "expected": "def negate(x):\n    result = abs(x)\n    return result\n",
        "nearest_line": 14,
        "nearest": "def negate(x):\n    result = abs(x) + 0\n    return result\n",
    }


def test_status_says_when_the_hook_is_missing(env):
    (env.site / "torch_patches.pth").unlink()
    assert "`import torch` gives stock torch" in env.command("status").stdout


def test_show(env):
    shown = env.command("show", "add_quadruple").stdout
    assert "It was wrong." in shown and "+QUADRUPLED = " in shown
    done = env.command("show", "add_quad")
    assert done.returncode == 2 and "Did you mean 'add_quadruple'?" in done.stderr


def test_diff_is_a_patch_for_git(env):
    (env.root / "all.diff").write_text(env.command("diff").stdout)
    fork = git_repository(env.root / "fork", torch_files())
    git(fork, "apply", env.root / "all.diff")
    assert (fork / "torch/ops.py").read_text() == NEGATED
    assert (fork / "torch/extra/four.py").exists()


def test_build_makes_the_overlay_that_import_uses(env):
    assert Path(env.command("build").stdout.strip()) == env.overlay()


def test_clean_removes_overlays_and_nothing_else(env):
    overlay, stock = env.overlay(), snapshot(env.site / "torch")
    notes, foreign = env.overlays / "notes", env.overlays / f"{'0' * 8}-{'0' * 16}"
    notes.mkdir()
    foreign.mkdir()
    assert env.command("clean").stdout == f"Removed {overlay.parent}\n"
    assert not overlay.parent.exists() and foreign.exists()
    env.command("clean", "--all")
    assert notes.exists() and not foreign.exists()
    assert snapshot(env.site / "torch") == stock
