#!/usr/bin/env python3
"""Run the test suite, slow tests included, on each supported release of torch. It needs uv.

Other arguments go to pytest. Exits with 1 if the tests fail on any release.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


REPOSITORY = Path(__file__).resolve().parents[1]
RELEASES = ("2.16", "2.15", "2.14", "2.13", "2.12", "2.11")


def install(release: str, folder: Path) -> None:
    uv_venv = ["uv", "venv", "--quiet", "--allow-existing", "--python", sys.executable]
    subprocess.run([*uv_venv, folder], check=True)
    packages = [f"torch=={release}.*", "pip", "--editable", f"{REPOSITORY}[test]"]
    uv_install = ["uv", "pip", "install", "--quiet", "--python", str(folder)]
    subprocess.run([*uv_install, *packages], check=True)


def passes(folder: Path, arguments: list[str]) -> bool:
    variables = os.environ | {
        "PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"
    }
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    pytest = [str(folder / "bin" / "python"), "-m", "pytest", "-n", "2"]
    command = [*pytest, "-m", "not network and not downstream", *arguments]
    return subprocess.run(command, cwd=REPOSITORY, env=variables).returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument(
        "--release", action="append", choices=RELEASES, help="only these; may repeat"
    )
    parser.add_argument(
        "--environments", type=Path, help="keep them in this folder, for the next run"
    )
    options, pytest_arguments = parser.parse_known_args()
    summary = []
    with tempfile.TemporaryDirectory() as temporary:
        for release in options.release or RELEASES:
            print(f"== torch {release}", flush=True)
            folder = (options.environments or Path(temporary)).resolve() / release
            install(release, folder)
            start = time.monotonic()
            passed = passes(folder, pytest_arguments)
            summary.append((release, passed, time.monotonic() - start))
    for release, passed, seconds in summary:
        print(f"torch {release}: {'passed' if passed else 'FAILED'} in {seconds:.0f} s")
    return int(not all(passed for _, passed, _ in summary))


if __name__ == "__main__":
    sys.exit(main())
