# Owner(s): ["oncall: export"]

import torch
from torch._export.pass_base import _ExportPassBaseDeprecatedDoNotUse as Pass
from torch.export import export, unflatten
from torch.fx.passes.infra.pass_base import PassResult
from torch.testing._internal.common_utils import run_tests, TestCase


aten = torch.ops.aten


class Inner(torch.nn.Module):
    def forward(self, x):
        return (x.unbind(0)[1].neg() + 1).neg().clone()


class Outer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = Inner()

    def forward(self, x):
        return self.inner(x.unbind(0)[1].neg()).neg() * 3


class Stateful(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2))
        self.layers[1].weight = self.layers[0].weight
        self.unused = torch.nn.Parameter(torch.ones(1))
        self.register_buffer("saved", torch.ones(2))
        self.register_buffer("cache", torch.ones(2), persistent=False)
        self.constant = torch.ones(2)

    def forward(self, x):
        x = self.layers(x) + self.saved + self.cache + self.constant
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))


class Increment(torch.nn.Module):
    def forward(self, input):
        return input.add_(1) * 2


class TripleNegation(Pass):
    def call_operator(self, op, args, kwargs, meta):
        for _ in range(2 if op is aten.neg.default else 0):
            args = (super().call_operator(op, args, kwargs, meta),)
        return super().call_operator(op, args, kwargs, meta)


class NegationToProduct(Pass):
    def call_operator(self, op, args, kwargs, meta):
        if op is aten.neg.default:
            op, args = aten.mul.Tensor, (args[0], -1)
        return super().call_operator(op, args, kwargs, meta)


class DropClone(Pass):
    def call_operator(self, op, args, kwargs, meta):
        if op is aten.clone.default:
            return args[0]
        return super().call_operator(op, args, kwargs, meta)


def rename_in_place(gm):
    for node in gm.graph.nodes:
        if node.op == "call_function":
            node.name += "_renamed"
    return PassResult(gm, True)


def negation_to_product_in_place(gm):
    for node in gm.graph.find_nodes(op="call_function", target=aten.neg.default):
        with gm.graph.inserting_before(node):
            product = gm.graph.call_function(aten.mul.Tensor, (node.args[0], -1))
        node.replace_all_uses_with(product, propagate_meta=True)
        gm.graph.erase_node(node)
    return PassResult(gm, True)


def names(gm):
    return [(node.name, node.target) for node in gm.graph.nodes]


class TestPassKeepsNames(TestCase):
    def test_attributes(self):
        x = torch.randn(2)
        gm = export(Stateful(), (x,)).module(check_guards=False)
        new = Pass()(gm).graph_module
        self.assertEqual(list(new.state_dict()), list(gm.state_dict()))
        self.assertEqual(dict(new.named_buffers()), dict(gm.named_buffers()))
        self.assertEqual(names(new), names(gm))
        self.assertEqual(new(x), gm(x))

    def test_state_that_a_pass_stops_reading_is_dropped(self):
        class DropBias(Pass):
            def call_operator(self, op, args, kwargs, meta):
                return super().call_operator(op, args[:2], kwargs, meta)

        x = torch.randn(2)
        gm = export(torch.nn.Linear(2, 2), (x,)).module(check_guards=False)
        self.assertEqual(list(DropBias()(gm).graph_module.state_dict()), ["weight"])
        self.assertEqual(list(gm.state_dict()), ["weight", "bias"])

    def test_preserved_signature(self):
        x = torch.randn(2, 2, 3)
        for passes in (
            [Pass()],
            [TripleNegation()],
            [NegationToProduct()],
            [DropClone()],
            [rename_in_place],
            [negation_to_product_in_place],
            [TripleNegation(), DropClone(), negation_to_product_in_place, Pass()],
            [rename_in_place, NegationToProduct(), rename_in_place, DropClone()],
        ):
            ep = export(Outer(), (x,), preserve_module_call_signature=("inner",))
            new = ep._transform_do_not_use(*passes)
            self.assertEqual(new.graph_module._replace_hooks, [])
            module = unflatten(new)
            self.assertEqual(module(x), Outer()(x))
            self.assertEqual(module.inner(x[0]), Inner()(x[0]))

    def test_submodule_that_a_pass_empties(self):
        class Copy(torch.nn.Module):
            def forward(self, x):
                return x.clone()

        model, x = Outer(), torch.randn(2, 3)
        model.inner = Copy()
        ep = export(model, (x,), preserve_module_call_signature=("inner",))
        self.assertEqual(unflatten(ep._transform_do_not_use(DropClone()))(x), model(x))

    def test_new_nodes_take_no_old_name(self):
        ep = export(Outer(), (torch.randn(2, 2, 3),))
        new = ep._transform_do_not_use(NegationToProduct())
        (product,) = new.graph.output_node().args[0]
        self.assertEqual(product.name, "mul")

    def test_mutated_input(self):
        class RenameInputs(Pass):
            def placeholder(self, name, arg, meta):
                return super().placeholder("x", arg, meta)

        ep = export(Increment(), (torch.zeros(2),)).run_decompositions({})
        for transform, name in ((Pass(), "input"), (RenameInputs(), "x")):
            new, x = ep._transform_do_not_use(transform), torch.zeros(2)
            self.assertEqual(new.graph_signature.user_inputs_to_mutate, {"add": name})
            self.assertEqual(new.module()(x), torch.full((2,), 2.0))
            self.assertEqual(x, torch.ones(2))


if __name__ == "__main__":
    run_tests()
