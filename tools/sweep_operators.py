#!/usr/bin/env python3
"""Compare Inductor on CPU with eager, over PyTorch's database of operators.

It checks the torch that it imports: set TORCH_PATCHES=0 for stock. Results are kept, so
the same command resumes. Exits with 1 if a value, a dtype or a shape is wrong.
"""

import argparse
import collections
import fnmatch
import hashlib
import json
import logging
import sys
import warnings
from pathlib import Path

import torch
from maintain import REPOSITORY
from operators.cases import Case, cases, FAMILIES, family, operators, VARIANTS
from operators.compare import Outcome, VERDICTS, WRONG
from operators.run import lower, run


class Results:
    def __init__(self, state: Path) -> None:
        # An overlay's path is a digest of the series.
        setting = torch.__file__, torch.backends.cpu.get_cpu_capability()
        digest = hashlib.sha256(repr(setting).encode()).hexdigest()[:12]
        state.mkdir(parents=True, exist_ok=True)
        self.file = state / f"{torch.__version__}-{digest}.jsonl"
        self.file.touch()
        rows = map(json.loads, self.file.read_text().splitlines())
        self.outcomes = {name: Outcome(*outcome) for name, *outcome in rows}

    def record(self, case: Case, outcome: Outcome) -> None:
        if outcome.detail:
            outcome = outcome._replace(detail=f"({case.describe()}) {outcome.detail}")
        self.outcomes[case.name] = outcome
        with self.file.open("a") as file:
            print(json.dumps([case.name, *outcome]), file=file)


def sweep(selected: list[Case], results: Results, batch: int, build: bool) -> None:
    # A call of ATen ends a C++ file, so the cases without one are built together.
    waiting: dict[bool, list[Case]] = {False: [], True: []}

    def flush(queue: list[Case]) -> None:
        for case, outcome in run(queue) if queue else ():
            results.record(case, outcome)
        queue.clear()

    for case in selected:
        outcome, calls_aten = lower(case)
        if outcome.verdict != "lowered" or not build:
            results.record(case, outcome)
            continue
        waiting[calls_aten].append(case)
        if len(waiting[calls_aten]) == batch:
            flush(waiting[calls_aten])
    for queue in waiting.values():
        flush(queue)


def summarize(outcomes: dict[str, Outcome]) -> None:
    for verdict in (*WRONG, "error"):
        for name, outcome in outcomes.items():
            if outcome.verdict == verdict:
                print(f"{verdict}: {name} {outcome.detail}")
    counts: dict[str, collections.Counter[str]] = {}
    for name, outcome in outcomes.items():
        counts.setdefault(name.split()[1], collections.Counter())[outcome.verdict] += 1
    print(f"\n| Variant | {' | '.join(VERDICTS)} |\n|---|{'---|' * len(VERDICTS)}")
    for variant, count in counts.items():
        print(f"| {variant} | {' | '.join(str(count[v]) for v in VERDICTS)} |")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="OPERATOR", help="a name or a glob; all by default")
    add("--family", nargs="+", choices=FAMILIES, default=FAMILIES)
    add("--variant", nargs="+", choices=VARIANTS, default=VARIANTS)
    add("--samples", type=int, default=1, help="calls of an operator in each variant")
    add("--batch", type=int, default=48, help="calls in one graph")
    add("--no-build", action="store_true", help="check only dtypes and shapes")
    add(
        "--again",
        action="store_true",
        help="repeat the calls that were wrong or failed",
    )
    add("--state", type=Path, default=REPOSITORY / "build" / "operators")
    arguments = parser.parse_args()
    if min(arguments.samples, arguments.batch) < 1:
        parser.error("--samples and --batch must be at least 1.")
    for pattern in arguments.names:
        if not fnmatch.filter(operators(), pattern):
            parser.error(f"no operator is named {pattern!r}.")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    chosen = [
        op
        for name, op in operators().items()
        if family(op) in arguments.family
        and any(fnmatch.fnmatch(name, pattern) for pattern in arguments.names or "*")
    ]
    results = Results(arguments.state)
    repeat = {*WRONG, "error"} if arguments.again else set()
    if not arguments.no_build:
        repeat.add("lowered")
    outcomes: dict[str, Outcome] = {}
    for variant in arguments.variant:
        selected = [c for op in chosen for c in cases(op, variant, arguments.samples)]
        known = results.outcomes
        new = [c for c in selected if c.name not in known or known[c.name][0] in repeat]
        print(f"{variant}: {len(new)} of {len(selected)} calls to run", flush=True)
        sweep(new, results, arguments.batch, not arguments.no_build)
        outcomes |= {case.name: results.outcomes[case.name] for case in selected}
    summarize(outcomes)
    return any(outcome.verdict in WRONG for outcome in outcomes.values())


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    # OpenMP's threads do not survive a fork.
    torch.set_num_threads(1)
    sys.exit(main())
