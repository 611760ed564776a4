"""``torch-patches prove``."""

import argparse
import importlib.util
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from torch_patches.errors import TorchPatchesError, UsageError
from torch_patches.installed import InstalledTorch
from torch_patches.names import select
from torch_patches.proof.formats import FORMATS
from torch_patches.proof.verdicts import FIXES, NOT_NEEDED, Proof, prove
from torch_patches.series import load_own_series


_TEST_LIBRARIES = ("expecttest", "numpy", "pytest")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", metavar="NAME", nargs="*", help="only these patches")
    parser.add_argument("--format", choices=FORMATS, default="text")
    parser.add_argument("-j", "--jobs", type=int, default=1, help="patches at a time")
    parser.add_argument(
        "--quick",
        action="store_true",
        help="run no tests past the first that fails without the patch",
    )


def run(arguments: argparse.Namespace) -> int:
    torch = InstalledTorch.find()
    return report(torch, list(proofs(torch, arguments)), arguments.format)


def proofs(torch: InstalledTorch, arguments: argparse.Namespace) -> Iterator[Proof]:
    if arguments.jobs < 1:
        raise UsageError("--jobs must be 1 or more.")
    patches = load_own_series()
    chosen = select(patches, arguments.names) or patches
    if lacking := [n for n in _TEST_LIBRARIES if not importlib.util.find_spec(n)]:
        raise TorchPatchesError(
            f"the patches' tests need more. Run: pip install {' '.join(lacking)}"
        )
    with ThreadPoolExecutor(arguments.jobs) as pool:
        results = pool.map(
            lambda patch: prove(patch, patches, torch, arguments.quick), chosen
        )
        for count, proof in enumerate(results, 1):
            print(
                f"[{count}/{len(chosen)}] {proof.name}: {proof.verdict}",
                file=sys.stderr,
            )
            yield proof


def report(torch: InstalledTorch, results: list[Proof], style: str) -> int:
    print(FORMATS[style](torch.version, results))
    return int(any(proof.verdict not in (FIXES, NOT_NEEDED) for proof in results))
