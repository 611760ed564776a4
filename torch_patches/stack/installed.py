"""A torch on disk, read without importing it."""

import importlib.util
import os
import re
from typing import NamedTuple

from torch_patches.diff.text import read_text
from torch_patches.errors import TorchPatchesError


Release = tuple[int, int]
OLDEST_RELEASE: Release = (2, 11)


def parse_release(version: str) -> Release:
    match = re.match(r"(\d+)\.(\d+)", version)
    if match is None:
        raise TorchPatchesError(f"{version!r} is not a torch version such as 2.13.")
    return int(match[1]), int(match[2])


def format_release(release: Release) -> str:
    return f"{release[0]}.{release[1]}"


def check_supported(version: str) -> None:
    if parse_release(version) < OLDEST_RELEASE:
        raise TorchPatchesError(
            f"torch {version} is too old for the series. Use torch "
            f"{format_release(OLDEST_RELEASE)} or newer."
        )


def supported_version(version_py: str | None, where: str) -> str:
    """The version that the text of ``torch/version.py`` declares."""
    match = re.search(r"^__version__\b.*=\s*['\"](.+?)['\"]", version_py or "", re.M)
    if match is None:
        raise TorchPatchesError(
            f"{where} is not a complete torch: it has no version.py with a version. "
            "Install torch again."
        )
    check_supported(match[1])
    return match[1]


class InstalledTorch(NamedTuple):
    site: str  # the folder that holds torch/
    version: str

    @classmethod
    def at(cls, folder: str | os.PathLike[str]) -> "InstalledTorch":
        folder = os.path.abspath(folder)
        version_py = read_text(os.path.join(folder, "version.py"))
        return cls(os.path.dirname(folder), supported_version(version_py, folder))

    @classmethod
    def find(cls) -> "InstalledTorch":
        spec = importlib.util.find_spec("torch")
        if spec is None or spec.origin is None:
            raise TorchPatchesError(
                "torch is not installed in this environment. Run: pip install torch"
            )
        return cls.at(os.path.dirname(spec.origin))

    @property
    def folder(self) -> str:
        return os.path.join(self.site, "torch")

    @property
    def release(self) -> Release:
        return parse_release(self.version)

    def read(self, path: str) -> str | None:
        return read_text(os.path.join(self.site, path))

    def records(self) -> list[str]:
        """The installer's lists of torch's files, which hold a hash of each."""
        return [
            os.path.join(self.site, name, "RECORD")
            for name in sorted(os.listdir(self.site))
            if name.startswith("torch-") and name.endswith(".dist-info")
        ]
