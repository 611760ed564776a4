# Owner(s): ["module: inductor"]


import torch
from torch._inductor.fx_passes.post_grad import remove_noop_ops
from torch._inductor.fx_passes.reinplace import reinplace_inplaceable_ops_core
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.common_utils import run_tests, TestCase


aten = torch.ops.aten


def inputs():
    return torch.zeros(3, 2), torch.tensor([1]), torch.ones(1, 2)


def reinplaced(function):
    """Run both passes on a functional graph that ends by writing to its input."""
    gm = make_fx(function, tracing_mode="fake")(*inputs())
    remove_noop_ops(gm.graph)
    reinplace_inplaceable_ops_core(gm.graph)
    gm.recompile()
    return gm


class TestReinplacingReturnsNewTensor(TestCase):
    def check(self, result):
        def function(x, index, row):
            y = aten.index_put(x, [index], row)
            new_x = aten.copy(x, y)
            output = result(y)
            x.copy_(new_x)
            return (output,)

        actual, expected = inputs(), inputs()
        (output,) = reinplaced(function)(*actual)
        self.assertEqual((output,), function(*expected))
        output.fill_(7)
        self.assertEqual(actual, expected)

    def test_result_that_is_copied_to_the_input(self):
        self.check(lambda y: y)

    def test_view_of_it(self):
        self.check(lambda y: y[1:])

    def test_clone_of_it(self):
        self.check(torch.clone)

    def test_input_that_is_overwritten_afterwards(self):
        def function(x, index, row):
            y = aten.index_put(x, [index], row)
            x.copy_(torch.full((3, 2), 5.0))
            return (y,)

        self.assertEqual(reinplaced(function)(*inputs()), function(*inputs()))

    def test_update_is_still_done_in_place(self):
        def cache_update(x, index, row):
            y = aten.index_put(x, [index], row)
            new_x = aten.copy(x, y)
            total = new_x.sum()
            x.copy_(new_x)
            return (total,)

        targets = [node.target for node in reinplaced(cache_update).graph.nodes]
        self.assertIn(aten.index_put_.default, targets)
        self.assertNotIn(aten.copy.default, targets)


if __name__ == "__main__":
    run_tests()
