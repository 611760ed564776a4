"""Production set-ups: the patches are all there, or the user is told."""

import importlib.util
import json
import os
import shutil
import tempfile
import time
import venv
from pathlib import Path

import pytest
from toy import (
    install_torch,
    NEGATED,
    PATCHED,
    PROBE,
    REPOSITORY,
    STOCK,
    write_files,
)

from torch_patches.diff.compare import make_diff
from torch_patches.overlay.roots import exposure


LAYERS = "torch/nn/layers.py"
WIDER = str(make_diff(LAYERS, STOCK[LAYERS], STOCK[LAYERS].replace("H = 1", "H = 8")))
WIDTH = "import torch; print(torch.nn.WIDTH)"
# What torch does with its `torch.backends` entry points.
AUTOLOAD = "import torch_patches.hook; torch_patches.hook.install()\n"


def add_wider(env, **variables):
    (env.root / "wider.diff").write_text(WIDER)
    assert env.command("add", "wider.diff", **variables).returncode == 0


def is_told(env, cause, **variables):
    status = env.command("status", "--json", **variables)
    assert status.returncode == 1 and cause in json.loads(status.stdout)["problems"][0]
    warned = env.python(**variables)
    assert warned.returncode == 0 and cause in warned.stderr
    strict = env.python(TORCH_PATCHES="strict", **variables)
    assert strict.returncode == 1 and cause in strict.stderr


def test_no_pth_file_is_read(env):
    files = {"torch/__init__.py": STOCK["torch/__init__.py"] + AUTOLOAD}
    install_torch(env.site, changes=files)
    assert env.python().stderr == ""
    (env.site / "torch_patches.pth").unlink()
    is_told(env, "torch_patches.activate()")
    assert env.python(TORCH_PATCHES="0").stderr == ""
    done = env.python(f"import torch_patches; torch_patches.activate(); {PROBE}")
    assert (done.stdout, done.stderr) == (PATCHED, "")
    install_torch(env.site, changes=files | {"torch/ops.py": NEGATED})
    has_them = {"TORCH_PATCHES": "strict", "TORCH_PATCHES_SKIP": "add_quadruple"}
    assert env.python(**has_them).stdout == PATCHED
    assert env.command("status", **has_them).returncode == 0


def test_the_entry_point_acts_only_in_a_whole_installation(env):
    shutil.copy(REPOSITORY / "_torch_patches_autoload.py", env.site)
    code = "import _torch_patches_autoload; _torch_patches_autoload.run()\n"
    install_torch(env.site, changes={"torch/__init__.py": code})

    def errors():
        done = env.run("-S", "-c", "import torch", PYTHONPATH=env.site)
        assert done.returncode == 0
        return done.stderr

    assert "torch_patches.activate()" in errors()
    for part in (env.site / "torch_patches.pth", env.package):
        part.rename(env.root / "aside")
        assert errors() == ""
        (env.root / "aside").rename(part)


def test_a_missing_user_folder(env):
    is_told(env, "no such folder", TORCH_PATCHES_USER_DIR="nowhere")


def test_a_patch_under_another_name(env):
    write_files(env.prefix, {"etc/torch-patches/wider.patch": WIDER})
    is_told(env, "wider.patch is not applied")


def test_a_tilde_is_the_home(env):
    add_wider(env, TORCH_PATCHES_USER_DIR="~/mine")
    assert (
        env.python(WIDTH, TORCH_PATCHES_USER_DIR=env.root / "home/mine").stdout == "8\n"
    )


def test_status_fails_where_no_overlay_can_be_built(env):
    done = env.command("status", TORCH_PATCHES_CACHE="/dev/null/cache")
    assert done.returncode == 1 and "cannot be built" in done.stdout


@pytest.mark.parametrize("by", ["uv", "a .pth file"])
def test_a_prefix_layered_over_the_environment(env, by):
    add_wider(env)
    layer = env.root / "layer"
    venv.create(layer, symlinks=True)
    (site,) = layer.glob("lib/*/site-packages")
    (site / "base.pth").write_text(f"import site; site.addsitedir({str(env.site)!r})\n")
    if by == "uv":
        with open(layer / "pyvenv.cfg", "a") as file:
            file.write(f"extends-environment = {env.prefix}\n")
    env.executable = layer / "bin/python"
    assert env.python(WIDTH, TORCH_PATCHES="strict").stdout == "8\n"
    (env.root / "new.diff").write_text(str(make_diff("torch/new.py", None, "X = 1\n")))
    assert env.command("add", "new.diff").returncode == 0
    assert (layer / "etc").exists() == (by != "uv")
    assert env.python(f"import torch.new; {WIDTH}").stdout == "8\n"


def test_a_group_is_trusted_only_if_it_can_change_torch_anyway():
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        root = Path(name)
        torch, cache = root / "site/torch", root / "cache"
        torch.mkdir(parents=True)
        cache.mkdir()

        def exposed(**modes):
            folders = {
                "root": root,
                "site": torch.parent,
                "torch": torch,
                "cache": cache,
            }
            for key, folder in folders.items():
                folder.chmod(modes.get(key, 0o775))
            return exposure(str(cache), str(torch))

        assert not exposed()
        assert exposed(torch=0o755) and exposed(torch=0o1775)
        assert exposed(site=0o700) and exposed(cache=0o777)
        if os.geteuid() == 0:
            os.chown(cache, 0, 4242)
            assert exposed()


