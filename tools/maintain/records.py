"""The recorded verdicts: docs/proofs/NAME.json maps each release to one."""

import json

from maintain import REPOSITORY


FOLDER = REPOSITORY / "docs" / "proofs"


def recorded(name: str) -> dict[str, str]:
    file = FOLDER / f"{name}.json"
    return json.loads(file.read_text()) if file.exists() else {}


def record(name: str, release: str, verdict: str) -> None:
    verdicts = recorded(name) | {release: verdict}
    FOLDER.mkdir(parents=True, exist_ok=True)
    (FOLDER / f"{name}.json").write_text(
        json.dumps(verdicts, indent=2, sort_keys=True) + "\n"
    )
