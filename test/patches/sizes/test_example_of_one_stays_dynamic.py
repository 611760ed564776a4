# Owner(s): ["oncall: export"]

from helpers import Function, save_and_load, Variadic

import torch
import torch.nn.functional as F
from torch._dynamo.exc import UserError
from torch.export import AdditionalInputs, Dim, export, ShapesCollection, unflatten
from torch.testing._internal.common_utils import (
    instantiate_parametrized_tests,
    parametrize,
    run_tests,
    TestCase,
)


def from_one_row(function, strict=False, dim=Dim.DYNAMIC):
    example = (torch.randn(1, 4),)
    return export(
        Function(function), example, dynamic_shapes=({0: dim},), strict=strict
    )


def attention(x):
    """Its questions about sizes are those of published decoders."""
    batch, length, _ = x.shape
    positions = torch.arange(length)[None]
    if positions.shape[0] != batch:
        positions = positions.expand(batch, -1)
    mask = positions[:, :, None] >= positions[:, None, :]
    is_causal = mask is None if length > 1 else False
    return F.scaled_dot_product_attention(x, x, x, mask, is_causal=is_causal)


DIFFERS_AT_ONE = {
    "branch": lambda x: x * 2 if x.shape[0] == 1 else x * 3,
    "truth_of_a_size": lambda x: x * 2 if x.shape[0] - 1 else x * 3,
    "copy_that_is_a_view": lambda x: (y := x * 1)[:, :2].reshape(-1).zero_().sum() + y,
    "quotient_that_is_zero": lambda x: x + 1 // x.shape[0],
    "constant": lambda x: x * torch.tensor(2.0 if x.shape[0] > 1 else 3.0),
    "int_of_a_condition": lambda x: x * int(x.shape[0] > 1),
    "in_control_flow": lambda x: torch.cond(
        x.sum() > 0, lambda x: x * (2 if x.shape[0] == 1 else 3), torch.neg, (x,)
    ),
    "squeeze": lambda x: x.squeeze(0).sum(0),
    "slice": lambda x: x[:2].mean(0),
}


@instantiate_parametrized_tests
class TestExampleOfOneStaysDynamic(TestCase):
    @parametrize("strict", [False, True])
    @parametrize("named", [False, True])
    def test_batch(self, strict, named):
        model = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.Softmax(0))
        example = torch.randn(1, 4)
        shapes = ({0: Dim("batch", min=1, max=4) if named else Dim.DYNAMIC},)
        ep = export(model, (example,), dynamic_shapes=shapes, strict=strict)
        self.assertIs(ep.example_inputs[0][0], example)
        loaded = save_and_load(ep.run_decompositions())
        for module in (ep.module(), loaded.module(), unflatten(ep)):
            for x in (example, torch.randn(2, 4), torch.randn(4, 4)):
                self.assertEqual(module(x), model(x))

    @parametrize("strict", [False, True])
    def test_branches_that_change_nothing(self, strict):
        shapes = ({0: Dim("batch"), 1: Dim("length")},)
        example = (torch.randn(1, 1, 4),)
        ep = export(Function(attention), example, dynamic_shapes=shapes, strict=strict)
        for batch, length in ((1, 1), (1, 3), (2, 1), (3, 6)):
            x = torch.randn(batch, length, 4)
            self.assertEqual(ep.module()(x), attention(x))

    @parametrize("strict", [False, True])
    @parametrize("name", DIFFERS_AT_ONE)
    def test_refuses_what_differs_at_one(self, name, strict):
        with self.assertRaisesRegex(UserError, "from an example in which it is 1"):
            from_one_row(DIFFERS_AT_ONE[name], strict)

    @parametrize("strict", [False, True])
    def test_condition_as_an_argument(self, strict):
        keys = torch.randn(1, 3, 4)

        def attend(x, is_causal):
            return F.scaled_dot_product_attention(
                x[None], keys, keys, is_causal=is_causal
            )

        model = Function(lambda x: attend(x, x.shape[0] > 1))
        try:
            export(model, (torch.randn(3, 4),), dynamic_shapes=({0: Dim.DYNAMIC},))
        except TypeError:
            self.skipTest("operators take no symbolic bool")
        with self.assertRaisesRegex(UserError, "something else for a 1"):
            from_one_row(model.function, strict)
        ep = from_one_row(lambda x: attend(x, x.shape[0] > 1 and keys is None), strict)
        x = torch.randn(2, 4)
        self.assertEqual(ep.module()(x), attend(x, False))

    def test_refuses_a_branch_that_the_example_does_not_take(self):
        def function(x):
            return x * 2 if x.shape[0] == 1 and x.shape[1] > 1 else x

        shapes = ({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},)
        with self.assertRaisesRegex(
            UserError, r"something else for a 1, at .*\.py:\d+"
        ):
            export(Function(function), (torch.randn(1, 1),), dynamic_shapes=shapes)

    def test_refuses_a_one_that_broadcasts(self):
        shapes = (({0: Dim.DYNAMIC}, {0: Dim.DYNAMIC}),)
        for rows in (2, 3, 5):
            example = torch.randn(1, 4), torch.randn(rows, 4)
            with self.assertRaises(RuntimeError):
                export(Variadic(torch.add), example, dynamic_shapes=shapes)

    def test_guards_that_hold_for_one(self):
        for function in (
            lambda x: x[1:].sum(0) + x,
            lambda x: x * 2 if x.shape[0] < 4 else x,
        ):
            module = from_one_row(function).module()
            for x in (torch.randn(1, 4), torch.randn(3, 4)):
                self.assertEqual(module(x), function(x))

    def test_derived_sizes(self):
        model, n = Variadic(lambda x, y, z: x + y[::2] + z[1:]), Dim("n", min=1, max=9)
        shapes = (({0: n}, {0: 2 * n}, {0: n + 1}),)
        example = torch.randn(1), torch.randn(2), torch.randn(2)
        module = export(model, example, dynamic_shapes=shapes).module()
        for inputs in (example, (torch.randn(3), torch.randn(6), torch.randn(4))):
            self.assertEqual(module(*inputs), model(*inputs))

    def test_keeps_the_layout(self):
        x = torch.randn(1, 3, 4, 4).contiguous(memory_format=torch.channels_last)
        ep = export(Function(torch.sin), (x,), dynamic_shapes=({0: Dim.DYNAMIC},))
        (placeholder,) = ep.graph.find_nodes(op="placeholder")
        self.assertEqual(placeholder.meta["val"].stride(), x.stride())

    def test_collections_of_shapes(self):
        one, three = torch.randn(1, 4), torch.randn(3, 4)
        collection, additional = ShapesCollection(), AdditionalInputs()
        collection[one] = {0: Dim("batch")}
        additional.add((one,))
        additional.add((three,))
        for shapes in (collection, additional):
            ep = export(Function(torch.sin), (one,), dynamic_shapes=shapes)
            self.assertEqual(ep.module()(three), three.sin())

    def test_auto_still_fixes_a_one(self):
        ep = from_one_row(torch.sin, dim=Dim.AUTO)
        self.assertEqual(ep.range_constraints, {})

    def test_one_outside_the_range(self):
        with self.assertRaisesRegex(UserError, "Constraints violated"):
            from_one_row(torch.sin, dim=Dim("batch", min=2))


if __name__ == "__main__":
    run_tests()
