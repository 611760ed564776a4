"""What users wrote and stored with a released commit keeps working."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from toy import clean_variables, REPOSITORY


FORMAT_VERSIONS = {"1154d2d": 1, "3b8b296": 2}
USER_PATCH = """\
--- /dev/null
+++ b/torch/_my_module.py
@@ -0,0 +1 @@
+ANSWER = 42
"""


@pytest.fixture(params=FORMAT_VERSIONS)
def released(request, tmp_path):
    """A folder that holds the package as it was released."""
    command = ["git", "-C", REPOSITORY, "archive", request.param, "torch_patches"]
    archive = subprocess.run(command, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this is not a clone that has {request.param}")
    folder = tmp_path / request.param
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


def test_a_patch_keeps_its_name_or_has_an_upgrade_step(released, tmp_path):
    lines = (released / "torch_patches/series").read_text().splitlines()
    status = run(tmp_path, "-m", "torch_patches", "status", "--json")
    today = {patch["name"] for patch in json.loads(status.stdout)["patches"]}
    changelog = (REPOSITORY / "CHANGELOG.md").read_text()
    gone = {line.partition("#")[0].strip() for line in lines} - today - {""}
    assert not {name for name in gone if f"`{name}`" not in changelog}


def test_users_patch(released, tmp_path):
    skip_unless_it_fits(released)
    (tmp_path / "mine.diff").write_text(USER_PATCH)
    succeeds(tmp_path, "-m", "torch_patches", "add", "mine.diff", PYTHONPATH=released)
    assert "+ANSWER = 42" in succeeds(tmp_path, "-m", "torch_patches", "diff")


@pytest.mark.slow
def test_programs_and_packages(released, tmp_path):
    skip_unless_it_fits(released)
    script = Path(__file__).with_name("released_files.py")
    arguments = tmp_path, str(FORMAT_VERSIONS[released.name])
    succeeds(tmp_path, script, "write", *arguments, PYTHONPATH=released)
    succeeds(tmp_path, script, "check", *arguments)
