"""torch-patches wheel, on a toy wheel."""

import base64
import csv
import hashlib
import os
import zipfile

import pytest
from packaging.utils import parse_wheel_filename
from toy import NEGATED, PATCHED, torch_files


def make_wheel(env, version="2.16.0+cpu", changes=()):
    info = f"torch-{version}.dist-info"
    files = torch_files(version, changes) | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: torch\nVersion: {version}\n",
        f"{info}/RECORD": "stale",
        f"{info}/RECORD.jws": "signature",
        f"torch-{version}.data/scripts/torchrun": "#!python\n",
    }
    path = env.root / f"torch-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            member = zipfile.ZipInfo(name)
            member.external_attr = (
                0o100755 if name.endswith(".so") else 0o100644
            ) << 16
            archive.writestr(member, text, zipfile.ZIP_DEFLATED)
    return path


def patched_wheel(env, **options):
    done = env.command("wheel", make_wheel(env, **options), "-o", "out")
    assert done.returncode == 0, done.stderr
    assert "100%" in done.stderr
    return env.root / done.stdout.strip()


@pytest.mark.parametrize(
    ("version", "local"), [("2.16.0", "patched."), ("2.16.0+cpu", "cpu.patched.")]
)
def test_name_metadata_and_record_agree(env, version, local):
    path = patched_wheel(env, version=version)
    _, tagged, _, _ = parse_wheel_filename(path.name)
    assert tagged.public == "2.16.0" and tagged.local.startswith(local)
    with zipfile.ZipFile(path) as archive:
        record = f"torch-{tagged}.dist-info/RECORD"
        assert (
            f"Version: {tagged}\n"
            in archive.read(record.replace("RECORD", "METADATA")).decode()
        )
        assert f"torch-{tagged}.data/scripts/torchrun" in archive.namelist()
        assert archive.getinfo("torch/lib/libtorch.so").external_attr >> 16 == 0o100755
        assert archive.read("torch/ops.py").decode() == NEGATED
        rows = list(csv.reader(archive.read(record).decode().splitlines()))
        assert [row[0] for row in rows] == archive.namelist()
        assert rows.pop() == [record, "", ""]
        for name, digest, size in rows:
            content = archive.read(name)
            actual = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(
                b"="
            )
            assert (digest, size) == (f"sha256={actual.decode()}", str(len(content)))
            assert not name.endswith(".jws")


def test_the_result_is_patched_with_or_without_this_package(env):
    with zipfile.ZipFile(patched_wheel(env)) as archive:
        archive.extractall(env.site)
    assert set(env.states().values()) == {"upstream"}
    assert env.python(TORCH_PATCHES="strict").stdout == PATCHED
    (env.site / "torch_patches.pth").unlink()
    assert env.python().stdout == PATCHED


def test_a_large_library_is_streamed(env):
    wheel = make_wheel(env, changes={"torch/lib/big.so": "0" * 50_000_000})
    code = (
        "import tracemalloc, torch_patches.cli.main as cli; tracemalloc.start()\n"
        f"print(cli.main(['wheel', {str(wheel)!r}]), tracemalloc.get_traced_memory()[1])"
    )
    status, peak = env.python(code).stdout.split()[-2:]
    assert status == "0" and int(peak) < 20_000_000


def test_refusals_leave_no_file(env):
    def refusal(wheel):
        done = env.command("wheel", wheel, "-o", "out")
        assert done.returncode == 2 and not list(env.root.glob("out/*"))
        return done.stderr

    assert "do not fit" in refusal(make_wheel(env, changes={"torch/ops.py": ""}))
    assert "too old" in refusal(make_wheel(env, "2.10.0"))
    assert "not named like" in refusal("numpy-2.0-py3-none-any.whl")
    assert "No such file" in refusal("torch-2.1-py3-none-any.whl")
    wheel = make_wheel(env)
    with zipfile.ZipFile(wheel) as archive:
        library = archive.getinfo("torch/lib/libtorch.so")
    with open(wheel, "r+b") as file:
        file.seek(library.header_offset + 30 + len(library.filename) + 2)
        file.write(b"rot")
    assert "is damaged" in refusal(wheel)
    os.truncate(wheel, 200)
    assert "is damaged" in refusal(wheel)
