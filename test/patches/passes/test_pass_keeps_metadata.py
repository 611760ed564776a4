# Owner(s): ["oncall: export"]

import io

from helpers import Variadic

import torch
from torch._export.pass_base import _ExportPassBaseDeprecatedDoNotUse as Pass
from torch.export import Dim, export
from torch.fx.passes.shape_prop import _extract_tensor_metadata
from torch.testing._internal.common_utils import run_tests, TestCase


aten = torch.ops.aten


class InDouble(Pass):
    def call_operator(self, op, args, kwargs, meta):
        if op in (aten.exp.default, aten.nonzero.default):
            cast = {"dtype": torch.float64}
            args = (super().call_operator(aten._to_copy.default, args, cast, meta),)
        return super().call_operator(op, args, kwargs, meta)


def find(ep, target):
    (node,) = ep.graph.find_nodes(op="call_function", target=target)
    return node


class TestPassKeepsMetadata(TestCase):
    def test_data_dependent_sizes(self):
        ep = export(Variadic(lambda x: x.nonzero() + 1), (torch.ones(4),))
        size = find(ep, aten.add.Tensor).meta["val"].shape[0].node
        for transform in (Pass(), InDouble(), Pass()):
            new = ep._transform_do_not_use(transform)
            new_size = find(new, aten.add.Tensor).meta["val"].shape[0].node
            # A symbol is its name within a ShapeEnv. Caches may return an equal object.
            self.assertIs(new_size.shape_env, size.shape_env)
            self.assertTrue(new_size.expr == size.expr)
            self.assertTrue(new.range_constraints == ep.range_constraints)
            binders = [n for n in new.graph.nodes if n.meta.get("unbacked_bindings")]
            self.assertEqual(binders, [find(new, aten.nonzero.default)])
            self.assertTrue(list(binders[0].meta["unbacked_bindings"]) == [size.expr])

    def test_tensor_meta_describes_the_new_value(self):
        ep = export(Variadic(torch.exp), (torch.ones(4),))
        meta = find(ep, aten.exp.default).meta
        meta["tensor_meta"] = _extract_tensor_metadata(meta["val"])
        same = find(ep._transform_do_not_use(Pass()), aten.exp.default).meta
        self.assertEqual(same.keys(), meta.keys())
        self.assertIs(same["tensor_meta"], meta["tensor_meta"])
        changed = find(ep._transform_do_not_use(InDouble()), aten.exp.default).meta
        self.assertEqual(changed["tensor_meta"].dtype, torch.float64)

    def test_callback_sees_the_new_tensor_meta(self):
        class Record(InDouble):
            def output(self, results, meta):
                seen.append(results[0].node.meta["tensor_meta"].dtype)
                return super().output(results, meta)

        ep, seen = export(Variadic(torch.exp), (torch.ones(4),)), []
        meta = find(ep, aten.exp.default).meta
        meta["tensor_meta"] = _extract_tensor_metadata(meta["val"])
        Record()(ep.graph_module)
        self.assertEqual(seen, [torch.float64])

    def test_strides_of_a_constant(self):
        module = Variadic(lambda x: x * module.column)
        module.column = torch.ones(4, 3)[:, 1]
        ep = export(module, (torch.ones(4),))
        new = ep._transform_do_not_use(Pass())
        self.assertEqual(next(iter(new.graph.nodes)).meta["val"].stride(), (3,))

    def test_subgraph_meta(self):
        module = Variadic(lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)))
        ep = export(module, (torch.ones(4),))
        ep.graph_module.true_graph_0.meta["backend"] = "dsp"
        new = ep._transform_do_not_use(Pass())
        self.assertEqual(new.graph_module.true_graph_0.meta["backend"], "dsp")

    def test_guards_of_a_loaded_program(self):
        class DoubleIfEven(torch.nn.Module):
            def forward(self, x):
                return x * 2 if x.shape[0] % 2 == 0 else x

        ep = export(DoubleIfEven(), (torch.ones(4),), dynamic_shapes=({0: Dim.AUTO},))
        file = io.BytesIO()
        torch.export.save(ep, file)
        file.seek(0)
        module = torch.export.load(file)._transform_do_not_use(Pass()).module()
        self.assertEqual(module(torch.ones(6)), torch.full((6,), 2.0))
        with self.assertRaisesRegex(AssertionError, "Guard failed"):
            module(torch.ones(5))


if __name__ == "__main__":
    run_tests()
