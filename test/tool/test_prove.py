"""``torch-patches prove``, from an installed package."""

import json
import shutil
import sysconfig

from toy import DOUBLED, install_torch, snapshot


def test_it_tells_which_patches_are_still_needed(env):
    # A wheel has the tests inside the package.
    shutil.move(env.site / "test", env.package)
    (env.site / "tests.pth").write_text(sysconfig.get_path("purelib"))
    (env.root / "conftest.py").write_text("raise SystemExit")
    install_torch(env.site, changes={"torch/ops.py": DOUBLED})
    before = snapshot(env.package)
    done = env.command(
        "prove",
        "fix_double",
        "fix_negate",
        "--format=json",
        PYTEST_DISABLE_PLUGIN_AUTOLOAD=1,
    )
    assert done.returncode == 0, done.stderr
    verdicts = [patch["verdict"] for patch in json.loads(done.stdout)["patches"]]
    assert verdicts == ["no longer needed", "fixes a fault"]
    assert snapshot(env.package) == before and not list((env.root / "tmp").iterdir())


def test_errors(env):
    for arguments, cause in (
        ((), "pip install expecttest numpy pytest"),
        (("fix_doubel",), "Did you mean 'fix_double'"),
        (("-j0",), "1 or more"),
    ):
        done = env.command("prove", *arguments)
        assert done.returncode == 2 and cause in done.stderr
