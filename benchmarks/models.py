"""Compare AOTInductor with and without the series on models as people write them.

With no names given, it takes real_models.py, sibling_models.py and each --file.
"""

import argparse

from benchmarks.aoti import compare
from benchmarks.aoti.cases import import_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    compare.add_arguments(parser, [])


def run(options: argparse.Namespace) -> None:
    from benchmarks import real_models, sibling_models

    sources = [*map(import_file, options.file), real_models, sibling_models]
    options.models = options.models or [name for s in sources for name in s.MODELS]
    compare.run(__file__, options)
