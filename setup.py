"""What pyproject.toml cannot say: ship the start-up hook and the patches' tests."""

import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


HOOK = "import torch_patches.hook; torch_patches.hook.install()\n"
# From Python 3.15 this file takes the place of the import line (PEP 829).
START = "torch_patches.hook:install\n"


class BuildWithHook(build_py):
    def run(self) -> None:
        package = Path(self.build_lib, "torch_patches")
        # A patch that has left the series must not linger from an earlier build.
        shutil.rmtree(package, ignore_errors=True)
        super().run()
        if self.editable_mode:
            # An editable wheel takes nothing from build_lib.
            root = Path(self.get_finalized_command("install").install_lib)
            shutil.copy("_torch_patches_autoload.py", root)
        else:
            root = Path(self.build_lib)
            tests = Path("test/patches").glob("*/test_*.py")
            for test in (*tests, Path("test/support/helpers.py")):
                (package / test.parent).mkdir(parents=True, exist_ok=True)
                shutil.copyfile(test, package / test)
        (root / "torch_patches.pth").write_text(HOOK)
        (root / "torch_patches.start").write_text(START)


setup(cmdclass={"build_py": BuildWithHook})
