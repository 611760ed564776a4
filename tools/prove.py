#!/usr/bin/env python3
"""Run each patch's tests on this Python's torch, without the patch and with it.

Exits with 1 if a patch is broken here or does not apply.
"""

import argparse
import json
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

from maintain.proof import FIXES, NOT_NEEDED, Proof, prove
from maintain.records import record, recorded
from torch_patches.errors import TorchPatchesError
from torch_patches.installed import format_release, InstalledTorch
from torch_patches.series import check_names, load_own_series


def as_text(version: str, proofs: list[Proof]) -> str:
    counts = Counter(proof.verdict for proof in proofs)
    rows = [f"{p.verdict:<17}{p.name}\n{'':<19}{p.detail}" for p in proofs]
    summary = ", ".join(f"{verdict}: {count}" for verdict, count in counts.items())
    return "\n".join([f"torch {version}", *rows, summary])


def as_json(version: str, proofs: list[Proof]) -> str:
    return json.dumps(
        {"torch": version, "patches": list(map(asdict, proofs))}, indent=2
    )


def as_markdown(version: str, proofs: list[Proof]) -> str:
    rows = [f"| Patch | On torch {version} | Evidence |", "|---|---|---|"]
    for proof in proofs:
        detail = proof.detail.replace("|", "\\|").replace("<", "&lt;")
        rows.append(f"| `{proof.name}` | {proof.verdict} | {detail} |")
    return "\n".join(rows)


FORMATS = {"text": as_text, "json": as_json, "markdown": as_markdown}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", metavar="NAME", nargs="*", help="only these patches")
    parser.add_argument("--format", choices=FORMATS, default="text")
    parser.add_argument("-j", "--jobs", type=int, default=1, help="patches at a time")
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
    arguments = parser.parse_args()
    if arguments.jobs < 1:
        parser.error("--jobs must be 1 or more")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    torch, patches = InstalledTorch.find(), load_own_series()
    check_names(arguments.names, [patch.name for patch in patches])
    chosen = [p for p in patches if not arguments.names or p.name in arguments.names]
    release, proofs = format_release(torch.release), []
    with ThreadPoolExecutor(arguments.jobs) as pool:
        for proof in pool.map(lambda patch: prove(patch, patches, torch), chosen):
            proofs.append(proof)
            print(
                f"[{len(proofs)}/{len(chosen)}] {proof.name}: {proof.verdict}",
                file=sys.stderr,
            )
            if arguments.record:
                record(proof.name, release, proof.verdict)
    print(FORMATS[arguments.format](torch.version, proofs))
    if not arguments.check:
        return int(any(proof.verdict not in (FIXES, NOT_NEEDED) for proof in proofs))
    unproven = [
        p.name
        for p in proofs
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
