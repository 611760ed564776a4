"""torch-patches export, on the toy series."""

from toy import (
    CHECKS,
    DOUBLED,
    git,
    git_repository,
    install_torch,
    NEGATED,
    OPS,
    torch_files,
)


def names(folder):
    return sorted(file.name for file in folder.iterdir())


def test_each_mail_is_a_whole_commit(env):
    assert env.command("export", "out").returncode == 0
    fork = git_repository(env.root / "fork", torch_files())
    git(fork, "am", *sorted((env.root / "out").iterdir()))
    assert (fork / "torch/ops.py").read_text() == NEGATED
    assert (fork / "test/export/test_fix_negate.py").read_text() == CHECKS["fix_negate"]
    shown = git(fork, "show", "--name-only", "--format=%s%n%b", "HEAD^").splitlines()
    assert shown[:2] == ["Mend add_quadruple", "It was wrong."]
    assert shown[-2:] == ["test/export/test_add_quadruple.py", "torch/extra/four.py"]


def test_a_name_brings_its_requirements(env):
    env.command("export", "out", "add_quadruple")
    assert names(env.root / "out") == [
        "0001-fix_double.patch",
        "0002-add_quadruple.patch",
    ]


def test_git_can_merge_a_mail_into_a_fork_that_has_moved(env):
    env.command("export", "out", "fix_double")
    fork = git_repository(env.root / "fork", torch_files())
    (fork / "torch/ops.py").write_text(
        OPS.replace("\n\n\ndef double", "\n# ours\n\ndef double")
    )
    git(fork, "commit", "-qam", "Ours")
    git(fork, "am", "-3", env.root / "out/0001-fix_double.patch")
    assert "x * 2" in (fork / "torch/ops.py").read_text()


def test_a_named_release_needs_no_torch(env):
    (env.site / "torch").rename(env.site / "gone")
    assert env.command("export", "out", "--release", "2.13").returncode == 0
    fork = git_repository(env.root / "fork", torch_files("2.13.0"))
    git(fork, "am", *sorted((env.root / "out").iterdir()))
    assert (fork / "torch/ops.py").read_text() == NEGATED
    assert "too old" in env.command("export", "old", "--release", "2.9").stderr
    assert (
        "not a torch version" in env.command("export", "x", "--release", "new").stderr
    )


def test_what_upstream_has_is_left_out(env):
    install_torch(env.site, changes={"torch/ops.py": DOUBLED})
    done = env.command("export", "out", "add_quadruple")
    assert "Left out fix_double" in done.stderr
    assert names(env.root / "out") == ["0001-add_quadruple.patch"]


def test_a_conflict_or_an_unknown_name_writes_nothing(env):
    install_torch(env.site, changes={"torch/ops.py": "pass\n"})
    assert "fix_double: torch/ops.py" in env.command("export", "out").stderr
    assert "Did you mean" in env.command("export", "out", "fix_negat").stderr
    assert not (env.root / "out").exists()


def test_other_patches_in_the_folder_are_never_overwritten(env):
    assert [env.command("export", "out").returncode for _ in range(2)] == [0, 0]
    mail = env.root / "out/0001-fix_double.patch"
    mail.write_text("edited")
    assert "already holds other patches" in env.command("export", "out").stderr
    assert mail.read_text() == "edited"