def test_an_overlay_in_the_temporary_folder_stays_young(env):
    for root in (env.prefix / "var", env.root / "home/.cache"):
        root.mkdir()
        root.chmod(0o777)

    def oldest():
        folder = env.overlay().parent
        assert folder.is_relative_to(env.root / "tmp")
        return min(path.lstat().st_mtime for path in folder.rglob("*"))

    assert oldest() > time.time() - 600
    for path in (env.root / "tmp").rglob("*"):
        os.utime(path, (1, 1), follow_symlinks=False)
    assert oldest() > time.time() - 600


def test_coverage_leaves_the_patched_files_out(env):
    (env.site / "coverage").symlink_to(
        Path(importlib.util.find_spec("coverage").origin).parent
    )
    (env.root / "mine.py").write_text(PROBE)
    for variables in ({}, {"TORCH_PATCHES_CACHE": env.root / "cache"}):
        assert (
            env.run("-m", "coverage", "run", "mine.py", **variables).stdout == PATCHED
        )
        report = env.run("-m", "coverage", "json", "-qo-").stdout
        files = json.loads(report)["files"]
        assert "mine.py" in files and not [f for f in files if "/torch/" in f]


@pytest.mark.parametrize("path", ["torch/nn/late.py", "torch/late/__init__.py"])
def test_a_file_added_to_torch_after_the_build(env, path):
    assert env.python().stdout == PATCHED
    write_files(env.site, {path: "print('late')"})
    module = path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
    assert env.python(f"import {module}; {PROBE}").stdout == "late\n" + PATCHED


def test_overlays_of_a_replaced_torch_go_unless_in_use(env):
    code = (
        "import sys, time, torch; print(torch.__path__[0], flush=True); time.sleep(99)"
    )
    running = env.start("-c", code, TORCH_PATCHES_SKIP="fix_negate")
    try:
        in_use, idle = Path(running.stdout.readline().strip()), env.overlay()
        assert env.python(TORCH_PATCHES_ONLY="fix_negate").returncode == 0
        assert idle.exists()
        install_torch(env.site, "2.17.0")
        current = env.overlay()
        assert in_use.exists() and not idle.exists()
    finally:
        running.kill()
        running.communicate()
    assert env.python(TORCH_PATCHES_ONLY="fix_negate").returncode == 0
    assert current.exists() and not in_use.exists()


def test_an_overlay_that_was_rebuilt_under_a_program_is_still_in_use(env):
    code = "import time, torch; print(torch.__path__[0], flush=True); time.sleep(99)"
    running = env.start("-c", code)
    try:
        in_use = Path(running.stdout.readline().strip())
        write_files(env.site, {"torch/late.py": ""})
        assert env.overlay() == in_use and (in_use / "late.py").exists()
        write_files(env.package, {"upgraded.py": "X = 1\n"})
        assert env.overlay() != in_use and in_use.exists()
    finally:
        running.kill()
        running.communicate()


def test_a_worker_holds_the_overlay_that_it_was_given(env):
    in_use = env.overlay()
    code = "import time, torch; print(flush=True); time.sleep(99)"
    running = env.start("-c", code, PYTHONPATH=in_use.parent)
    try:
        running.stdout.readline()
        write_files(env.package, {"upgraded.py": "X = 1\n"})
        assert env.overlay() != in_use and in_use.exists()
    finally:
        running.kill()
        running.communicate()


def test_an_environment_with_its_own_torch_and_package_takes_no_others_patches(env):
    other = env.root / "other"
    site = other / env.site.relative_to(env.prefix)
    install_torch(site)
    write_files(
        other, {"etc/torch-patches/0001-wider.patch": f"Subject: W\n\n---\n{WIDER}"}
    )
    (env.site / "system.pth").write_text(f"{site}\n")
    done = env.python(WIDTH)
    assert (done.stdout, done.stderr) == ("1\n", "")


def test_no_pth_file_and_no_dependencies_is_only_a_warning(env):
    files = {"torch/__init__.py": STOCK["torch/__init__.py"] + AUTOLOAD}
    install_torch(env.site, changes=files)
    for name in ("torch_patches.pth", "unidiff"):
        (env.site / name).unlink()
    done = env.python()
    assert done.returncode == 0 and "unidiff" in done.stderr


def test_sys_path_may_hold_path_objects(env):
    code = f"import pathlib, sys; sys.path.append(pathlib.Path('src')); {PROBE}"
    assert env.python(code).stdout == PATCHED


def test_status_fails_on_a_pytorch_checkout(env):
    write_files(env.site, {"torch/CMakeLists.txt": ""})
    is_told(env, "is a PyTorch checkout")


def test_a_group_is_not_trusted_on_another_volume():
    if os.stat("/dev/shm").st_dev == os.stat("/tmp").st_dev:
        pytest.skip("needs two file systems")
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as torch,
        tempfile.TemporaryDirectory(dir="/dev/shm") as volume,
    ):
        os.chmod(torch, 0o775)
        assert not exposure(volume, torch)
        os.chmod(volume, 0o775)
        assert exposure(volume, torch)


def test_an_image_layer_that_drops_fractions_of_seconds_is_checked_as_fast(env):
    env.overlay()
    for path in (env.site / "torch", *(env.site / "torch").rglob("*")):
        os.utime(path, (int(path.stat().st_mtime),) * 2)
    code = f"import torch_patches.overlay.lookup as o; o._has_its_links = None; import torch_patches.overlay.build as b; b.build_overlay = None; {PROBE}"
    assert env.python(code).stdout == PATCHED
