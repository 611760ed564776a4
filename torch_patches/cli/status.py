"""The report of ``torch-patches status``, as data and as text."""

import os
import sys
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from torch_patches.diff.matching import Mismatch
from torch_patches.hook import TorchFinder
from torch_patches.overlay import roots
from torch_patches.overlay.lookup import Overlay, why_never_overlaid
from torch_patches.stack.installed import format_release, InstalledTorch
from torch_patches.stack.plan import Outcome, Plan
from torch_patches.user import folders as user_folders


_LABELS = {"upstream": "already upstream"}


def status_data(
    torch: InstalledTorch,
    plan: Plan,
    overlay: Overlay | None,
    problems: Iterable[str] = (),
) -> dict[str, Any]:
    return {
        "torch": {"version": torch.version, "path": torch.folder},
        "hook": TorchFinder in sys.meta_path,
        "overlay": overlay.torch_folder if overlay else None,
        "patches": [_patch_data(outcome) for outcome in plan.outcomes],
        "problems": list(problems),
    }


def set_up_problems(
    torch: InstalledTorch, plan: Plan, overlay: Overlay | None
) -> Iterator[str]:
    """Why ``import torch`` would lack patches that fit."""
    yield from user_folders.problems()
    if not plan.files:
        return
    if reason := why_never_overlaid(torch):
        yield reason
        return
    if TorchFinder not in sys.meta_path:
        yield (
            "The import hook is not installed, so `import torch` gives stock torch. "
            "Install this package into the environment with pip or uv, or call "
            "torch_patches.activate() before `import torch`."
        )
    if overlay is None:
        reasons = [_why_unusable(root, torch) for root in roots.overlay_roots()]
        if all(reasons):
            yield f"The overlay cannot be built ({'; '.join(reasons)}). Set TORCH_PATCHES_CACHE."


def _why_unusable(root: str, torch: InstalledTorch) -> str:
    existing = next(p for p in (Path(root), *Path(root).parents) if p.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        return f"{existing} is not a writable folder"
    return roots.exposure(root, torch.folder) or ""


def _patch_data(outcome: Outcome) -> dict[str, Any]:
    return {
        "name": outcome.patch.name,
        "subject": outcome.patch.message.subject,
        "topic": outcome.patch.topic or None,
        "state": outcome.state,
        "reason": outcome.reason or None,
        "backport": format_release(outcome.backport) if outcome.backport else None,
        "user": outcome.patch.user_file is not None,
        "conflict": _conflict_data(outcome.mismatch) if outcome.mismatch else None,
    }


def _conflict_data(mismatch: Mismatch) -> dict[str, Any]:
    line, text = mismatch.nearest() or (None, None)
    return {
        "file": mismatch.path,
        "hunk": mismatch.number,
        "expected": "".join(mismatch.expected),
        "nearest_line": line,
        "nearest": text,
    }


def status_text(data: dict[str, Any]) -> str:
    lines = [f"torch {data['torch']['version']} in {data['torch']['path']}"]
    lines += data.get("problems", [])
    topic = ""
    for patch in data["patches"]:
        if patch["topic"] != topic:
            topic = patch["topic"]
            lines += ["", topic or "your own"]
        notes = [
            "yours" if patch["user"] else "",
            f"backport {patch['backport']}" if patch["backport"] else "",
            patch["reason"],
        ]
        note = f" ({'; '.join(filter(None, notes))})" if any(notes) else ""
        label = _LABELS.get(patch["state"], patch["state"])
        lines.append(f"  {label:<17}{patch['name']}{note}")
        if patch["conflict"]:
            lines += _conflict_lines(patch["conflict"])
    counts = Counter(patch["state"] for patch in data["patches"])
    summary = (f"{n} {_LABELS.get(state, state)}" for state, n in counts.items())
    return "\n".join([*lines, "", ", ".join(summary) or "no patches"])


def _conflict_lines(conflict: dict[str, Any]) -> list[str]:
    passages = {
        "expected:": conflict["expected"],
        f"nearest, at line {conflict['nearest_line']}:": conflict["nearest"],
    }
    return [
        f"      {title}\n{textwrap.indent(text.rstrip(), '      | ', lambda _: True)}"
        for title, text in passages.items()
        if text
    ]
