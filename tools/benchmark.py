#!/usr/bin/env python3
"""Run a benchmark from benchmarks/. `NAME --help` tells what it measures.

A benchmark is a module there with a docstring, `add_arguments(parser)` and
`run(arguments)`.
"""

import argparse
import ast
import importlib
import sys
from pathlib import Path


REPOSITORY = Path(__file__).resolve().parents[1]


def summaries() -> dict[str, str]:
    """Each benchmark's first line. None is imported, as some import torch."""
    found = {}
    for path in sorted(REPOSITORY.glob("benchmarks/*.py")):
        module = ast.parse(path.read_bytes(), path)
        functions = {n.name for n in module.body if isinstance(n, ast.FunctionDef)}
        if functions >= {"add_arguments", "run"}:
            found[path.stem] = (ast.get_docstring(module) or "").partition("\n")[0]
    return found


def main() -> None:
    sys.path.append(str(REPOSITORY))
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=layout)
    choices = parser.add_subparsers(metavar="NAME", required=True)
    for choice, summary in summaries().items():
        subparser = choices.add_parser(choice, help=summary, formatter_class=layout)
        if sys.argv[1:2] == [choice]:
            benchmark = importlib.import_module(f"benchmarks.{choice}")
            subparser.description = benchmark.__doc__
            benchmark.add_arguments(subparser)
    arguments = parser.parse_args()
    benchmark.run(arguments)


if __name__ == "__main__":
    main()
