"""The steps that a program can go through, each checked against the tag contract."""

import copy
import itertools
import operator
import re
from collections import defaultdict

from helpers import save_and_load

import torch
import torch.utils._pytree as pytree
from torch.export import export, ExportedProgram, unflatten
from torch.fx.graph_module import _get_attr


REGIONS = ("wrap_with_set_grad_enabled", "wrap_with_autocast")


def root(program):
    return program.graph_module if isinstance(program, ExportedProgram) else program


def graphs(program):
    return [module for module in root(program).modules() if hasattr(module, "graph")]


def owners(program):
    """All that can have a tag: the top module and the nodes of every graph."""
    return [root(program), *(n for m in graphs(program) for n in m.graph.nodes)]


def tag_of(owner):
    return owner.meta.get("custom") or None


def place_of_call(node):
    if node.target is operator.getitem:
        return f"{place_of_call(node.args[0])}[{node.args[1]}]"
    return str(node.target)


def places(program, describe=place_of_call):
    """Maps what a node is, in words that outlast a step, to such nodes in order."""
    found = defaultdict(list, {"module": [root(program)]})
    specs = program.graph_signature.input_specs if program is not root(program) else []
    state = {s.arg.name: s.target for s in specs if s.kind.name != "USER_INPUT"}

    def visit(module, path, within):
        for node in module.graph.nodes:
            if node.op == "call_module" and node.target != "_guards_fn":
                visit(_get_attr(module, node.target), f"{path}{node.target}.", within)
            elif node.op == "call_function":
                found[within + describe(node)].append(node)
            elif node.op == "get_attr":
                value = _get_attr(module, node.target)
                if isinstance(value, torch.fx.GraphModule):
                    inside = f"{within}{next(iter(node.users)).target}/"
                    found[f"{inside}graph"].append(node)
                    visit(value, "", inside)
                else:
                    found[
                        f"state {within}" + re.sub(r"@\d+", "", path + node.target)
                    ].append(node)
            elif node.op == "placeholder" and not within and node.name in state:
                found[f"state {state[node.name]}"].append(node)
            elif node.op != "call_module" and not path:
                found[within + node.op].append(node)

    visit(root(program), "", "")
    return found


def snapshot(program):
    return (
        str(getattr(program, "graph_signature", None)),
        [
            (str(module.graph), sorted(getattr(module, "meta", ())))
            for module in graphs(program)
        ],
        [(sorted(owner.meta), repr(tag_of(owner))) for owner in owners(program)],
    )


