"""
Keep the questions that operators ask about strides out of an exported program's guards.

Tracing takes a dynamic size to be at least 2, so an operator that asks whether it is 1
leaves no guard, and the program accepts a 1. A computed size, such as the length of a
convolution's output or ``size // 3``, has no such range. There the same question leaves
a guard, although the code that was traced for the general case serves a 1 too.
"""

import itertools
import weakref
from collections import defaultdict
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, TYPE_CHECKING

import sympy

import torch
from torch._subclasses._tensor_writes import written_nodes
from torch.utils._sympy.functions import Max


if TYPE_CHECKING:
    from .sym_node import SymNode
    from .symbolic_shapes import ShapeEnv


__all__ = [
    "choosing_strides",
    "differs",
    "guards_still_needed",
    "in_example",
    "needs_no_guard",
    "note_branch",
    "note_unguarded",
]

aten = torch.ops.aten
_MAY_COPY = (aten.contiguous, aten.reshape, aten.reshape_as, aten.flatten, aten.ravel)


@dataclass
class _Facts:
    """What held for the example: in Python's branches, and where no guard was left."""

    of_branches: set[sympy.Basic] = field(default_factory=set)
    unguarded: set[sympy.Basic] = field(default_factory=set)


_facts_of: "weakref.WeakKeyDictionary[Any, _Facts]" = weakref.WeakKeyDictionary()


def _facts(shape_env: "ShapeEnv | None") -> _Facts:
    return _facts_of.setdefault(shape_env, _Facts())


def _fact(node: "SymNode") -> sympy.Basic | None:
    if not (torch.compiler.is_exporting() and isinstance(node.hint, bool)):
        return None
    return node.expr if node.hint else sympy.Not(node.expr)


def _orders_dense_strides(fact: sympy.Rel) -> bool:
    """A dense stride is a product of ``Max(1, size)``. Does only a 1 break the fact?"""
    factors = [factor for factor in fact.atoms(Max) if 1 in factor.args]
    if not factors:
        return False
    large = {f: sympy.Dummy(integer=True, nonnegative=True) + 2 for f in factors}
    difference = sympy.expand((fact.lhs - fact.rhs).xreplace(large))
    return fact.func(difference, 0) is sympy.true


def _says_not_one(fact: sympy.Basic) -> bool:
    return isinstance(fact, sympy.Ne) and sympy.S.One in fact.args


def needs_no_guard(node: "SymNode", general_answer: bool | None = None) -> bool:
    """
    Can an operator take the example's answer to a condition without a guard?
    ``general_answer`` is the one whose code serves any size, as in ``guard_or_false``.
    """
    fact = _fact(node)
    if isinstance(fact, sympy.Not) and isinstance(fact.args[0], sympy.Or):
        # Broadcasting asks whether either of two sizes is 1.
        parts = [sympy.Not(part) for part in fact.args[0].args]
        if general_answer is False and all(_says_not_one(part) for part in parts):
            note_unguarded(node)
            return True
    if not isinstance(fact, sympy.Rel):
        return False
    if node.shape_env._maybe_evaluate_static(node.expr) is not None:
        return False
    if fact.lhs.is_number:
        fact = fact.reversed
    skips_special_case = node.hint == general_answer and (
        fact.rel_op == "!=" or (fact.rel_op, fact.rhs) in ((">", 1), (">=", 2))
    )
    if skips_special_case or _says_not_one(fact) or _orders_dense_strides(fact):
        _facts(node.shape_env).unguarded.add(fact)
        return True
    return False


def differs(a: Any, b: Any) -> bool:
    """``a != b``, for a caller whose code for unequal sizes serves equal ones too."""
    unequal = a != b
    if isinstance(unequal, torch.SymBool) and _fact(unequal.node) is not None:
        # bool() would note it as a branch of the model.
        return needs_no_guard(unequal.node, True) or bool(unequal.node.evaluate())
    return bool(unequal)


def in_example(order: Any) -> Any:
    """Whether two strides have this order in the example. Any order is a valid choice."""
    if isinstance(order, torch.SymBool) and _fact(order.node) is not None:
        return order.node.hint
    return order


def choosing_strides(shape_env: "ShapeEnv | None") -> AbstractContextManager[None]:
    """For a call that picks a memory format, and decides nothing else."""
    if shape_env is not None and torch.compiler.is_exporting():
        return shape_env.suppress_guards()
    return nullcontext()


def note_unguarded(node: "SymNode") -> None:
    if node.shape_env._maybe_evaluate_static(node.expr) is None:
        _facts(node.shape_env).unguarded.add(_fact(node))


def _is_inside_operator() -> bool:
    """While an operator of a traced model runs, the tracer is off the stack."""
    from . import proxy_tensor

    is_tracing = proxy_tensor._CURRENT_MAKE_FX_TRACER is not None
    return is_tracing and proxy_tensor.get_proxy_mode() is None


def note_branch(node: "SymNode") -> None:
    if (fact := _fact(node)) is not None and not _is_inside_operator():
        _facts(node.shape_env).of_branches.add(fact)


def guards_still_needed(
    shape_env: "ShapeEnv", graph: torch.fx.Graph
) -> list[sympy.Basic]:
    if _facts(shape_env).unguarded and _write_tells_copy_from_view(graph):
        facts = map(shape_env.replace, _facts(shape_env).unguarded)
        return sorted((fact for fact in facts if fact.free_symbols), key=str)
    return _guards_for_branches(shape_env)


def _write_tells_copy_from_view(graph: torch.fx.Graph) -> bool:
    """At a size of 1, ``contiguous`` and ``reshape`` may give a view, and no copy."""

    def memory(nodes: Any) -> set[object]:
        values = (node.meta.get("val") for node in nodes)
        dense = (t for t in values if torch.is_tensor(t) and torch._C._has_storage(t))
        return {t.untyped_storage()._cdata for t in dense}

    twins: defaultdict[object, set[object]] = defaultdict(set)
    stale: set[object] = set()
    for node in graph.nodes:
        if stale & memory(node.all_input_nodes):
            return True
        if getattr(node.target, "overloadpacket", None) in _MAY_COPY:
            for a, b in itertools.permutations(memory([node, node.args[0]]), 2):
                twins[a].add(b)
        stale.update(*(twins[written] for written in memory(written_nodes(node))))
    return bool(stale & memory(graph.find_nodes(op="placeholder")))


def _guards_for_branches(shape_env: "ShapeEnv") -> list[sympy.Basic]:
    """
    ``if size > 1`` gets its answer from the size's range, with no guard. Where an
    operator's guard would have kept a 1 from the wrong branch, it must still stay out.
    """

    def failing_at_one(facts: set[sympy.Basic]) -> set[sympy.Symbol]:
        return {
            size
            for fact in map(shape_env.replace, facts)
            for size in fact.free_symbols
            if _fails_at_one(fact, size)
        }

    facts = _facts(shape_env)
    sizes = failing_at_one(facts.unguarded)
    if sizes:
        sizes &= failing_at_one(facts.of_branches)
    return [sympy.Ne(size, 1) for size in sorted(sizes, key=str)]


def _fails_at_one(fact: sympy.Basic, size: sympy.Symbol) -> bool:
    try:
        return fact.xreplace({size: sympy.S.One}) is sympy.false
    except (ZeroDivisionError, ValueError, AssertionError):
        return False  # An operator, such as Mod, is not defined there.
