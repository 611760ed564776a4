"""``active``, ``require`` and ``activate``."""

import pytest
from toy import install_torch, NEGATED, OPS, PATCHED, PROBE


ACTIVE = "import torch_patches; print(*torch_patches.active())"
REQUIRE = (
    "import torch, torch_patches; torch_patches.require('fix_double', 'fix_negate')"
)
ACTIVATE = "import torch_patches; torch_patches.activate()"


@pytest.fixture
def unhooked(env):
    (env.site / "torch_patches.pth").unlink()
    return env


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, "fix_double add_quadruple fix_negate"),
        ({"TORCH_PATCHES_SKIP": "fix_double"}, "fix_negate"),
        ({"TORCH_PATCHES": "0"}, ""),
    ],
)
def test_active_follows_the_import_and_not_later_settings(env, variables, expected):
    code = f"import os, torch; os.environ.update(TORCH_PATCHES='1', TORCH_PATCHES_SKIP='fix_negate'); {ACTIVE}"
    assert env.python(code, **variables).stdout == expected + "\n"


def test_active_imports_no_torch(env):
    code = f"{ACTIVE}; import sys; print('torch' in sys.modules)"
    assert env.python(code).stdout == "\nFalse\n"


def test_patches_that_torch_has_already_count(env):
    install_torch(env.site, changes={"torch/ops.py": NEGATED})
    done = env.python(f"{REQUIRE}; {ACTIVE}", TORCH_PATCHES="0")
    assert done.stdout == "fix_double fix_negate\n"


def test_require_gives_the_cause(env):
    assert env.python(REQUIRE).returncode == 0
    for done, cause in (
        (env.python(REQUIRE, TORCH_PATCHES="0"), "TORCH_PATCHES=0"),
        (
            env.python(REQUIRE, TORCH_PATCHES_SKIP="fix_negate"),
            "fix_negate: it is skipped (in TORCH_PATCHES_SKIP)",
        ),
        (env.python(REQUIRE.replace("negate", "negat")), "Did you mean 'fix_negate'"),
        (env.python(REQUIRE.replace("torch, ", "")), "not imported yet"),
        (env.python(REQUIRE, TORCH_PATCHES_CACHE="/dev/null/x"), "could not be built"),
    ):
        assert done.returncode == 1 and cause in done.stderr
    install_torch(env.site, changes={"torch/ops.py": OPS.replace("abs(x)", "+x")})
    assert "fix_negate: it does not fit this torch" in env.python(REQUIRE).stderr


def test_activate_stands_in_for_the_pth_file(unhooked):
    assert "call torch_patches.activate()" in unhooked.python(REQUIRE).stderr
    assert unhooked.python(f"{ACTIVATE}; {PROBE}; {ACTIVATE}").stdout == PATCHED


def test_activate_after_the_import_fails(unhooked):
    done = unhooked.python(f"import torch; {ACTIVATE}")
    assert done.returncode == 1 and "torch is already imported" in done.stderr


def test_active_is_empty_on_a_torch_that_is_too_old(env):
    install_torch(env.site, "2.10.0")
    assert env.python(f"import torch; {ACTIVE}").stdout == "\n"
    assert "too old" in env.python(REQUIRE).stderr.splitlines()[-1]


def test_activate_reaches_children_that_get_sys_path(unhooked):
    """As Inductor's compile workers do."""
    child = f"subprocess.run([sys.executable, '-c', {PROBE!r}], env={{'PYTHONPATH': os.pathsep.join(sys.path)}})"
    code = f"{ACTIVATE}; import os, subprocess, sys, torch; {child}"
    assert unhooked.python(code).stdout == PATCHED
