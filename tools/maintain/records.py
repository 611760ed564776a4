"""The recorded proofs: for each patch, its verdict on each release, and stock's error."""

import json
import re
from typing import Any

from torch_patches.prove.verdicts import FIXES, Proof
from torch_patches.stack.installed import parse_release
from torch_patches.stack.series import DATA, series_topics


FILE = DATA / "proofs.json"
# What differs from run to run, or from machine to machine.
_INCIDENTAL = re.compile(r"0x[0-9a-f]+|(?<![\w:/.])/[\w.-]+/\S*")
_ADVICE = re.compile(
    r" (While executing|Set TORCHDYNAMO|from user code|consider using|Caused by).*"
)


def _records() -> dict[str, Any]:
    return json.loads(FILE.read_text(encoding="utf-8")) if FILE.exists() else {}


def verdicts(name: str) -> dict[str, str]:
    return _records().get(name, {}).get("verdicts", {})


def stock_error(name: str) -> str:
    return _records().get(name, {}).get("error", "")


def record(proof: Proof, release: str) -> None:
    records = _records()
    entry = records.setdefault(proof.name, {"verdicts": {}})
    entry["verdicts"][release] = proof.verdict
    affected = [r for r, verdict in entry["verdicts"].items() if verdict == FIXES]
    if (
        proof.error
        and proof.verdict == FIXES
        and release == max(affected, key=parse_release)
    ):
        entry["error"] = _INCIDENTAL.sub("...", _ADVICE.sub("", proof.error))[:200]
    # A line for each patch, so that two people's records merge.
    lines = [
        f"  {json.dumps(name)}: {json.dumps(records[name], sort_keys=True)}"
        for name in sorted(records.keys() & series_topics().keys())
    ]
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
