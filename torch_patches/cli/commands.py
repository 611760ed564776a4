"""What each command does and prints. None imports torch."""

import json
import sys
from argparse import Namespace
from dataclasses import replace

from torch_patches.cli.status import set_up_problems, status_data, status_text
from torch_patches.diff.compare import make_diff
from torch_patches.diff.mail import format_mail
from torch_patches.diff.text import encode
from torch_patches.errors import TorchPatchesError
from torch_patches.fork.mails import installed_commits, release_commits, write_mails
from torch_patches.overlay.loader import ensure_overlay
from torch_patches.overlay.lookup import find_overlay
from torch_patches.stack.installed import InstalledTorch, parse_release
from torch_patches.stack.names import select
from torch_patches.stack.plan import make_plan
from torch_patches.stack.settings import Settings
from torch_patches.user import folders as user_folders, store
from torch_patches.user.incoming_paths import is_configuration
from torch_patches.user.loading import load_series


def status(arguments: Namespace) -> int:
    torch, settings = InstalledTorch.find(), Settings.from_environment()
    plan = make_plan(patches := load_series(), torch, settings)
    if chosen := {patch.name for patch in select(patches, arguments.names)}:
        plan = replace(
            plan, outcomes=[o for o in plan.outcomes if o.patch.name in chosen]
        )
    overlay = find_overlay(torch, settings) if settings.enabled else None
    problems = list(set_up_problems(torch, plan, overlay)) if settings.enabled else []
    data = status_data(torch, plan, overlay, problems)
    _print((json.dumps(data, indent=2) if arguments.json else status_text(data)) + "\n")
    return int(bool(problems) or any(outcome.left_out for outcome in plan.outcomes))


def show(arguments: Namespace) -> int:
    for patch in select(load_series(), [arguments.name]):
        _print(format_mail(patch.message, patch.shared + patch.diffs))
    return 0


def diff(arguments: Namespace) -> int:
    torch = InstalledTorch.find()
    plan = make_plan(load_series(), torch, Settings.from_environment())
    for path, text in sorted(plan.files.items()):
        if text != torch.read(path):
            _print(str(make_diff(path, torch.read(path), text)))
    return _report(plan.shortfall(torch.version))


def build(arguments: Namespace) -> int:
    settings = Settings.from_environment()
    if not settings.enabled:
        raise TorchPatchesError("TORCH_PATCHES=0 is set, so there is nothing to build.")
    overlay = ensure_overlay(InstalledTorch.find(), settings)
    print(overlay.torch_folder)
    return _report(" ".join([overlay.shortfall, *user_folders.problems()]).strip())


def clean(arguments: Namespace) -> int:
    from torch_patches.overlay.build import (
        remove_overlays,  # filelock is slow to import
    )

    folder = None
    for folder in remove_overlays(every_environment=arguments.all):
        print(f"Removed {folder}")
    if folder is None:
        print("No overlay to remove.")
    return 0


def export(arguments: Namespace) -> int:
    settings = Settings.from_environment()
    if arguments.release:
        release = parse_release(arguments.release)
        commits = release_commits(arguments.release, arguments.names, settings)
    else:
        torch = InstalledTorch.find()
        release = torch.release
        commits = installed_commits(torch, arguments.names, settings)
    for patch, diffs in commits:
        if not diffs:
            print(f"Left out {patch.name}: already upstream.", file=sys.stderr)
    for file in write_mails(
        arguments.folder, [commit for commit in commits if commit[1]], release
    ):
        print(file)
    return 0


def add(arguments: Namespace) -> int:
    name = store.patch_name(arguments.name or arguments.file.stem)
    patch = store.add(arguments.file, name, InstalledTorch.find())
    paths = dict.fromkeys(change.diff.path for change in patch.changes)
    print(f"Added {name}, which changes {', '.join(paths)}.")
    for kind, names in (
        ("tests and docs", [p for p in patch.left_out if not is_configuration(p)]),
        (
            "lint and CI configuration",
            [p for p in patch.left_out if is_configuration(p)],
        ),
        ("commits with no diff", patch.empty_commits),
    ):
        if names:
            print(f"Left out {kind}: {', '.join(names)}.")
    return 0


def remove(arguments: Namespace) -> int:
    name = store.patch_name(arguments.name)
    store.remove(name)
    print(f"Removed {name}.")
    return 0


def wheel(arguments: Namespace) -> int:
    from torch_patches.fork.wheel import write_wheel  # tqdm is slow to import

    print(write_wheel(arguments.wheel, arguments.output, Settings.from_environment()))
    return 0


def _print(text: str) -> None:
    """Write torch's bytes as they are, whatever the terminal's encoding."""
    sys.stdout.flush()
    sys.stdout.buffer.write(encode(text))
    sys.stdout.buffer.flush()


def _report(shortfall: str) -> int:
    if shortfall:
        print(f"torch-patches: {shortfall}", file=sys.stderr)
    return int(bool(shortfall))
