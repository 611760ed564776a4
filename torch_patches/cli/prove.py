"""``torch-patches prove``."""

import argparse
import sys
from collections.abc import Iterator, Sequence

from torch_patches.errors import UsageError
from torch_patches.prove.formats import FORMATS
from torch_patches.prove.verdicts import FIXES, NOT_NEEDED, Proof, prove_all
from torch_patches.stack.installed import InstalledTorch
from torch_patches.stack.names import select
from torch_patches.stack.patch import Patch
from torch_patches.stack.series import load_own_series
from torch_patches.user.loading import load_series


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "names", metavar="NAME", nargs="*", help="only these patches or topics"
    )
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
    for patch in select(load_series(), arguments.names):
        if patch.user_file:
            raise UsageError(
                f"{patch.name} is your own patch, which has no test to run."
            )
    chosen = select(patches, arguments.names) or patches
    results = list(proofs(chosen, patches, torch, arguments))
    return report(torch, results, arguments.format)


def proofs(
    chosen: Sequence[Patch],
    patches: Sequence[Patch],
    torch: InstalledTorch,
    arguments: argparse.Namespace,
) -> Iterator[Proof]:
    options = arguments.jobs, arguments.quick, arguments.together
    for count, proof in enumerate(prove_all(chosen, patches, torch, *options), 1):
        print(f"[{count}/{len(chosen)}] {proof.name}: {proof.verdict}", file=sys.stderr)
        yield proof


def report(torch: InstalledTorch, results: list[Proof], style: str) -> int:
    print(FORMATS[style](torch.version, results))
    return int(any(proof.verdict not in (FIXES, NOT_NEEDED) for proof in results))
