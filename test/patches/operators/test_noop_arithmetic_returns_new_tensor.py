# Owner(s): ["module: inductor"]


import torch
from torch._inductor.fx_passes.joint_graph import constant_fold_uniform_value
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.common_utils import run_tests, TestCase


aten = torch.ops.aten


def storage(tensor):
    return tensor.untyped_storage().data_ptr()


def folded(function):
    gm = make_fx(function, tracing_mode="fake")(torch.zeros(2, 4))
    constant_fold_uniform_value(gm)
    gm.recompile()
    return gm


def times_one(x):
    return x * torch.full(x.shape, 1.0)


class TestNoopArithmeticReturnsNewTensor(TestCase):
    def test_output_is_not_the_input(self):
        def function(x):
            return (
                times_one(x),
                times_one(x[0]),
                times_one(times_one(x)).t(),
                x + torch.full((4,), 0.0),
                x * 1.0,
                x - 0,
                x / 1,
            )

        x = torch.randn(2, 4)
        outputs = folded(function)(x)
        self.assertEqual(len({storage(t) for t in (x, *outputs)}), 1 + len(outputs))
        self.assertEqual(outputs, function(x))

    def test_output_is_not_another_output(self):
        def function(x):
            y = x.sin()
            return y, times_one(y)

        first, second = folded(function)(torch.randn(2, 4))
        self.assertNotEqual(storage(first), storage(second))

    def test_output_keeps_the_value_before_a_write(self):
        def function(x):
            row = times_one(x[0])
            x.copy_(x + 1)
            return row

        self.assertEqual(folded(function)(torch.zeros(2, 4)), torch.zeros(4))

    def test_unseen_no_op_is_still_removed(self):
        gm = folded(lambda x: (times_one(x).sin(), times_one(x.cos())))
        self.assertEqual(
            gm.graph.find_nodes(op="call_function", target=aten.mul.Tensor), []
        )


if __name__ == "__main__":
    run_tests()
