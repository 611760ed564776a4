"""What the command asks of one run of the script."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path


EVENTS = "events.jsonl"
_JOB = "job.json"


@dataclass
class Job:
    script: str
    arguments: list[str]
    steps: list[str]
    max_size: int
    max_inputs: int
    inputs: str | None = None
    #: Check these programs alone, and end the script after the last.
    only: list[str] = field(default_factory=list)

    def write(self, folder: Path) -> None:
        (folder / _JOB).write_text(json.dumps(asdict(self)))

    @classmethod
    def read(cls, folder: Path) -> "Job":
        return cls(**json.loads((folder / _JOB).read_text()))
