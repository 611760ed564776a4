"""A topic's name stands for its patches, and patches may share a module."""

import json

import pytest
from toy import add_trailer, git, git_repository, torch_files, write_files

from torch_patches.diff.compare import make_diff
from torch_patches.diff.mail import format_mail, Message


NAMES = ["fix_double", "add_quadruple", "fix_negate"]
NEW_FILE = make_diff("torch/mine.py", None, "x = 1\n")


def applied(env, **variables):
    return [n for n, state in env.states(**variables).items() if state == "applied"]


@pytest.mark.parametrize(
    ("variable", "name", "expected"),
    [
        ("ONLY", "products", NAMES[:2]),
        ("SKIP", "products", ["fix_negate"]),
        ("ONLY", "signs,fix_double", ["fix_double", "fix_negate"]),
        ("SKIP", "fix_double", ["fix_negate"]),
        ("ONLY", "add_quadruple", ["fix_double", "add_quadruple"]),
    ],
)
def test_variables(env, variable, name, expected):
    assert applied(env, **{f"TORCH_PATCHES_{variable}": name}) == expected


def test_status_show_and_export(env):
    report = json.loads(env.command("status", "--json").stdout)
    assert report["patches"][2]["topic"] == "signs"
    assert "\nsigns\n  applied" in env.command("status").stdout
    assert env.command("status", "signs").stdout.endswith("fix_negate\n\n1 applied\n")
    assert "Mend fix_negate" in env.command("show", "signs/fix_negate").stdout
    assert "Did you mean" not in env.command("show", "fix_everything_else").stderr
    shown = env.command("show", "products").stdout
    assert [name for name in NAMES if f"Mend {name}" in shown] == NAMES[:2]
    assert "Did you mean 'signs'" in env.command("show", "sign").stderr
    env.command("export", "mails", "products")
    mails = sorted(mail.name for mail in (env.root / "mails").iterdir())
    assert mails == ["0001-fix_double.patch", "0002-add_quadruple.patch"]


def test_require(env):
    code = "import torch, torch_patches; torch_patches.require('signs')"
    assert env.python(code).returncode == 0
    done = env.python(code, TORCH_PATCHES_SKIP="fix_negate")
    assert "fix_negate: it is skipped" in done.stderr


def test_users_patches(env):
    (env.root / "signs.diff").write_text(str(NEW_FILE))
    assert "is taken" in env.command("add", "signs.diff").stderr
    assert "part of the series" in env.command("remove", "signs").stderr
    message = Message("Mine").plus("Requires", "products", "a_name_that_is_gone")
    mail = format_mail(message, [NEW_FILE])
    write_files(env.prefix, {"etc/torch-patches/0001-signs.patch": mail})
    assert applied(env, TORCH_PATCHES_ONLY="signs_user") == [*NAMES[:2], "signs_user"]
    assert applied(env, TORCH_PATCHES_SKIP="add_quadruple") == NAMES[::2]


@pytest.mark.parametrize("only", ["", "fix_double", "fix_negate"])
@pytest.mark.parametrize("options", [[], ["--release=2.16"]])
def test_patches_that_share_a_module_stand_alone(env, only, options):
    write_files(env.package, {"data/modules/torch/common.py": "ONE = 1\n"})
    for name in ("fix_double", "fix_negate"):
        add_trailer(env.package, name, "Uses: torch/common.py")
    code = "from torch.common import ONE; print(ONE)"
    assert env.python(code, TORCH_PATCHES_ONLY=only).stdout == "1\n"
    env.command("export", "mails", *only.split(), *options)
    fork = git_repository(env.root / "fork", torch_files())
    git(fork, "am", *sorted((env.root / "mails").iterdir()))
    assert (fork / "torch/common.py").read_text() == "ONE = 1\n"

    forked = (fork / "torch").rglob("*.py")
    write_files(env.site, {str(f.relative_to(fork)): f.read_text() for f in forked})
    states = env.states()
    assert "conflict" not in states.values() and states[only or NAMES[0]] == "upstream"
