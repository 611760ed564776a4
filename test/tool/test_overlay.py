"""Building an overlay under faults, and finding out that one is damaged."""

import os
import shutil
import signal

import pytest
from toy import PATCHED, PROBE, UNPATCHED, write_series


def failing(event, action, when="True"):
    """The probe, with a system call sabotaged: permissions would not stop root."""
    return (
        "import errno, os, sys\n"
        "def sabotage(event, args):\n"
        f"    if event == {event!r} and {when}: {action}\n"
        f"sys.addaudithook(sabotage)\n{PROBE}"
    )


def read_only(*folders):
    refusal = "raise OSError(errno.EROFS, os.strerror(errno.EROFS))"
    return failing(
        "os.mkdir", refusal, f"str(args[0]).startswith({tuple(map(str, folders))})"
    )


def built(root):
    return [path.name for path in root.iterdir() if path.is_dir()]


def test_sixteen_processes_on_a_cold_start(env):
    processes = [env.start("-c", PROBE) for _ in range(16)]
    assert [p.communicate(timeout=120) for p in processes] == [(PATCHED, "")] * 16
    assert len(built(env.overlays)) == 1


@pytest.mark.parametrize("event", ["os.symlink", "os.utime", "os.rename"])
def test_a_kill_in_mid_build(env, event):
    code = failing(event, "os.kill(os.getpid(), 9)", "'.partial' in str(args)")
    assert env.python(code).returncode == -signal.SIGKILL
    done = env.python()
    assert (done.stdout, done.stderr) == (PATCHED, "")
    assert len(built(env.overlays)) == 1


def test_a_full_disk(env):
    limit = "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (100, 100))"
    done = env.python(f"{limit}; {PROBE}", PYTHONDONTWRITEBYTECODE="1")
    assert done.stdout == UNPATCHED
    assert "File too large" in done.stderr and "TORCH_PATCHES_CACHE" in done.stderr
    assert built(env.overlays) == []
    assert env.python().stdout == PATCHED


def test_no_symbolic_links(env):
    code = failing("os.symlink", "raise OSError(errno.EPERM, 'Not permitted')")
    done = env.python(code)
    assert done.stdout == UNPATCHED
    assert "symbolic links" in done.stderr and "torch-patches wheel" in done.stderr
    assert env.python(code, TORCH_PATCHES="strict").returncode == 1


def test_a_read_only_environment_uses_the_home(env):
    done = env.python(read_only(env.prefix))
    assert (done.stdout, done.stderr) == (PATCHED, "")
    assert built(env.root / "home/.cache/torch-patches")


def test_a_read_only_home_too_uses_the_temporary_folder(env):
    done = env.python(read_only(env.prefix, env.root / "home"))
    assert (done.stdout, done.stderr) == (PATCHED, "")
    assert built(env.root / f"tmp/torch-patches-{os.geteuid()}")


def test_nothing_writable_needs_an_overlay_built_ahead(env):
    done = env.python(read_only("/"))
    assert done.stdout == UNPATCHED and "Read-only file system" in done.stderr
    assert env.command("build").returncode == 0
    done = env.python(read_only("/"))
    assert (done.stdout, done.stderr) == (PATCHED, "")


def test_an_image_that_resets_file_times_keeps_its_overlay(env):
    assert env.command("build").returncode == 0
    for path in [*env.overlays.rglob("*"), *(env.site / "torch").rglob("*")]:
        os.utime(path, (1, 1))
    done = env.python(read_only("/"))
    assert (done.stdout, done.stderr) == (PATCHED, "")


def retarget(link):
    link.unlink()
    link.symlink_to("/nowhere")


DAMAGE = {
    "emptied file": lambda torch: (torch / "ops.py").write_text(""),
    "same size": lambda torch: (torch / "ops.py").write_text(
        (torch / "ops.py").read_text().replace("x * 2", "x * 3")
    ),
    "lost file": lambda torch: (torch / "ops.py").unlink(),
    "lost link": lambda torch: (torch / "nn/layers.py").unlink(),
    "wrong link": lambda torch: retarget(torch / "nn/layers.py"),
    "lost folder": lambda torch: shutil.rmtree(torch / "nn"),
    "lost torch": shutil.rmtree,
    "lost manifest": lambda torch: (torch.parent / ".torch-patches-overlay").unlink(),
    "bad manifest": lambda torch: (torch.parent / ".torch-patches-overlay").write_text(
        "[]"
    ),
    "bad bytecode": lambda torch: os.truncate(
        next(torch.glob("__pycache__/ops.*")), 30
    ),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_overlay_is_rebuilt(env, damage):
    DAMAGE[damage](env.overlay())
    done = env.python()
    assert (done.stdout, done.stderr) == (PATCHED, "")


@pytest.mark.parametrize("exposed", ["cache", "."])
def test_a_folder_that_others_can_write_is_refused(env, exposed):
    cache = env.root / "shared" / "cache"
    assert env.python(TORCH_PATCHES_CACHE=cache).stdout == PATCHED
    (cache.parent / exposed).chmod(0o777)
    done = env.python(TORCH_PATCHES_CACHE=cache)
    assert done.stdout == UNPATCHED and "other users can write" in done.stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
def test_a_folder_of_another_user_is_refused(env):
    cache = env.root / "theirs"
    cache.mkdir()
    os.chown(cache, 4242, 4242)
    assert "belongs to another user" in env.python(TORCH_PATCHES_CACHE=cache).stderr


def test_an_overlay_is_private_whatever_the_umask(env):
    assert env.python(f"import os; os.umask(0); {PROBE}").stdout == PATCHED
    paths = [env.overlays, *env.overlays.rglob("*")]
    assert [p for p in paths if not p.is_symlink() and p.stat().st_mode & 0o022] == []


def test_a_change_that_inductor_would_not_hash_salts_its_cache_key(env):
    # torch/extra has no __init__.py, so Inductor's walk of the package skips it.
    salt = "_patched_files_digest.py"
    before = (env.overlay() / salt).read_text()
    (env.package / "data/modules/torch/extra/four.py").write_text("QUADRUPLED = 0\n")
    assert (env.overlay() / salt).read_text() != before
    write_series(env.package, "fix_double")
    assert not (env.overlay() / salt).exists()
