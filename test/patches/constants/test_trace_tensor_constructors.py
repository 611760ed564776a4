# Owner(s): ["oncall: export"]
import numpy as np
from helpers import Function

import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.common_utils import (
    instantiate_parametrized_tests,
    parametrize,
    run_tests,
    TestCase,
)


def construct_all(x, data):
    return (
        torch.tensor(data),
        torch.tensor(data=data, dtype=torch.float64),
        torch.as_tensor(data),
        torch.as_tensor(data=data, device="cpu"),
        torch.asarray(data),
        torch.asarray(obj=data, copy=True),
        x.new_tensor(data),
        x.new_tensor(data=data, dtype=torch.float64),
    )


DATA = {
    "elements": lambda x: [x.min(), x.max()],
    "nested": lambda x: ((x[:1], 2), [x.shape[0], x[1].long()]),
    "size": lambda x: x.shape[0],
    "shape": lambda x: x.shape,
    "symbols": lambda x: [x.shape[0] / 2, x.shape[0] + 1, True],
}
READS = {
    "int": lambda x, n: x[: int(n) - 1],
    "branch": lambda x, n: x.sin() if n * 2 > 5 else x.cos(),
    "tolist": lambda x, n: x * len(range(n.view(1).tolist()[0])),
    "written": lambda x, n: x * len(range(int(n.add_(1)))),
    "shape": lambda x, n: x * len(torch.nonzero(n - 3)),
}
OUTSIDE_DYNAMO = {
    "new": lambda x: x.new([x[0], x.shape[0]]),
    "numpy": lambda x: torch.tensor([[x[0], np.float32(2)], np.ones(2)]),
    "index": lambda x: x[[x.shape[0] - 1, 0]],
    "index_tensors": lambda x: x[None][:, [x.argmax(), x.argmin()]],
}
EXAMPLE, OTHER = torch.tensor([1.0, 2.0, 3.0]), torch.tensor([9.0, 4.0, 5.0, 7.0, 6.0])


def export(function, strict=False, dim=None):
    shapes = ({0: dim or torch.export.Dim("n", min=3)},)
    return torch.export.export(
        Function(function), (EXAMPLE,), dynamic_shapes=shapes, strict=strict
    ).module()


TRACERS = {
    "export": export,
    "strict": lambda function: export(function, strict=True),
    "symbolic": lambda function: make_fx(function, tracing_mode="symbolic")(EXAMPLE),
}


