# Owner(s): ["oncall: export"]
import numpy as np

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
OUTSIDE_DYNAMO = {
    "new": lambda x: x.new([x[0], x.shape[0]]),
    "numpy": lambda x: torch.tensor([[x[0], np.float32(2)], np.ones(2)]),
    "index": lambda x: x[[x.shape[0] - 1, 0]],
    "index_tensors": lambda x: x[None][:, [x.argmax(), x.argmin()]],
}
EXAMPLE, OTHER = torch.tensor([1.0, 2.0, 3.0]), torch.tensor([9.0, 4.0, 5.0, 7.0, 6.0])


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def export(function, strict=False):
    shapes = ({0: torch.export.Dim("n", min=3)},)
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
            sparse = torch.sparse_coo_tensor([[1]], [x[0]], (2,))
            return torch.tensor([x[0], x[1]]), sparse.to_dense()

        self.assertEqual(make_fx(function)(EXAMPLE)(OTHER[:3]), function(OTHER))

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
        with self.assertRaisesRegex(ValueError, "expected sequences of equal shape"):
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