def mutable_parts(value):
    if isinstance(value, (dict, list)):
        yield id(value)
    if isinstance(value, (dict, list, tuple)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from mutable_parts(item)


def check_nothing_shared(*programs):
    parts = [
        part
        for program in programs
        for owner in owners(program)
        for part in mutable_parts(tag_of(owner))
    ]
    assert len(parts) == len(set(parts)), "a tag is shared"


def is_unread_state(place, nodes):
    return place.startswith("state") and not any(node.users for node in nodes)


def is_dead(node):
    if getattr(node, "op", None) != "call_function" or node.is_impure():
        return False
    return all(map(is_dead, node.users))


def check_places(source, result, wanted=lambda place: True, describe=place_of_call):
    before, after = places(source, describe), places(result, describe)
    for place in filter(wanted, sorted({*before, *after})):
        old, new = before[place], after[place]
        if is_unread_state(place, old) and (not new or any(n.users for n in new)):
            # It was dropped, or it is tied to a weight that is now read by its name.
            continue
        if place.startswith("state") and old:
            # Each module that reads the state has a get_attr of its own.
            old = old[:1] * len(new) or old
        if len(old) != len(new):
            dead = [tag_of(node) for node in old if is_dead(node)]
            old, new = (
                [
                    n
                    for n in nodes
                    if tag_of(n) and not (is_dead(n) and tag_of(n) in dead)
                ]
                for nodes in (old, new)
            )
        expected, actual = [tag_of(n) for n in old], [tag_of(n) for n in new]
        assert actual == expected, f"{place}: {expected} became {actual}"


def check_unflattened(source, result):
    # A getitem may end up in another module than the operator that it reads.
    check_places(source, result, describe=lambda node: str(node.target))


def check_decomposed(source, result):
    """FX's provenance, which tags do not rely on, says what each operator replaced."""
    boundary = ("module", "placeholder", "output")
    check_places(source, result, lambda p: p in boundary or p.startswith("state"))

    region_tags = {}
    for module in graphs(source):
        for node in module.graph.nodes:
            if str(node.target) in REGIONS:
                body = next(a for a in node.all_input_nodes if a.op == "get_attr")
                inherited = tag_of(node) or region_tags.get(module.graph)
                region_tags[_get_attr(module, body.target).graph] = inherited
    by_name = defaultdict(list)
    for node in owners(source)[1:]:
        by_name[node.name, str(node.target)].append(node)

    for node in owners(result)[1:]:
        if not isinstance(node.meta.get("val"), torch.Tensor):
            continue
        if node.op != "call_function" or node.meta.get("is_functional_regenerated"):
            continue
        origins = node.meta.get("from_node", [])[-1:]
        old = [n for origin in origins for n in by_name[origin.name, origin.target]]
        if node.target is operator.getitem and old:
            results = [
                user
                for parent in old
                for user in parent.users
                if user.target is operator.getitem and user.args[1] == node.args[1]
            ]
            same_op = any(parent.target == node.args[0].target for parent in old)
            old = results if same_op else old + results
        allowed = [tag_of(n) or region_tags.get(n.graph) for n in old] or [None]
        assert tag_of(node) in allowed, f"{node}: {tag_of(node)} is not in {allowed}"


class Chain:
    """Holds a program, and checks each step that is applied to it."""

    def __init__(self, model, args, dynamic_shapes=None, strict=False):
        self.args, self.dynamic_shapes = args, dynamic_shapes
        self.model = model
        self.ids = itertools.count()
        self.program = self.export(copy.deepcopy(model), strict)

    def export(self, module, strict):
        args = copy.deepcopy(self.args)
        return export(module, args, dynamic_shapes=self.dynamic_shapes, strict=strict)

    def tag(self, choose=lambda: True):
        for owner in owners(self.program):
            if choose():
                owner.meta["custom"] = {"id": next(self.ids), "path": ([{0: "a"}],)}

    def apply(self, step, source, check=check_places):
        before = snapshot(source)
        result = step(source)
        assert snapshot(source) == before, "the source changed"
        check(source, result)
        check_nothing_shared(source, result)
        return result

    @torch.no_grad()
    def check_outputs(self, module):
        """Runs ``module``, and then undoes what that did to its buffers."""
        saved = [(buffer, buffer.clone()) for buffer in module.buffers()]
        args, eager_args = copy.deepcopy(self.args), copy.deepcopy(self.args)
        actual = pytree.tree_leaves(module(*args))
        expected = pytree.tree_leaves(copy.deepcopy(self.model)(*eager_args))
        torch.testing.assert_close(
            (actual, args), (expected, eager_args), rtol=1e-4, atol=1e-4
        )
        for buffer, value in saved:
            buffer.copy_(value)

    def advance(self, step, source, check=check_places):
        self.program = self.apply(step, source, check)
        self.check_outputs(self.program.module())

    def copy(self):
        self.advance(copy.deepcopy, self.program)

    def save_and_load(self):
        self.advance(save_and_load, self.program)

    def decompose(self, table=None):
        step = lambda ep: ep.run_decompositions(table)
        self.advance(step, self.program, check_decomposed)

    def reexport(self, strict):
        module = self.apply(ExportedProgram.module, self.program)
        self.advance(lambda source: self.export(source, strict), module)

    def unflatten(self):
        module = self.apply(unflatten, self.program, check_unflattened)
        self.check_outputs(module)
        return module

    def reexport_unflattened(self):
        module = self.unflatten()
        if any("@" in name for name, _ in module.named_modules()):
            return  # Export takes the name of a second call for that of a module.
        # Its forward takes *args, so the dynamic shapes gain a level.
        shapes = self.dynamic_shapes and (self.dynamic_shapes,)
        step = lambda m: export(m, copy.deepcopy(self.args), dynamic_shapes=shapes)
        self.advance(step, module, check_unflattened)
