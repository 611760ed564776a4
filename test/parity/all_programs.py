"""The programs of every `*_programs.py` in this folder, which register when imported."""

import importlib
from pathlib import Path

from parity_programs import PROGRAMS


__all__ = ["PROGRAMS"]

for file in sorted(Path(__file__).parent.glob("*_programs.py")):
    importlib.import_module(file.stem)
