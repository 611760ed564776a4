"""The existing functions of torch whose parameters a patch changes.

Other libraries wrap and replace torch's functions, private ones included. A patch
that must change one gives the reason in a trailer, ``Signature: NAME REASON``.
"""

import ast
import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from torch_patches.stack.plan import Outcome, Source


_Signatures = dict[str, list[str]]  # Overloads and properties share a name.


@dataclass(frozen=True)
class Change:
    patch: str
    path: str
    function: str
    before: str
    after: str
    reason: str

    def __str__(self) -> str:
        return f"{self.patch}: {self.path}: {self.function}{self.before} {self.after}"


def changes(outcomes: Sequence[Outcome], stock: Source) -> Iterator[Change]:
    for outcome in outcomes:
        reasons = _reasons(outcome)
        for path, text in outcome.after.items():
            if not path.endswith(".py"):
                continue
            existing = _signatures(stock.read(path))
            before, after = _signatures(outcome.before[path]), _signatures(text)
            for name in before:
                lost = [s for s in before[name] if s not in after.get(name, [])]
                if lost and name in existing:
                    now = f"becomes {after[name][-1]}" if name in after else "is gone"
                    reason = reasons.get(name, "")
                    yield Change(outcome.patch.name, path, name, lost[0], now, reason)


def _reasons(outcome: Outcome) -> dict[str, str]:
    trailers = (v.partition(" ") for v in outcome.patch.message.values("Signature"))
    return {name: reason.strip() for name, _, reason in trailers}


@functools.cache
def _signatures(text: str | None) -> _Signatures:
    """Of functions and methods. Those inside a function are out of anyone's reach."""
    found: _Signatures = defaultdict(list)

    def visit(parent: ast.AST, prefix: str) -> None:
        for node in ast.iter_child_nodes(parent):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                found[prefix + node.name].append(_parameters(node.args))
            elif isinstance(node, ast.ClassDef):
                visit(node, f"{prefix}{node.name}.")
            elif not isinstance(node, ast.expr):
                visit(node, prefix)

    visit(ast.parse(text or ""), "")
    return dict(found)


def _parameters(arguments: ast.arguments) -> str:
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None  # no caller can tell
    return f"({ast.unparse(arguments)})"
