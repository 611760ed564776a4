"""A virtual environment with the real tool, a toy torch and a toy series."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import torch_patches
from torch_patches.diff.compare import make_diff
from torch_patches.diff.mail import format_mail, Message


REPOSITORY = Path(__file__).parents[2]
OPS = '''\
"""Toy operators."""


def double(x):
    result = x + 2
    return result


def halve(x):
    result = x // 2
    return result


def negate(x):
    result = abs(x)
    return result
'''
STOCK = {
    "torch/__init__.py": "from torch.ops import *\nfrom torch import nn\n",
    "torch/ops.py": OPS,
    "torch/nn/__init__.py": "from torch.nn.layers import *\n",
    "torch/nn/layers.py": "WIDTH = 1\nDEPTH = 1\n",
    "torch/nn/kernel.jinja": "line one\nline two\n",
    "torch/lib/libtorch.so": "compiled",
}
DOUBLED = OPS.replace("x + 2", "x * 2")
NEGATED = DOUBLED.replace("abs(x)", "-x")
QUADRUPLE = "from torch.ops import double\n\nQUADRUPLED = double(double(5))\n"
CHECKS = {
    "fix_double": "import torch\n\n\ndef test_it():\n    assert torch.double(5) == 10\n",
    "add_quadruple": "def test_it():\n    from torch.extra.four import QUADRUPLED\n\n    assert QUADRUPLED == 20\n",
    "fix_negate": "import torch\n\n\ndef test_it():\n    assert torch.negate(5) == -5\n",
}
TOPICS = {"fix_double": "products", "add_quadruple": "products", "fix_negate": "signs"}
HEAD = '# Owner(s): ["oncall: export"]\n# ruff: noqa: S101\n'
MAIN = """

if __name__ == "__main__":
    from torch.testing._internal.common_utils import run_tests

    run_tests()
"""
CHECKS = {name: HEAD + text + MAIN for name, text in CHECKS.items()}
PROBE = "import torch; print(torch.double(5), torch.negate(5))"
PATCHED, UNPATCHED = "10 -5\n", "7 5\n"


def write_files(root, files):
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(text.encode())


def snapshot(root):
    """Every file under a folder, through links too, less bytecode."""
    return {
        str(Path(folder, name).relative_to(root)): Path(folder, name).read_bytes()
        for folder, _, names in os.walk(root, followlinks=True)
        for name in names
        if not name.endswith(".pyc")
    }


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    command = ["git", "-C", folder, *identity, *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def git_repository(folder, files):
    write_files(folder, files)
    git(folder, "init", "-q")
    git(folder, "add", "--all")
    git(folder, "commit", "-qm", "Stock")
    return folder


def torch_files(version="2.16.0", changes=()):
    return STOCK | {"torch/version.py": f"__version__ = '{version}'\n"} | dict(changes)


def install_torch(site, version="2.16.0", changes=()):
    for old in site.glob("torch-*.dist-info"):
        shutil.rmtree(old)
    shutil.rmtree(site / "torch", ignore_errors=True)
    files = torch_files(version, changes)
    write_files(site, files | {f"torch-{version}.dist-info/RECORD": json.dumps(files)})
    return site


def install_tool(root):
    """The tool's code with a series of three patches, and their tests."""
    package = root / "torch_patches"
    data = ("data", "test", "__pycache__")
    shutil.copytree(
        Path(torch_patches.__file__).parent,
        package,
        ignore=shutil.ignore_patterns(*data),
    )
    module = "torch/extra/four.py"
    patches = {
        "fix_double": ([make_diff("torch/ops.py", OPS, DOUBLED, 1)], ()),
        "add_quadruple": ([], (("Requires", "fix_double"), ("Adds", module))),
        "fix_negate": ([make_diff("torch/ops.py", DOUBLED, NEGATED, 1)], ()),
    }
    for name, (diffs, trailers) in patches.items():
        usual = (
            ("Symptom", "a wrong number"),
            ("Failure", "silent"),
            ("Upstream", "none found"),
        )
        message = Message(f"Mend {name}", "It was wrong.", usual + trailers)
        files = {
            patch_path(name): format_mail(message.plus("Base", "2.16"), diffs),
            f"test/patches/{TOPICS[name]}/test_{name}.py": CHECKS[name],
            f"docs/topics/{TOPICS[name]}.md": "",
        }
        write_files(root, files)
    write_files(package, {f"data/modules/{module}": QUADRUPLE})
    write_series(package, *patches)
    return package


def patch_path(name):
    return f"torch_patches/data/patches/{TOPICS[name]}/{name}.patch"


def write_series(package, *names):
    lines = "".join(f"{TOPICS[name]}/{name}\n" for name in names)
    (package / "data/series").write_text(f"# Toys\n{lines}")


def add_trailer(package, name, trailer):
    file = package.parent / patch_path(name)
    file.write_text(file.read_text().replace("\nBase: ", f"\n{trailer}\nBase: "))


def clean_variables():
    dropped = ("TORCH_PATCHES", "PYTHON", "PYTEST", "XDG_", "PIP_CONSTRAINT")
    return {k: v for k, v in os.environ.items() if not k.startswith(dropped)}


class Environment:
    def __init__(self, root):
        self.root, self.prefix = root, root / "env"
        venv.create(self.prefix, symlinks=True)
        self.executable = self.prefix / "bin" / "python"
        version = f"python{sys.version_info.major}.{sys.version_info.minor}"
        self.site = self.prefix / "lib" / version / "site-packages"
        self.overlays = self.prefix / "var" / "torch-patches"
        self.package = install_tool(self.site)
        install_torch(self.site)
        for name in ("filelock", "tqdm", "unidiff"):
            folder = Path(importlib.util.find_spec(name).origin).parent
            (self.site / name).symlink_to(folder)
        hook = "import torch_patches.hook; torch_patches.hook.install()\n"
        (self.site / "torch_patches.pth").write_text(hook)
        self.variables = clean_variables()
        for variable, folder in (("HOME", root / "home"), ("TMPDIR", root / "tmp")):
            folder.mkdir(0o700)
            self.variables[variable] = str(folder)

    def start(self, *arguments, **variables):
        return subprocess.Popen(
            [self.executable, *map(str, arguments)],
            env=self.variables | {k: str(v) for k, v in variables.items()},
            cwd=self.root,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, *arguments, **variables):
        process = self.start(*arguments, **variables)
        out, err = process.communicate(timeout=120)
        return subprocess.CompletedProcess(arguments, process.returncode, out, err)

    def python(self, code=PROBE, **variables):
        return self.run("-c", code, **variables)

    def command(self, *arguments, **variables):
        return self.run("-m", "torch_patches", *arguments, **variables)

    def states(self, **variables):
        report = json.loads(self.command("status", "--json", **variables).stdout)
        return {patch["name"]: patch["state"] for patch in report["patches"]}

    def overlay(self):
        return Path(
            self.python("import torch; print(torch.__path__[0])").stdout.strip()
        )
