"""A name that was split stands for its parts, whether or not it is still a patch."""

import json

import pytest
from toy import add_trailer, write_files

from torch_patches.differ import make_diff
from torch_patches.mail import format_mail, Message


NAMES = ["fix_double", "add_quadruple", "fix_negate"]
NEW_FILE = make_diff("torch/mine.py", None, "x = 1\n")


@pytest.fixture
def env(env):
    """fix_signs is no patch any more, and fix_double still is."""
    add_trailer(env.package, "add_quadruple", "Part-Of: fix_signs")
    add_trailer(env.package, "fix_negate", "Part-Of: fix_signs")
    add_trailer(env.package, "fix_negate", "Part-Of: fix_double")
    return env


def applied(env, **variables):
    return [n for n, state in env.states(**variables).items() if state == "applied"]


@pytest.mark.parametrize(
    ("variable", "name", "expected"),
    [
        ("ONLY", "fix_signs", NAMES),
        ("SKIP", "fix_signs", ["fix_double"]),
        ("ONLY", "fix_double", ["fix_double", "fix_negate"]),
        ("SKIP", "fix_double", []),
        ("ONLY", "fix_double.patch", ["fix_double"]),
        ("SKIP", "fix_double.patch", ["fix_negate"]),
        ("ONLY", "add_quadruple", ["fix_double", "add_quadruple"]),
    ],
)
def test_variables(env, variable, name, expected):
    assert applied(env, **{f"TORCH_PATCHES_{variable}": name}) == expected


def test_status_show_and_export(env):
    report = json.loads(env.command("status", "--json").stdout)
    assert report["patches"][2]["part_of"] == ["fix_signs", "fix_double"]
    shown = env.command("show", "fix_signs").stdout
    assert [name for name in NAMES if f"Mend {name}" in shown] == NAMES[1:]
    assert "Did you mean 'fix_signs'" in env.command("show", "fix_sign").stderr
    assert env.command("show", "fix_signs.patch").returncode == 2
    env.command("export", "mails", "fix_double")
    mails = sorted((env.root / "mails").iterdir())
    assert [m.name for m in mails] == ["0001-fix_double.patch", "0002-fix_negate.patch"]
    assert "Part-Of" not in mails[1].read_text()


def test_require(env):
    code = "import torch, torch_patches; torch_patches.require('fix_signs')"
    assert env.python(code).returncode == 0
    done = env.python(code, TORCH_PATCHES_SKIP="fix_negate")
    assert "fix_negate: it is skipped" in done.stderr


def test_users_patches(env):
    (env.root / "fix_signs.diff").write_text(str(NEW_FILE))
    assert "is taken" in env.command("add", "fix_signs.diff").stderr
    assert "part of the series" in env.command("remove", "fix_signs").stderr
    mail = format_mail(Message("Mine").plus("Requires", "fix_signs"), [NEW_FILE])
    write_files(env.prefix, {"etc/torch-patches/0001-fix_signs.patch": mail})
    assert applied(env, TORCH_PATCHES_ONLY="fix_signs_user")[:-1] == NAMES
    assert applied(env, TORCH_PATCHES_SKIP="fix_negate") == NAMES[:2]


def test_bisect_tells_a_patch_from_its_parts(env):
    def advice(condition):
        code = f"import torch; assert {condition}"
        return env.command("bisect", "--", env.executable, "-c", code).stdout

    assert "ONLY=fix_negate\n" in advice("torch.negate(5) == -5")
    assert "mails fix_double.patch\n" in advice("torch.double(5) == 10")
    assert "SKIP=fix_double.patch\n" in advice("torch.double(5) == 7")
