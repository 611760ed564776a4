"""torch-patches add and remove."""

import shutil
import subprocess

import pytest
from toy import (
    git,
    git_repository,
    install_tool,
    install_torch,
    OPS,
    PATCHED,
    snapshot,
    torch_files,
    write_files,
)

from torch_patches.diff.compare import make_diff


LAYERS = "torch/nn/layers.py"
WIDER = str(make_diff(LAYERS, "WIDTH = 1\nDEPTH = 1\n", "WIDTH = 8\nDEPTH = 1\n"))
WIDTH = "import torch; print(torch.nn.WIDTH)"


def add(env, content, *options):
    file = env.root / "My-Fix.patch"
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return env.command("add", file, *options)


def new_file(path, text="x = 1\n"):
    return str(make_diff(path, None, text))


def test_add_then_remove(env):
    done = add(env, WIDER + new_file("test/test_nn.py") + new_file("docs/source/nn.md"))
    assert done.stdout.splitlines() == [
        f"Added my_fix, which changes {LAYERS}.",
        "Left out tests and docs: test/test_nn.py, docs/source/nn.md.",
    ]
    assert env.python(WIDTH).stdout == "8\n" and env.python().stdout == PATCHED
    assert env.python(WIDTH, TORCH_PATCHES_SKIP="my_fix").stdout == "1\n"
    assert env.command("remove", "my_fix").returncode == 0
    assert env.python(WIDTH).stdout == "1\n"


def test_a_pull_request_of_several_commits(env):
    fork = git_repository(env.root / "fork", torch_files())
    for message, files in (
        (f"Widen\n\nAs in:\n\n{WIDER}", {LAYERS: "WIDTH = 4\nDEPTH = 1\n"}),
        ("Test it", {"test/test_nn.py": "pass\n", "docs/logo.png": "\0\1"}),
        ("Widen more", {LAYERS: "WIDTH = 8\nDEPTH = 1\n", "torch/new/__init__.py": ""}),
    ):
        write_files(fork, files)
        git(fork, "add", "--all")
        git(fork, "commit", "-qm", message)
    git(fork, "mv", "torch/nn/kernel.jinja", "torch/nn/moved.jinja")
    git(fork, "commit", "-qm", "Move")
    done = add(env, git(fork, "format-patch", "--stdout", "-4"))
    assert done.returncode == 0, done.stderr
    assert env.python(f"import torch.new; {WIDTH}").stdout == "8\n"
    assert [file.name for file in env.overlay().glob("nn/*.jinja")] == ["moved.jinja"]
    assert (env.site / "torch/nn/kernel.jinja").exists()


@pytest.mark.parametrize(
    "arguments",
    [
        ["-u", f"{LAYERS}.orig", LAYERS],
        ["-u", "{site}/torch/nn/layers.py", "edited.py"],
        ["-ruN", "old", "new"],
    ],
)
def test_plain_diff(env, arguments):
    old, new = "WIDTH = 1\nDEPTH = 1\n", "WIDTH = 8\nDEPTH = 1\n"
    work = env.root / "work"
    write_files(work, {f"{LAYERS}.orig": old, LAYERS: new, "edited.py": new})
    write_files(
        work, {f"old/{LAYERS}": old, f"new/{LAYERS}": new, "new/torch/a.py": "A = 1\n"}
    )
    command = ["diff", *(argument.format(site=env.site) for argument in arguments)]
    done = add(env, subprocess.run(command, cwd=work, capture_output=True).stdout)
    assert done.returncode == 0, done.stderr
    assert env.python(WIDTH).stdout == "8\n"


