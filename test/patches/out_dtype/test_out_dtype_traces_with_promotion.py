# Owner(s): ["oncall: export"]

import torch
from torch._higher_order_ops.map import map as map_rows
from torch._higher_order_ops.out_dtype import ALLOWABLE_OPS, out_dtype
from torch._higher_order_ops.scan import scan
from torch._higher_order_ops.while_loop import while_loop
from torch.export import Dim, export
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.common_utils import (
    instantiate_parametrized_tests,
    parametrize,
    run_tests,
    TestCase,
)


aten = torch.ops.aten


def integers(*shape, dtype=torch.int8):
    return torch.randint(1, 100, shape, dtype=dtype)


class EveryOperator(torch.nn.Module):
    """Takes weights from a parameter, a buffer and a constant of different dtypes."""

    def __init__(self):
        super().__init__()
        self.kernel = torch.nn.Parameter(integers(3, 2, 1, 1), requires_grad=False)
        self.register_buffer("bias", integers(3, dtype=torch.int32))
        self.matrix = integers(3, 3, dtype=torch.int16)

    def forward(self, x):
        rows, conv = x[:, 0, 0], (x, self.kernel, self.bias)
        operands = {
            aten.linear.default: (rows, self.matrix, self.bias),
            aten.mm.default: (rows, self.matrix),
            aten.conv2d.default: conv,
            aten.convolution.default: (*conv, [1, 1], [0, 0], [1, 1], False, [0, 0], 1),
            aten.mul.Tensor: (x, self.bias),
            aten.mul.Scalar: (x, 300),
            aten.div.Tensor: (x, self.bias),
            aten.div.Scalar: (x, 0.3),
        }
        return [out_dtype(op, torch.int32, *operands[op]) for op in ALLOWABLE_OPS]


class InControlFlow(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.kernel = torch.nn.Parameter(integers(2, 2, 1, 1), requires_grad=False)
        self.register_buffer("bias", integers(2, dtype=torch.int32))

    def forward(self, x):
        def conv(v):
            return out_dtype(
                aten.conv2d.default, torch.int32, v, self.kernel, self.bias
            )

        zeros = torch.zeros_like(x, dtype=torch.int32)
        start = (torch.zeros(()), zeros)
        return (
            torch.cond(x.sum() > 0, conv, lambda v: -conv(v), (x,)),
            map_rows(conv, x),
            scan(lambda total, v: (total + conv(v), conv(v)), zeros[0].clone(), x),
            while_loop(lambda i, v: i < 2, lambda i, v: (i + 1, v + conv(x)), start),
        )


@instantiate_parametrized_tests
class TestOutDtypeTracesWithPromotion(TestCase):
    def setUp(self):
        super().setUp()
        self.x = integers(4, 2, 3, 3)

    @parametrize("strict", (False, True))
    @parametrize("module_type", (EveryOperator, InControlFlow), lambda t: t.__name__)
    def test_export(self, module_type, strict):
        module = module_type()
        ep = export(module, (self.x,), dynamic_shapes=({0: Dim.AUTO},), strict=strict)
        expected = module(self.x)
        for program in (ep, ep.run_decompositions({})):
            self.assertEqual(program.module()(self.x), expected)

    @parametrize("mode", ("real", "fake", "symbolic"))
    def test_make_fx(self, mode):
        module = EveryOperator()
        gm = make_fx(module, tracing_mode=mode, _allow_non_fake_inputs=True)(self.x)
        self.assertEqual(gm(self.x), module(self.x))

    def test_compile(self):
        module = EveryOperator()
        compiled = torch.compile(module, backend="aot_eager", fullgraph=True)
        self.assertEqual(compiled(self.x), module(self.x))

    def test_traced_values_do_not_overflow(self):
        traced = []

        def square(x):
            traced.append(out_dtype(aten.mul.Tensor, torch.int32, x, x))
            return traced[-1]

        make_fx(square)(self.x)
        self.assertEqual(traced, [self.x.int() ** 2])


if __name__ == "__main__":
    run_tests()
