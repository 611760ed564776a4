"""Compare AOTInductor with and without the series on synthetic split/cat models.

Other names are heads, c2f, shufflenet, densenet and llama, which should not change.
"""

import argparse

from benchmarks.aoti import compare


def add_arguments(parser: argparse.ArgumentParser) -> None:
    families = ["act512", "stack128", "regroup128", "tower26", "steps50"]
    compare.add_arguments(parser, families)


def run(options: argparse.Namespace) -> None:
    compare.run(__file__, options)
