"""What users wrote and stored with a released commit keeps working."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from toy import clean_variables, REPOSITORY

from torch_patches.series import series_names


RELEASES = ["1154d2d"]
USER_PATCH = """\
--- /dev/null
+++ b/torch/_my_module.py
@@ -0,0 +1 @@
+ANSWER = 42
"""


@pytest.fixture(params=RELEASES)
def released(request, tmp_path):
    """A folder that holds the package as it was released."""
    command = ["git", "-C", REPOSITORY, "archive", request.param, "torch_patches"]
    archive = subprocess.run(command, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this is not a clone that has {request.param}")
    folder = tmp_path / "released"
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def run(folder, *arguments, **variables):
    own = {
        "TORCH_PATCHES_CACHE": folder / "overlays",
        "TORCH_PATCHES_USER_DIR": folder / "user",
    }
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        env=clean_variables() | own | variables,
        capture_output=True,
        text=True,
    )


def succeeds(*arguments, **variables):
    done = run(*arguments, **variables)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def skip_unless_it_fits(released):
    if (
        run(
            released.parent, "-m", "torch_patches", "status", PYTHONPATH=released
        ).returncode
        == 1
    ):
        pytest.skip("the released series does not fit this torch")


def test_patch_names(released, tmp_path):
    names = series_names(released / "torch_patches")
    for variable, state in (("ONLY", "applied"), ("SKIP", "skipped")):
        selection = {f"TORCH_PATCHES_{variable}": ",".join(names)}
        status = run(tmp_path, "-m", "torch_patches", "status", "--json", **selection)
        patches = json.loads(status.stdout)["patches"]
        meant = [p for p in patches if {p["name"], *p["part_of"]} & set(names)]
        assert set(names) <= {n for p in meant for n in (p["name"], *p["part_of"])}
        assert all((p["state"] == "skipped") == (state == "skipped") for p in meant)
        assert state in {p["state"] for p in meant}
    succeeds(
        tmp_path, "-m", "torch_patches", "export", "mails", *names, "--release=2.16"
    )


def test_users_patch(released, tmp_path):
    skip_unless_it_fits(released)
    (tmp_path / "mine.diff").write_text(USER_PATCH)
    succeeds(tmp_path, "-m", "torch_patches", "add", "mine.diff", PYTHONPATH=released)
    assert "+ANSWER = 42" in succeeds(tmp_path, "-m", "torch_patches", "diff")


def test_programs_and_packages(released, tmp_path):
    skip_unless_it_fits(released)
    script = Path(__file__).with_name("released_files.py")
    succeeds(tmp_path, script, "write", tmp_path, PYTHONPATH=released)
    succeeds(tmp_path, script, "check", tmp_path)
