# Owner(s): ["oncall: export"]

import gc
import re
import weakref

from helpers import Variadic

import torch
from torch._export.pass_base import _ExportPassBaseDeprecatedDoNotUse as Pass
from torch._higher_order_ops.map import map as map_rows
from torch._library.opaque_object import get_opaque_type_name, register_opaque_type
from torch._opaque_base import OpaqueBase
from torch.export import Dim, export
from torch.testing._internal.common_utils import run_tests, TestCase


class Counter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.count = torch.tensor(0.0)
        self.scale = torch.nn.Parameter(torch.ones(2))
        self.register_buffer("total", torch.zeros(2))

    def forward(self, x):
        self.count.add_(1)
        self.total.add_(2)
        return x * self.count * self.scale + self.total


class Gain(OpaqueBase):
    factor = 3


register_opaque_type(Gain, typ="reference")


class Amplifier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = Gain()

    def forward(self, x):
        return torch.ops.pass_inputs.amplify(self.gain, x)


def values(ep):
    return [node.meta["val"] for node in ep.graph.nodes if node.op != "output"]


class TestPassLeavesInputAlone(TestCase):
    def test_recorded_shapes(self):
        ep = export(Variadic(lambda x: x.t_().exp().unsqueeze_(0)), (torch.ones(2, 3),))
        before = [value.shape for value in values(ep)]
        new = ep._transform_do_not_use(Pass())
        self.assertEqual([value.shape for value in values(ep)], before)
        self.assertEqual([value.shape for value in values(new)], before)

    def test_custom_object(self):
        with torch.library._scoped_library("pass_inputs", "DEF") as library:
            library.define(
                f"amplify({get_opaque_type_name(Gain)} g, Tensor x) -> Tensor"
            )
            library.impl("amplify", lambda gain, x: x * gain.factor, "CPU")
            torch.library.register_fake(
                "pass_inputs::amplify", lambda gain, x: x.clone(), lib=library
            )
            x = torch.randn(3)
            try:
                ep = export(Amplifier(), (x,))
                ep.module()
            except AssertionError as error:
                if not re.search("FakeScriptObject key|CONSTANT attr_kind", str(error)):
                    raise
                self.skipTest("this torch cannot export a module that holds the object")
            self.assertEqual(ep._transform_do_not_use(Pass()).module()(x), x * 3)

    def test_constants_and_buffers(self):
        ep = export(Counter(), (torch.ones(2),))
        count = ep.constants["count"].clone()
        ep._transform_do_not_use(Pass())
        Pass()(ep.module(check_guards=False))
        self.assertEqual(ep.constants["count"], count)
        self.assertEqual(ep.state_dict["total"], torch.zeros(2))

    def test_parameters_still_require_grad(self):
        ep = export(Counter(), (torch.ones(2),))
        new = ep._transform_do_not_use(Pass())
        self.assertEqual(
            [value.requires_grad for value in values(new)],
            [value.requires_grad for value in values(ep)],
        )

    def test_mapped_dimension_stays_dynamic(self):
        module = Variadic(lambda xs: map_rows(lambda x: x + 1, xs))
        ep = export(module, (torch.ones(3, 2),), dynamic_shapes=(({0: Dim("n")},),))
        new = ep._transform_do_not_use(Pass())
        for program in (ep, new):
            self.assertEqual(
                program.module()(torch.ones(7, 2)), torch.full((7, 2), 2.0)
            )

    def test_custom_metadata(self):
        class Tag(Pass):
            def call_operator(self, op, args, kwargs, meta):
                meta["custom"]["passes"].add("tag")
                return super().call_operator(op, args, kwargs, meta)

        ep = export(Variadic(torch.exp), (torch.ones(2),))
        _, node, _ = ep.graph.nodes
        node.meta["custom"] = {"passes": set(), "owner": ep}
        _, new_node, _ = ep._transform_do_not_use(Tag()).graph.nodes
        self.assertEqual(node.meta["custom"]["passes"], set())
        self.assertEqual(new_node.meta["custom"]["passes"], {"tag"})
        self.assertIs(new_node.meta["custom"]["owner"], ep)

    def test_lifted_constant_is_not_copied(self):
        class Record(Pass):
            def call_operator(self, op, args, kwargs, meta):
                seen.append(args[1].data)
                return super().call_operator(op, args, kwargs, meta)

        table, seen = torch.ones(3), []
        ep = export(Variadic(lambda x: x * table), (torch.ones(3),))
        recorded = values(ep)[0].constant
        new = ep._transform_do_not_use(Record())
        self.assertIs(values(new)[0].constant, recorded)
        self.assertIs(seen[0], recorded)

    def test_pass_does_not_keep_the_weights_alive(self):
        gm = export(Counter(), (torch.ones(2),)).module(check_guards=False)
        gm.scale = torch.nn.Parameter(torch.ones(2))
        weight, transform = weakref.ref(gm.scale), Pass()
        transform(gm)
        del gm
        gc.collect()
        self.assertIsNone(weight())

    def test_item_of_an_attribute_stays_what_it_was(self):
        class Head(torch.nn.Module):
            def __init__(self, size):
                super().__init__()
                self.size = size

            def forward(self, x):
                return x.new_ones((self.size + 1).item())

        for size, kind in (
            (torch.tensor(2), int),
            (torch.nn.Buffer(torch.tensor(2)), torch.SymInt),
        ):
            gm = export(Head(size), (torch.ones(2),)).module(check_guards=False)
            (result,) = Pass()(gm).graph_module.graph.output_node().all_input_nodes
            self.assertIsInstance(result.meta["val"].shape[0], kind)

    def test_real_inputs_are_computed_with(self):
        class Record(Pass):
            def output(self, results, meta):
                seen.append(results[0].data.tolist())
                return super().output(results, meta)

        gm, seen = export(Variadic(torch.neg), (torch.ones(2),)).graph_module, []
        gm.meta["args"] = (torch.tensor([1.0, 2.0]),)
        Record()(gm)
        self.assertEqual(seen, [[-1, -2]])

    def test_no_ordinary_tensor_input(self):
        for function, args, shapes in (
            (lambda: torch.randn(3) + torch.tensor(1.0), (), None),
            (lambda: torch.randn(3), (), None),
            (lambda n: torch.randn(n), (3,), ((Dim.DYNAMIC,),)),
        ):
            ep = export(Variadic(function), args, dynamic_shapes=shapes)
            mode, rng = values(ep)[-1].fake_mode, torch.get_rng_state()
            mode.allow_non_fake_inputs = False
            new = ep._transform_do_not_use(Pass())
            self.assertEqual(
                {v.fake_mode for v in values(new) if torch.is_tensor(v)}, {mode}
            )
            self.assertEqual(torch.get_rng_state(), rng)
            self.assertFalse(mode.allow_non_fake_inputs)


if __name__ == "__main__":
    run_tests()
