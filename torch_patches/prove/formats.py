"""The verdicts as text, JSON or a Markdown table."""

import json
from collections import Counter
from dataclasses import asdict

from torch_patches.prove.verdicts import Proof


def as_text(version: str, proofs: list[Proof]) -> str:
    counts = Counter(proof.verdict for proof in proofs)
    rows = [f"{p.verdict:<17}{p.name}\n{'':<19}{p.detail}" for p in proofs]
    summary = ", ".join(f"{verdict}: {count}" for verdict, count in counts.items())
    return "\n".join([f"torch {version}", *rows, summary])


def as_json(version: str, proofs: list[Proof]) -> str:
    return json.dumps(
        {"torch": version, "patches": list(map(asdict, proofs))}, indent=2
    )


def as_markdown(version: str, proofs: list[Proof]) -> str:
    rows = [f"| Patch | On torch {version} | Evidence |", "|---|---|---|"]
    for proof in proofs:
        detail = proof.detail.replace("|", "\\|").replace("<", "&lt;")
        rows.append(f"| `{proof.name}` | {proof.verdict} | {detail} |")
    return "\n".join(rows)


FORMATS = {"text": as_text, "json": as_json, "markdown": as_markdown}
