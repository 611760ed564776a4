"""Plant faults in tiny public architectures, and count those that `check` finds.

Each fault is in the program alone. Each architecture is first checked without one,
and has to be right, so that what is found is the fault.
"""

import argparse
import copy
import re
import sys
import time

from planted_faults import build, Fault, FAULTS
from tqdm import tqdm

import torch
import torch_patches
from architectures.example import Example
from torch_patches.checker.report import Report


def check(example: Example, **options: object) -> Report:
    model, args, kwargs, shapes = example
    return torch_patches.check(
        model,
        args,
        kwargs,
        dynamic_shapes=shapes,
        steps=[],
        **options,  # type: ignore[arg-type]
    )


def check_with(fault: Fault) -> Report:
    example = build(fault.architecture)
    if not fault.in_copy:
        fault.plant(example.model.get_submodule(fault.module))
        return check(example)
    model, args, kwargs, shapes = example
    other = copy.deepcopy(model)
    with torch.no_grad():
        fault.plant(other.get_submodule(fault.module))
    program = torch.export.export(other, args, kwargs, dynamic_shapes=shapes)
    return check(example, program=program)


def is_located(fault: Fault, report: Report) -> bool:
    """Whether the report names the submodule, or one inside it."""
    notes = "".join(report.cells["module"].notes)
    named = re.match(r"first differs in (?:(\S+) \()?", notes)
    inside = f"{fault.module}.".lstrip(".")
    return named is not None and f"{named[1] or ''}.".startswith(inside)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "words", nargs="*", help="only the faults with these in their name"
    )
    parser.add_argument("--reports", action="store_true", help="print each report")
    arguments = parser.parse_args()
    faults = [f for f in FAULTS if any(w in f.name for w in arguments.words or [""])]
    if not faults:
        parser.error("no fault has such a name")
    for name in dict.fromkeys(fault.architecture for fault in faults):
        if not (report := check(build(name))):
            sys.exit(f"{name} fails without a fault:\n{report}")
    print("| Fault | Architecture | Verdict | First seen | Submodule named |")
    print("|---" * 5 + "|")
    found = located = on_example = 0
    for fault in tqdm(faults, disable=None, leave=False):
        report = check_with(fault)
        cell = report.cells["module"]
        if cell.verdict == "skipped":
            sys.exit(f"{fault.name} cannot be exported:\n{report}")
        trial = re.split(r": |, which", cell.detail)[0]
        is_named = is_located(fault, report)
        found, located = found + (not cell.passes), located + is_named
        on_example += trial == "on the example"
        row = fault.name, fault.architecture, cell.verdict, trial, "yes" * is_named
        tqdm.write(f"| {' | '.join(row)} |" + f"\n{report}" * arguments.reports)
    print(
        f"\nFound {found} of {len(faults)}, of which the example shows {on_example}. "
        f"The submodule is named for {located}. It took {time.process_time():.0f} s of CPU."
    )
    return int(found < len(faults))


if __name__ == "__main__":
    sys.exit(main())
