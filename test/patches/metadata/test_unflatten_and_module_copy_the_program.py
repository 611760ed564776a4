# Owner(s): ["oncall: export"]
import torch
from torch.export import export, unflatten
from torch.testing._internal.common_utils import run_tests, TestCase


class Branching(torch.nn.Module):
    def forward(self, x):
        x.topk(1)
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))


class Effectful(torch.nn.Module):
    def forward(self, x):
        torch.ops.aten._print("")
        return torch.ops.copy_the_program.traced(x)


def describe(ep):
    modules = list(ep.graph_module.modules())
    return (
        str(ep.graph_signature),
        [str(module.graph) for module in modules],
        [sorted(module.meta) for module in modules],
    )


class TestUnflattenAndModuleCopyTheProgram(TestCase):
    def test_effect_tokens_stay(self):
        from torch._higher_order_ops.effects import _EffectType, _register_effectful_op

        with torch.library._scoped_library("copy_the_program", "FRAGMENT") as lib:
            lib.define("traced(Tensor x) -> Tensor")
            lib.impl("traced", torch.clone, "CompositeExplicitAutograd")
            op = torch.ops.copy_the_program.traced.default
            _register_effectful_op(op, _EffectType.ORDERED)
            x = torch.randn(2)
            ep = export(Effectful(), (x,)).run_decompositions({})
            self.assertEqual(len(ep.graph_signature.input_tokens), 1)
            before = describe(ep)
            for step in (unflatten, torch.export.ExportedProgram.module):
                self.assertEqual(step(ep)(x), x)
                self.assertEqual(describe(ep), before)
                ep.validate()

    def test_dead_nodes_stay(self):
        ep = export(Branching(), (torch.ones(2),))
        before = describe(ep)
        unflatten(ep)
        self.assertEqual(describe(ep), before)

    def test_editing_the_result_leaves_the_program_alone(self):
        x = torch.ones(2)
        ep = export(Branching(), (x,))
        ep.graph_module.meta["custom"] = {"passes": []}
        before = describe(ep)
        for module in (ep.module(), unflatten(ep)):
            module.meta["custom"]["passes"].append("swap")
            branch = module.true_graph_0
            list(branch.graph.nodes)[1].target = torch.ops.aten.exp.default
            branch.recompile()
            self.assertEqual(module(x), x.exp())
            self.assertEqual(describe(ep), before)
            self.assertEqual(ep.graph_module.meta["custom"], {"passes": []})

    def test_module_shares_the_weights(self):
        ep = export(torch.nn.Linear(2, 2), (torch.ones(2),))
        self.assertIs(ep.module().weight, ep.state_dict["weight"])


if __name__ == "__main__":
    run_tests()