BINARY = "diff --git a/torch/x.bin b/torch/x.bin\nindex 1..2 100644\nBinary files a/torch/x.bin and b/torch/x.bin differ\n"
REFUSED = {
    "compiled code": WIDER + new_file("aten/src/ATen/native/Add.cpp"),
    "compiled code (torch/csrc": new_file("torch/csrc/build.py"),
    "binary patch": BINARY,
    "binary file": b"PK\3\4\0\0",
    "truncated": WIDER[: WIDER.index("+WIDTH")],
    "belongs to no hunk": WIDER + "+MORE = 1\n",
    "outside torch's folder": new_file("torch/../sitecustomize.py"),
    "/etc/x, which is outside": "--- /dev/null\n+++ /etc/x\n@@ -0,0 +1 @@\n+x\n",
    "torchgen/gen.py, which is outside": new_file("torchgen/gen.py"),
    "symbolic link": new_file("torch/link").replace("100644", "120000"),
    "would not compile": WIDER.replace("+WIDTH = 8", "+WIDTH = ("),
    "clashes": new_file("torch/ops.py/inner.py"),
    "over the limit of 5 MB": WIDER + " " * 5_000_000,
    "does not fit": WIDER.replace("DEPTH", "HEIGHT"),
    "has the change already": str(
        make_diff("torch/ops.py", OPS, OPS.replace("x + 2", "x * 2"))
    ),
    "changes no file of torch, only test/": new_file("test/test_nn.py"),
    "it is empty": "",
    "no unified diff": "<!DOCTYPE html>\n",
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_refusal_names_its_cause_and_changes_nothing(env, cause):
    before = snapshot(env.prefix / "lib")
    done = add(env, REFUSED[cause])
    assert done.returncode == 2 and cause in done.stderr
    assert snapshot(env.prefix / "lib") == before and not (env.prefix / "etc").exists()


def test_names(env):
    assert "'fix_double' is taken" in add(env, WIDER, "--name", "fix_double").stderr
    assert add(env, WIDER).returncode == 0
    assert "'my_fix' is taken" in add(env, new_file("torch/a.py")).stderr
    assert "Did you mean 'my_fix'?" in env.command("remove", "myfix").stderr
    assert "TORCH_PATCHES_SKIP=fix_double" in env.command("remove", "fix_double").stderr


def test_patches_stack_in_the_order_added(env):
    add(env, WIDER, "--name", "zebra")
    add(
        env,
        WIDER.replace("= 8", "= 9").replace("-WIDTH = 1", "-WIDTH = 8"),
        "--name",
        "ant",
    )
    assert env.python(WIDTH).stdout == "9\n"


def test_a_patch_survives_upgrades_and_clean(env):
    add(env, WIDER)
    env.command("clean", "--all")
    install_torch(env.site, "2.17.0", {LAYERS: "# New\nWIDTH = 1\nDEPTH = 1\n"})
    shutil.rmtree(env.package)
    install_tool(env.site)
    assert env.python(WIDTH).stdout == "8\n"


def test_a_patch_survives_the_series_taking_its_name(env):
    add(env, WIDER)
    (env.package / "data/patches/signs/fix_negate.patch").rename(
        env.package / "data/patches/signs/my_fix.patch"
    )
    (env.package / "data/series").write_text("signs/my_fix\n")
    assert env.states() == {"my_fix": "applied", "my_fix_user": "applied"}


def test_the_stored_format_keeps_opening(env):
    stored = (
        "From 0000000000000000000000000000000000000000 Mon Sep 17 00:00:00 2001\n"
        "Subject: [PATCH] Widen\n\n---\n"
        f"diff --git a/{LAYERS} b/{LAYERS}\n--- a/{LAYERS}\n+++ b/{LAYERS}\n"
        "@@ -1,2 +1,2 @@\n-WIDTH = 1\n+WIDTH = 8\n DEPTH = 1\n"
    )
    write_files(env.prefix, {"etc/torch-patches/0001-widen.patch": stored})
    assert env.python(WIDTH).stdout == "8\n"


def test_a_damaged_stored_patch_can_be_removed(env):
    write_files(env.prefix, {"etc/torch-patches/0001-widen.patch": "rubbish"})
    assert "torch-patches remove widen" in env.python().stderr
    assert env.command("remove", "widen").returncode == 0
    assert env.python().stdout == PATCHED
