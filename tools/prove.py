#!/usr/bin/env python3
"""`torch-patches prove` for this checkout, with the records that the docs show.

Exits with 1 if a patch is broken here or does not apply.
"""

import argparse
import sys

from maintain.records import record, recorded
from torch_patches.errors import TorchPatchesError
from torch_patches.installed import format_release, InstalledTorch
from torch_patches.proof.command import add_arguments, proofs, report
from torch_patches.proof.verdicts import FIXES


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
    return parser.parse_args()


def main() -> int:
    arguments, torch = parse_arguments(), InstalledTorch.find()
    release, results = format_release(torch.release), []
    for proof in proofs(torch, arguments):
        results.append(proof)
        if arguments.record:
            record(proof.name, release, proof.verdict)
    status = report(torch, results, arguments.format)
    if not arguments.check:
        return status
    unproven = [
        p.name
        for p in results
        if not p.verdict == FIXES == recorded(p.name).get(release)
    ]
    if unproven:
        print(f"not proven, or not recorded: {', '.join(unproven)}", file=sys.stderr)
    return int(bool(unproven))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except TorchPatchesError as error:
        sys.exit(f"prove.py: {error}")
