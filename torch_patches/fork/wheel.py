"""Write a patched copy of a torch wheel, one member at a time."""

import base64
import csv
import hashlib
import io
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO
from zipfile import BadZipFile, ZIP_DEFLATED, ZipFile, ZipInfo

from tqdm import tqdm

from torch_patches.diff.text import decode, encode
from torch_patches.errors import TorchPatchesError
from torch_patches.overlay.cache_salt import cache_salt
from torch_patches.stack.installed import parse_release, supported_version
from torch_patches.stack.plan import make_plan, Plan, Texts
from torch_patches.stack.settings import Settings
from torch_patches.user.loading import load_series


_WHEEL_NAME = re.compile(r"torch-(?P<version>[^-]+)-(?P<tags>.+)\.whl")
_METADATA = re.compile(r"torch-[^/]+\.dist-info/METADATA")
_CHUNK_BYTES = 1 << 20


class TorchWheel:
    def __init__(self, archive: ZipFile) -> None:
        self.archive = archive
        where = str(archive.filename)
        self.release = parse_release(
            supported_version(self.read("torch/version.py"), where)
        )
        metadata = next(filter(_METADATA.fullmatch, archive.namelist()), "")
        declared = re.search(r"^Version: (\S+)", self.read(metadata) or "", re.M)
        if declared is None:
            raise TorchPatchesError(
                f"{where} has no METADATA that gives torch's version."
            )
        self.version = declared[1]
        self.stem = metadata.removesuffix(".dist-info/METADATA")

    def read(self, path: str) -> str | None:
        try:
            return decode(self.archive.read(path))
        except KeyError:
            return None


def write_wheel(source: Path, folder: Path, settings: Settings) -> Path:
    name = _WHEEL_NAME.fullmatch(source.name)
    if name is None:
        raise TorchPatchesError(
            f"{source.name} is not named like torch-VERSION-TAGS.whl."
        )
    try:
        with ZipFile(source) as archive:
            wheel = TorchWheel(archive)
            plan = _plan(wheel, settings)
            files = plan.files | cache_salt(plan.files, wheel.read)
            version = _local_version(wheel.version, files)
            target = folder / f"torch-{version}-{name['tags']}.whl"
            partial = target.with_suffix(".partial")
            folder.mkdir(parents=True, exist_ok=True)
            try:
                with ZipFile(partial, "w") as output:
                    _write_members(wheel, files, version, output)
                partial.replace(target)
            finally:
                partial.unlink(missing_ok=True)
    except (BadZipFile, zlib.error, EOFError) as error:
        raise TorchPatchesError(
            f"{source} is damaged ({error}). Download it again."
        ) from None
    return target


def _plan(wheel: TorchWheel, settings: Settings) -> Plan:
    plan = make_plan(load_series(), wheel, settings)
    plan.require_no_conflict(wheel.version)
    if not plan.files:
        raise TorchPatchesError("no selected patch changes this wheel.")
    return plan


def _local_version(version: str, files: Texts) -> str:
    digest = hashlib.sha256(encode(repr(sorted(files.items())))).hexdigest()
    # The letter keeps installers from reading the digest as a number.
    return f"{version}{'.' if '+' in version else '+'}patched.h{digest[:8]}"


def _write_members(
    wheel: TorchWheel, files: Texts, version: str, output: ZipFile
) -> None:
    info = f"{wheel.stem}.dist-info"
    metadata = (wheel.read(f"{info}/METADATA") or "").replace(
        f"\nVersion: {wheel.version}", f"\nVersion: {version}", 1
    )
    # Signatures of the old RECORD would be false.
    dropped = dict.fromkeys(f"{info}/RECORD{end}" for end in ("", ".jws", ".p7s"))
    files = files | dropped | {f"{info}/METADATA": metadata}
    record = io.StringIO()
    rows = csv.writer(record, lineterminator="\n")
    total = sum(member.file_size for member in wheel.archive.infolist())
    with tqdm(total=total, unit="B", unit_scale=True, desc="Writing") as progress:
        for member, stream in _members(wheel.archive, files):
            name = re.sub(
                rf"^{re.escape(wheel.stem)}(?=\.(dist-info|data)/)",
                f"torch-{version}",
                member.filename,
            )
            with stream:
                rows.writerow(
                    (name, *_copy(stream, _renamed(member, name), output, progress))
                )
        progress.total = progress.n
    name = f"torch-{version}.dist-info/RECORD"
    rows.writerow((name, "", ""))
    output.writestr(_renamed(ZipInfo(), name), record.getvalue())


def _members(archive: ZipFile, files: Texts) -> Iterator[tuple[ZipInfo, IO[bytes]]]:
    members = {m.filename: m for m in archive.infolist() if not m.is_dir()}
    members |= {path: ZipInfo(path) for path in files if path not in members}
    for path in sorted(members, key=lambda path: ".dist-info/" in path):
        if path not in files:
            yield members[path], archive.open(path)
        elif (text := files[path]) is not None:
            yield members[path], io.BytesIO(encode(text))


def _renamed(member: ZipInfo, name: str) -> ZipInfo:
    copy = ZipInfo(name, member.date_time)
    copy.external_attr = member.external_attr or 0o100644 << 16
    copy.file_size = member.file_size  # tells zipfile when it needs ZIP64
    copy.compress_type = ZIP_DEFLATED
    return copy


def _copy(
    stream: IO[bytes], member: ZipInfo, output: ZipFile, progress: tqdm
) -> tuple[str, int]:
    """Copy one member, and return its hash and size as RECORD gives them."""
    digest, size = hashlib.sha256(), 0
    with output.open(member, "w") as target:
        while chunk := stream.read(_CHUNK_BYTES):
            target.write(chunk)
            digest.update(chunk)
            size += len(chunk)
            progress.update(len(chunk))
    return (
        f"sha256={base64.urlsafe_b64encode(digest.digest()).decode().rstrip('=')}",
        size,
    )
