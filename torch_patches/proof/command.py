"""``torch-patches prove``."""

import argparse
import importlib.util
import sys
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from torch_patches.errors import TorchPatchesError, UsageError
from torch_patches.installed import InstalledTorch
from torch_patches.names import select
from torch_patches.patch import Patch
from torch_patches.proof.formats import FORMATS
from torch_patches.proof.verdicts import FIXES, NOT_NEEDED, Proof, prove, prove_together
from torch_patches.series import load_own_series


_TEST_LIBRARIES = ("expecttest", "numpy", "pytest")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", metavar="NAME", nargs="*", help="only these patches")
    parser.add_argument("--format", choices=FORMATS, default="text")
    parser.add_argument("-j", "--jobs", type=int, default=1, help="processes at a time")
    parser.add_argument(
        "--quick",
        action="store_true",
        help="run no tests past the first that fails without the patch",
    )
    parser.add_argument(
        "--together",
        action="store_true",
        help="much faster: run all tests on stock in one process, and those that fail "
        "with the whole series in another",
    )


def run(arguments: argparse.Namespace) -> int:
    torch, patches = InstalledTorch.find(), load_own_series()
    chosen = select(patches, arguments.names) or patches
    results = list(proofs(chosen, patches, torch, arguments))
    return report(torch, results, arguments.format)


def proofs(
    chosen: Sequence[Patch],
    patches: Sequence[Patch],
    torch: InstalledTorch,
    arguments: argparse.Namespace,
) -> Iterator[Proof]:
    jobs = arguments.jobs
    if jobs < 1:
        raise UsageError("--jobs must be 1 or more.")
    if lacking := [n for n in _TEST_LIBRARIES if not importlib.util.find_spec(n)]:
        raise TorchPatchesError(
            f"the patches' tests need more. Run: pip install {' '.join(lacking)}"
        )
    results: Iterable[Proof]
    with ThreadPoolExecutor(jobs) as pool:
        if arguments.together:
            # Neighbours in the series cost alike, so they are dealt out like cards.
            shares = [chosen[start::jobs] for start in range(jobs)]
            done = list(pool.map(lambda s: prove_together(s, patches, torch), shares))
            results = [done[i % jobs][i // jobs] for i in range(len(chosen))]
        else:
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
