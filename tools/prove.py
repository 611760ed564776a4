#!/usr/bin/env python3
"""`torch-patches prove` for this checkout, with the records that the docs show.

Exits with 1 if a patch is broken here or does not apply.
"""

import argparse
import contextlib
import sys

from maintain.records import record, verdicts
from maintain.resilience import hide_backports, in_another_form
from torch_patches.cli.prove import add_arguments, proofs, report
from torch_patches.errors import TorchPatchesError
from torch_patches.prove.verdicts import BROKEN, FIXES
from torch_patches.stack.installed import format_release, InstalledTorch
from torch_patches.stack.names import select
from torch_patches.stack.patch import Patch
from torch_patches.stack.series import load_own_series


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "--record",
        action="store_true",
        help="keep the verdicts for the docs' catalogue",
    )
    mode.add_argument(
        "--check",
        action="store_true",
        help="also fail unless each patch fixes a fault, and is recorded so",
    )
    parser.add_argument(
        "--unseen",
        action="store_true",
        help="hide this release's backports, and fail only if a patch is broken. With "
        "--record or --check this comes second, for just the patches that it changes, "
        "and is not recorded",
    )
    return parser.parse_args()


def prove_as_shipped(
    chosen: list[Patch],
    patches: list[Patch],
    torch: InstalledTorch,
    arguments: argparse.Namespace,
) -> int:
    release, results = format_release(torch.release), []
    for proof in proofs(chosen, patches, torch, arguments):
        results.append(proof)
        if arguments.record:
            record(proof, release)
    status = report(torch, results, arguments.format)
    if not arguments.check:
        return status
    unproven = [
        p.name
        for p in results
        if not p.verdict == FIXES == verdicts(p.name).get(release)
    ]
    if unproven:
        print(f"not proven, or not recorded: {', '.join(unproven)}", file=sys.stderr)
    return int(bool(unproven))


def prove_unseen(
    names: set[str],
    patches: list[Patch],
    torch: InstalledTorch,
    arguments: argparse.Namespace,
) -> int:
    unseen = hide_backports(patches, torch)
    chosen = [patch for patch in unseen if patch.name in names]
    results = list(proofs(chosen, unseen, torch, arguments))
    report(torch, results, arguments.format)
    return int(any(proof.verdict == BROKEN for proof in results))


def main() -> int:
    arguments = parse_arguments()
    torch, patches = InstalledTorch.find(), load_own_series()
    chosen = select(patches, arguments.names) or patches
    names = {patch.name for patch in chosen}
    if arguments.unseen and not (arguments.record or arguments.check):
        return prove_unseen(names, patches, torch, arguments)
    status = prove_as_shipped(chosen, patches, torch, arguments)
    if arguments.unseen:
        names &= in_another_form(patches, torch)
        # Standard output stays one document.
        with contextlib.redirect_stdout(sys.stderr):
            print(f"patches that differ with the backports hidden: {len(names)}")
            if names:
                status |= prove_unseen(names, patches, torch, arguments)
    return status


if __name__ == "__main__":
    try:
        sys.exit(main())
    except TorchPatchesError as error:
        sys.exit(f"prove.py: {error}")