@instantiate_parametrized_tests
class TestTraceTensorConstructors(TestCase):
    def test_real_elements_are_not_frozen(self):
        def function(x):
            return torch.tensor([x[0], x[1]]), torch.tensor([x.sum()])

        self.assertEqual(make_fx(function)(EXAMPLE)(OTHER[:3]), function(OTHER[:3]))

    def test_autograd_stops_at_the_elements(self):
        exported = export(lambda x: torch.tensor([x[0], x[1]]))
        self.assertFalse(exported(OTHER.clone().requires_grad_()).requires_grad)

    @parametrize("data", DATA)
    @parametrize("tracer", TRACERS)
    def test_constructors(self, data, tracer):
        def function(x):
            return construct_all(x, DATA[data](x))

        self.assertEqual(TRACERS[tracer](function)(OTHER), function(OTHER))

    @parametrize("name", OUTSIDE_DYNAMO)
    @parametrize("tracer", ["export", "symbolic"])
    def test_other_ways_to_construct(self, name, tracer):
        function = OUTSIDE_DYNAMO[name]
        self.assertEqual(TRACERS[tracer](function)(OTHER), function(OTHER))

    @parametrize("read", READS)
    def test_reading_a_size_back_specializes_it(self, read):
        def function(x):
            return READS[read](x, torch.as_tensor(x.shape[0]))

        exported = export(function, dim=torch.export.Dim.AUTO)
        self.assertEqual(exported(-EXAMPLE), function(-EXAMPLE))
        decomposed = torch.export.export(exported, (EXAMPLE,)).run_decompositions()
        self.assertEqual(decomposed.module()(-EXAMPLE), function(-EXAMPLE))
        with self.assertRaisesRegex((AssertionError, RuntimeError), "3"):
            exported(OTHER)
        symbolic = TRACERS["symbolic"](function)
        self.assertEqual(symbolic(-EXAMPLE), function(-EXAMPLE))

    def test_size_is_read_back_under_a_transform(self):
        def function(x):
            return torch.func.grad(lambda y: y.sum() * int(y.new_tensor(y.shape[0])))(x)

        self.assertEqual(TRACERS["symbolic"](function)(-EXAMPLE), function(EXAMPLE))

    def test_export_keeps_its_own_torch_tensor(self):
        def function(x):
            return x.new_ones(torch.tensor(x.shape[0]).item())

        exported = export(function, dim=torch.export.Dim.AUTO)
        self.assertEqual(exported(OTHER), function(OTHER))

    def test_size_that_is_not_read_back_stays_dynamic(self):
        def function(x):
            return x / x.new_tensor(x.shape[0]).sqrt()

        exported = export(function, dim=torch.export.Dim.AUTO)
        self.assertEqual(exported(OTHER), function(OTHER))

    @parametrize("strict", [False, True])
    def test_declared_dimension_is_read_back_as_a_symbol(self, strict):
        def function(x):
            return x * torch.as_tensor(x.shape[0]).item()

        self.assertEqual(export(function, strict)(OTHER), function(OTHER))

    def test_compile_reads_a_size_back(self):
        def function(x):
            return x * len(range(int(torch.as_tensor(x.shape[0]))))

        compiled = torch.compile(
            function, backend="aot_eager", fullgraph=True, dynamic=True
        )
        for x in (EXAMPLE, OTHER):
            self.assertEqual(compiled(x), function(x))

    def test_compile_traces_a_list_of_tensors(self):
        def function(x):
            return x.new_tensor([x.min(), 2, x.shape[0]])

        compiled = torch.compile(function, backend="aot_eager", fullgraph=True)
        for x in (EXAMPLE, OTHER):
            self.assertEqual(compiled(x), function(x))

    def test_values_that_need_no_input_are_read_back(self):
        def function(x):
            total = torch.arange(4).sum()
            return x * int(torch.tensor([total])) + torch.Tensor([total, 1.0]).sum()

        self.assertEqual(make_fx(function)(EXAMPLE)(OTHER[:3]), function(OTHER[:3]))

    @parametrize("tracer", TRACERS)
    def test_literals_do_not_become_nodes(self, tracer):
        def function(x):
            data = [[x.shape[0], i] for i in range(40)]
            return torch.tensor(data), x.new_tensor(data)

        traced = TRACERS[tracer](function)
        self.assertLess(len(traced.graph.nodes), 40)
        self.assertEqual(traced(OTHER), function(OTHER))

    @parametrize("strict", [False, True])
    def test_meta_device(self, strict):
        model = Function(lambda x: x.new_tensor([x.shape[0], x[0], 2]))
        shapes = ({0: torch.export.Dim.AUTO},)
        ep = torch.export.export(
            model, (EXAMPLE.to("meta"),), dynamic_shapes=shapes, strict=strict
        )
        result = ep.module()(OTHER.to("meta"))
        self.assertEqual((result.device.type, result.shape), ("meta", (3,)))

    def test_new_under_dynamo(self):
        function = OUTSIDE_DYNAMO["new"]
        self.assertEqual(export(function, strict=True)(OTHER), function(OTHER))

    def test_new_still_takes_a_size(self):
        traced = export(lambda x: x.new(x.shape).zero_())
        self.assertEqual(traced(OTHER), torch.zeros(5))

    def test_default_device(self):
        def function(x):
            return torch.tensor([x[0], x[1]], device="cpu"), torch.tensor([1, 2])

        with torch.device("meta"):
            built, literal = make_fx(function)(EXAMPLE)(OTHER[:3])
        self.assertEqual(built, OTHER[:2])
        self.assertTrue(literal.is_meta)

    def test_data_that_eager_refuses(self):
        with self.assertRaisesRegex(ValueError, "only one element tensors"):
            export(lambda x: torch.tensor([x, x]))
        with self.assertRaisesRegex(ValueError, "expected sequence of length"):
            export(lambda x: torch.tensor([[x[0]], [x[0], x[1]]]))

    @parametrize("mode", ["real", "fake"])
    def test_legacy_constructor(self, mode):
        def of_constants(x):
            return torch.Tensor([torch.tensor(2.0), 3.0]) * x[0]

        traced = make_fx(of_constants, tracing_mode=mode)(EXAMPLE)
        self.assertEqual(traced(OTHER[:3]), of_constants(OTHER))
        with self.assertRaisesRegex(RuntimeError, "legacy constructor"):
            make_fx(lambda x: torch.Tensor([x[0], x[1]]), tracing_mode=mode)(EXAMPLE)


if __name__ == "__main__":
    run_tests()
