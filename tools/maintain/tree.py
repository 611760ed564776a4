"""A git repository of one torch, with a commit for each patch on top of ``stock``."""

import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from torch_patches.diff.mail import Message
from torch_patches.diff.text import decode, encode, read_text
from torch_patches.errors import TorchPatchesError
from torch_patches.overlay.lookup import MANIFEST
from torch_patches.overlay.shadow import COMPILED_FOLDERS
from torch_patches.stack.installed import InstalledTorch
from torch_patches.stack.plan import Texts


STOCK = "stock"
_IGNORED = ("__pycache__", "*.so", "*.pyd", f"/{MANIFEST}", "/torch.libs")


@dataclass(frozen=True)
class Commit:
    topic: str
    name: str
    message: Message
    revision: str


class Tree:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        if not (self.folder / MANIFEST).exists() or not (self.folder / ".git").exists():
            raise TorchPatchesError(
                f"{folder} was not made by `tools/series.py checkout`."
            )
        self.release = InstalledTorch.at(self.folder / "torch").release

    @classmethod
    def create(cls, folder: Path, torch: InstalledTorch) -> "Tree":
        """Copy what can be patched and link the rest, so that the tree also runs."""
        if folder.exists() and any(folder.iterdir()):
            raise TorchPatchesError(f"{folder} is not empty.")
        (folder / "torch").mkdir(parents=True)
        for source in [
            *Path(torch.folder).iterdir(),
            *Path(torch.site).glob("torch.libs"),
        ]:
            path = source.relative_to(torch.site).as_posix()
            if path in COMPILED_FOLDERS or source.suffix in (".so", ".pyd", ".libs"):
                (folder / path).symlink_to(source)
            elif source.is_dir():
                shutil.copytree(source, folder / path)
            else:
                shutil.copy2(source, folder / path)
        (folder / MANIFEST).write_text("{}")  # the import hook leaves it as it is
        subprocess.run(["git", "init", "-q", "-b", "series", folder], check=True)
        tree = cls(folder)
        ignored = (*_IGNORED, *(f"/{path}" for path in COMPILED_FOLDERS))
        (folder / ".git/info").mkdir(exist_ok=True)
        (folder / ".git/info/exclude").write_text("\n".join(ignored) + "\n")
        tree.git("config", "core.autocrlf", "false")
        for key, default in (
            ("name", "torch-patches"),
            ("email", "noreply@torch-patches.invalid"),
        ):
            if not tree.git("config", "--default=", f"user.{key}").strip():
                tree.git("config", f"user.{key}", default)
        tree.commit(Message(f"torch {torch.version}"))
        tree.git("tag", STOCK)
        return tree

    def git(self, *arguments: str, stdin: str = "") -> str:
        command = ["git", "-C", str(self.folder), *arguments]
        done = subprocess.run(command, input=encode(stdin), capture_output=True)
        if done.returncode:
            raise TorchPatchesError(
                f"git {arguments[0]}: {decode(done.stderr or done.stdout).strip()}"
            )
        return decode(done.stdout)

    def read(self, path: str) -> str | None:
        return read_text(self.folder / path)

    def read_at(self, revision: str, path: str) -> str | None:
        if not self.git("ls-tree", revision, "--", path):
            return None
        return self.git("cat-file", "blob", f"{revision}:{path}")

    def write(self, texts: Texts) -> None:
        for path, text in texts.items():
            file = self.folder / path
            if not file.resolve().is_relative_to(self.folder):
                raise TorchPatchesError(f"{path} is a link to the installed torch.")
            if text is None:
                file.unlink()
            else:
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(encode(text))

    def commit(self, message: Message) -> None:
        self.git("add", "--all")
        self.git(
            "commit",
            "-q",
            "--allow-empty",
            "--cleanup=whitespace",
            "-F-",
            stdin=str(message),
        )

    def is_dirty(self) -> bool:
        return bool(self.git("status", "--porcelain"))

    def commits(self) -> list[Commit]:
        commits: list[Commit] = []
        for revision in self.git("rev-list", "--reverse", f"{STOCK}..HEAD").split():
            message = Message.from_commit(
                self.git("log", "-1", "--format=%B", revision)
            )
            names = message.values("Patch")
            topic, _, name = "".join(names[:1]).partition("/")
            if len(names) != 1 or not name or name in [c.name for c in commits]:
                raise TorchPatchesError(
                    f"commit {revision[:8]} ({message.subject}) needs a `Patch: TOPIC/NAME` "
                    "trailer of its own. Squash fix-ups with `git rebase -i --autosquash stock`."
                )
            commits.append(Commit(topic, name, message.without("Patch"), revision))
        return commits

    def changes(self, commit: Commit) -> tuple[Texts, Texts]:
        """The texts before and after of the files that a commit touches."""
        parent = f"{commit.revision}^"
        listed = self.git(
            "diff", "--name-only", "--no-renames", "-z", parent, commit.revision
        )
        paths = sorted(filter(None, listed.split("\0")))
        return (
            {path: self.read_at(parent, path) for path in paths},
            {path: self.read_at(commit.revision, path) for path in paths},
        )
