"""Every way to install, into an environment with a toy torch."""

import shutil
import subprocess
import sys
import venv

import pytest
from toy import clean_variables, git, install_torch, REPOSITORY, snapshot


pytestmark = pytest.mark.network


def run(*command, cwd):
    done = subprocess.run(
        command, cwd=cwd, env=clean_variables(), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    if shutil.which("uv") is None:
        pytest.skip("needs uv")
    folder = tmp_path_factory.mktemp("sources")
    clone = folder / "clone"
    for path in git(
        REPOSITORY, "ls-files", "--cached", "--others", "--exclude-standard"
    ).splitlines():
        (clone / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(REPOSITORY / path, clone / path)
    git(clone, "init", "-q")
    git(clone, "add", "--all")
    git(clone, "commit", "-qm", "Copy")
    run("uv", "build", "--out-dir", folder, cwd=clone)
    return {
        "folder": [clone],
        "wheel": list(folder.glob("*.whl")),
        "sdist": list(folder.glob("*.tar.gz")),
        "git": [f"git+{clone.as_uri()}"],
        "editable": ["-e", clone],
    }


@pytest.mark.parametrize("installer", ["pip", "uv"])
@pytest.mark.parametrize("source", ["folder", "wheel", "sdist", "git", "editable"])
def test_install_and_uninstall(tmp_path, sources, installer, source):
    venv.create(tmp_path / "env", symlinks=True)
    python = tmp_path / "env/bin/python"
    (site,) = tmp_path.glob("env/lib/*/site-packages")
    version = "2.11.0a0+gitabcdef"
    install_torch(site, version)
    metadata = f"Metadata-Version: 2.1\nName: torch\nVersion: {version}\n"
    (site / f"torch-{version}.dist-info/METADATA").write_text(metadata)
    before = snapshot(site / "torch")

    def pip(action, *arguments):
        if installer == "uv":
            run("uv", "pip", action, "--python", python, *arguments, cwd=tmp_path)
        else:
            yes = ["--yes"] if action == "uninstall" else []
            run(
                sys.executable,
                "-m",
                "pip",
                "--python",
                python,
                action,
                *yes,
                *arguments,
                cwd=tmp_path,
            )

    def loader():
        return run(
            python,
            "-c",
            "import torch; print(type(torch.__loader__).__name__)",
            cwd=tmp_path,
        )

    pip("install", "--upgrade", *sources[source])
    if source == "folder":  # as in the README
        pip("install", f"{sources[source][0]}[torch]")
    assert loader() == "OverlayLoader\n"
    assert (site / "torch_patches.start").read_text() == "torch_patches.hook:install\n"
    run(
        tmp_path / "env/bin/torch-patches",
        "export",
        "--release=2.16",
        "mails",
        cwd=tmp_path,
    )
    assert "+++ b/test/" in min((tmp_path / "mails").iterdir()).read_text()
    pip("uninstall", "torch-patches")
    assert loader() == "SourceFileLoader\n" and not list(
        site.glob("*torch_patches*.[ps]t*")
    )
    assert snapshot(site / "torch") == before
