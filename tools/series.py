#!/usr/bin/env python3
"""Edit the series with git. CONTRIBUTING.md walks through it."""

import argparse
import sys
from pathlib import Path

from maintain.checkout import check_out, rebase
from maintain.lint import lint
from maintain.new_patch import OWNERS, start_patch
from maintain.resilience import misfits
from maintain.torches import find_torch, TORCH_HELP
from maintain.tree import Tree
from maintain.write_back import write_back
from torch_patches.errors import TorchPatchesError
from torch_patches.stack.names import select
from torch_patches.stack.patch import Patch
from torch_patches.stack.series import load_own_series, with_requirements


def chosen_patches(names: list[str]) -> list[Patch]:
    patches = load_own_series()
    chosen = [patch.name for patch in select(patches, names)]
    return with_requirements(patches, chosen) if names else patches


def run_checkout(arguments: argparse.Namespace) -> None:
    check_out(
        arguments.tree, chosen_patches(arguments.names), find_torch(arguments.torch)
    )
    print(f"Run it with PYTHONPATH={arguments.tree.resolve()}")


def run_new(arguments: argparse.Namespace) -> None:
    start_patch(Tree(arguments.tree), arguments.name, arguments.area)


def run_write(arguments: argparse.Namespace) -> None:
    write_back(Tree(arguments.tree), arguments.names, arguments.refresh)


def run_rebase(arguments: argparse.Namespace) -> None:
    patches, folder = chosen_patches(arguments.names), arguments.tree
    origin, onto = find_torch(arguments.torch), find_torch(arguments.onto)
    tree = Tree(folder) if (folder / ".git").exists() else Tree.create(folder, onto)
    if tree.release != onto.release:
        raise TorchPatchesError(f"{folder} is a tree of another release.")
    rebase(tree, patches, origin)
    print(
        f"Test with PYTHONPATH={tree.folder}, then run `tools/series.py write {folder}`."
    )


def run_lint(arguments: argparse.Namespace) -> None:
    patches = load_own_series()
    chosen = select(patches, arguments.names) or patches
    if problems := list(lint(patches, chosen, find_torch(arguments.torch))):
        raise TorchPatchesError("\n".join(["the series has problems:", *problems]))
    print(f"{len(chosen)} patches, no problem")


def run_fit(arguments: argparse.Namespace) -> None:
    patches = load_own_series()
    for torch in map(find_torch, arguments.torches):
        names = misfits(patches, torch)
        fitting = len(patches) - len(names)
        share = f"{fitting} of {len(patches)} ({fitting / len(patches):.0%})"
        print(f"torch {torch.version}: {share}", *names, sep="\n  left out: ")


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    parsers = {}
    for run, summary in (
        (run_checkout, "make a git tree of a torch, with a commit for each patch"),
        (run_new, "start a patch on top of a tree, from its uncommitted edits if any"),
        (run_write, "write a tree's commits back: as backports if its torch is older"),
        (run_rebase, "make a tree of another release, merging what does not fit"),
        (
            run_lint,
            "check messages, tests, requirements, files, added lines and signatures",
        ),
        (run_fit, "count the patches that fit a release with its backports hidden"),
    ):
        name = run.__name__.removeprefix("run_")
        parsers[name] = commands.add_parser(name, help=summary, description=summary)
        parsers[name].set_defaults(run=run)
    for name in ("checkout", "new", "write", "rebase"):
        parsers[name].add_argument("tree", type=Path, help="the tree's folder")
    for name in ("checkout", "write", "rebase", "lint"):
        parsers[name].add_argument(
            "names", nargs="*", help="only these patches or topics"
        )
    for name in ("checkout", "rebase", "lint"):
        parsers[name].add_argument("--torch", type=Path, help=TORCH_HELP)
    parsers["new"].add_argument(
        "name", metavar="TOPIC/NAME", help="in snake_case; the name can never change"
    )
    parsers["new"].add_argument(
        "--area", choices=OWNERS, default="export", help="who owns its test in PyTorch"
    )
    parsers["write"].add_argument(
        "--refresh",
        action="store_true",
        help="renew context and line numbers that still fit",
    )
    parsers["rebase"].add_argument(
        "--onto",
        type=Path,
        required=True,
        help="the torch to move to; the series must fit --torch",
    )
    parsers["fit"].add_argument("torches", nargs="+", type=Path, help="as for --torch")
    return parser


def main() -> None:
    arguments = make_parser().parse_args()
    try:
        arguments.run(arguments)
    except (TorchPatchesError, OSError) as error:
        sys.exit(f"series.py: {error}")


if __name__ == "__main__":
    main()
