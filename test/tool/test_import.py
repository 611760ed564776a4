"""What ``import torch`` gives, and how the environment variables change it."""

import shutil

import pytest
from toy import (
    DOUBLED,
    install_torch,
    NEGATED,
    OPS,
    PATCHED,
    PROBE,
    snapshot,
    UNPATCHED,
    write_series,
)


def test_import_gives_the_patched_torch_quietly(env):
    done = env.python(f"{PROBE}; from torch.extra.four import *; print(QUADRUPLED)")
    assert (done.stdout, done.stderr) == (PATCHED + "20\n", "")
    assert env.overlay().is_relative_to(env.overlays)


def test_nothing_is_written_into_the_installed_torch(env):
    before = snapshot(env.site / "torch")
    assert env.python().stdout == PATCHED
    assert snapshot(env.site / "torch") == before
    assert not list((env.site / "torch").rglob("__pycache__"))


def test_stock_bytecode_is_shared_but_never_for_a_patched_file(env):
    env.run(
        "-m", "compileall", "--invalidation-mode=unchecked-hash", env.site / "torch"
    )
    assert env.python().stdout == PATCHED
    assert next(env.overlay().glob("nn/__pycache__/layers.*")).is_symlink()
    assert env.python(TORCH_PATCHES="0").stdout == UNPATCHED


def test_start_up_imports_only_the_hook(env):
    code = "import sys; print(*sorted(sys.modules))"
    with_hook = set(env.python(code).stdout.split())
    (env.site / "torch_patches.pth").write_text("import sys\n")
    added = with_hook - set(env.python(code).stdout.split())
    assert added == {"torch_patches", "torch_patches.hook"}


def test_a_warm_import_parses_no_patch(env):
    code = "import sys, torch; print('unidiff' in sys.modules)"
    assert [env.python(code).stdout for _ in range(2)] == ["True\n", "False\n"]


def test_looking_for_torch_builds_nothing(env):
    code = "import importlib.util as u; print(u.find_spec('torch').name)"
    assert env.python(code).stdout == "torch\n"
    assert not env.overlays.exists()


def test_child_processes_are_patched(env):
    code = (
        "import multiprocessing as m\n"
        f"child = m.get_context('spawn').Process(target=exec, args=({PROBE!r},))\n"
        "child.start(); child.join()"
    )
    assert env.python(code).stdout == PATCHED


def test_an_overlay_on_the_path_is_not_overlaid_again(env):
    overlay = env.overlay()
    done = env.python(
        "import torch; print(torch.__path__[0])", PYTHONPATH=overlay.parent
    )
    assert (done.stdout, done.stderr) == (f"{overlay}\n", "")


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"TORCH_PATCHES": "0"}, UNPATCHED),
        ({"TORCH_PATCHES": "strict"}, PATCHED),
        ({"TORCH_PATCHES_SKIP": "fix_double"}, "7 -5\n"),
        ({"TORCH_PATCHES_SKIP": "fix_double, fix_negate"}, UNPATCHED),
        ({"TORCH_PATCHES_ONLY": "fix_negate"}, "7 -5\n"),
        ({"TORCH_PATCHES_ONLY": "add_quadruple"}, "10 5\n"),
    ],
)
def test_selection(env, variables, expected):
    assert env.python().stdout == PATCHED
    done = env.python(**variables)
    assert (done.stdout, done.stderr) == (expected, "")


@pytest.mark.parametrize("variable", ["TORCH_PATCHES_SKIP", "TORCH_PATCHES_ONLY"])
def test_an_unknown_name_is_an_error_that_callers_do_not_swallow(env, variable):
    code = "try:\n import torch\nexcept ImportError:\n pass"
    done = env.python(code, **{variable: "fix_dubble"})
    assert done.returncode == 1
    assert f"'fix_dubble' (in {variable}). Did you mean 'fix_double'?" in done.stderr


def test_an_unknown_mode_is_an_error(env):
    assert "must be 0, 1 or strict" in env.python(TORCH_PATCHES="strcit").stderr


def test_a_misfit_is_left_out_with_its_dependents_in_one_warning(env):
    install_torch(
        env.site, "2.17.0.dev1", {"torch/ops.py": OPS.replace("x + 2", "x + 3")}
    )
    for _cold_then_warm in range(2):
        done = env.python()
        assert done.stdout == "8 -5\n"
        (warning,) = done.stderr.splitlines()
        assert "2.17.0.dev1: fix_double, add_quadruple." in warning
    assert not (env.overlay() / "extra").exists()
    strict = env.python(TORCH_PATCHES="strict")
    assert strict.returncode == 1 and "fix_double" in strict.stderr
    assert (
        env.python(TORCH_PATCHES="strict", TORCH_PATCHES_SKIP="fix_double").stderr == ""
    )


def test_a_patch_that_upstream_took_is_silent(env):
    install_torch(env.site, "2.17.0", {"torch/ops.py": DOUBLED})
    done = env.python(TORCH_PATCHES="strict")
    assert (done.stdout, done.stderr) == (PATCHED, "")
    assert list(env.states().values()) == ["upstream", "applied", "applied"]


def test_an_upgrade_of_torch_never_mixes_two_versions(env):
    assert env.python().stdout == PATCHED
    changes = {"torch/ops.py": OPS + "NEW = 1\n", "torch/later.py": "VALUE = 2\n"}
    install_torch(env.site, "2.16.0", changes)
    done = env.python(
        f"{PROBE}; import torch.later; print(torch.NEW, torch.later.VALUE)"
    )
    assert done.stdout == PATCHED + "1 2\n"


def test_an_edit_to_the_installed_torch_is_picked_up(env):
    assert env.python().stdout == PATCHED
    (env.site / "torch/ops.py").write_text(OPS + "EDITED = 1\n")
    assert env.python(f"{PROBE}; print(torch.EDITED)").stdout == PATCHED + "1\n"


def test_an_edit_to_the_series_is_picked_up(env):
    assert env.python().stdout == PATCHED
    write_series(env.package, "fix_negate")
    assert env.python().stdout == "7 -5\n"


def test_windows_line_endings_are_kept(env):
    install_torch(env.site, changes={"torch/ops.py": OPS.replace("\n", "\r\n")})
    assert (env.overlay() / "ops.py").read_bytes() == NEGATED.replace(
        "\n", "\r\n"
    ).encode()


def test_torch_removed(env):
    assert env.python().stdout == PATCHED
    shutil.rmtree(env.site / "torch")
    assert "ModuleNotFoundError: No module named 'torch'" in env.python().stderr
    done = env.command("status")
    assert done.returncode == 2 and "pip install torch" in done.stderr


def test_torch_too_old(env):
    install_torch(env.site, "2.9.1+cpu")
    done = env.python()
    assert done.stdout == UNPATCHED
    assert "2.9.1+cpu is too old" in done.stderr and "2.11 or newer" in done.stderr
    assert env.python(TORCH_PATCHES="strict").returncode == 1


def test_a_pytorch_checkout_is_pointed_to_git_am(env):
    install_torch(env.site, changes={"torch/CMakeLists.txt": ""})
    done = env.python()
    assert done.stdout == UNPATCHED and "git am" in done.stderr


def test_a_missing_dependency_is_named(env):
    (env.site / "unidiff").unlink()
    done = env.python()
    assert done.stdout == UNPATCHED and "No module named 'unidiff'" in done.stderr
