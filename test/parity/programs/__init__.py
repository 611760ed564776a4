"""Ordinary programs, by the topic of the patches that they pass through."""

import importlib
import pkgutil

from harness import PROGRAMS


__all__ = ["PROGRAMS"]

for module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{module.name}")
