# Owner(s): ["module: ProxyTensor"]
from contextlib import nullcontext

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.common_utils import (
    instantiate_parametrized_tests,
    parametrize,
    run_tests,
    TestCase,
)


def assigns_input(self, x):
    value = torch.tensor([1.0])
    old = value[:]
    value.data = x[:1] * 2
    return x * value + old


def assigns_constant(self, x):
    value, other = torch.tensor(1.0), torch.tensor(5.0)
    value.data = other
    other.add_(1)
    return x * value.item()


def writes_through_data(self, x):
    value = torch.tensor([1.0])
    value.data.add_(x[0])
    return x * value + value.data


def assigns_buffer(self, x):
    old = self.buffer.data
    self.buffer.data = self.buffer + x
    return old, x * self.buffer


def takes_attribute(self, x):
    y = x + 1
    y.data = self.attribute
    return x * y


def swaps_buffer_back(self, x):
    saved = self.buffer.data
    self.buffer.data = x * 2
    result = self.buffer + 1
    self.buffer.data = saved
    return result + self.buffer


def increments_attribute(self, x):
    self.attribute.data += 1
    return (x * self.attribute).to(self.unused.data.dtype)


LOCAL = [assigns_input, assigns_constant, writes_through_data]
STATEFUL = [assigns_buffer, takes_attribute, swaps_buffer_back, increments_attribute]
EXAMPLE, OTHER = torch.tensor([1.0, 2.0]), torch.tensor([3.0, 5.0])


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.attribute = torch.ones(2)
        self.unused = torch.ones(2)
        self.register_buffer("buffer", torch.ones(2))

    def forward(self, x):
        return self.function(self, x)


def with_grad(x):
    return x.clone().requires_grad_()


def export(model, strict=False):
    return torch.export.export(model, (EXAMPLE,), strict=strict)


TRACERS = {
    "real": lambda model: make_fx(model)(with_grad(EXAMPLE)),
    "pre_dispatch": lambda model: make_fx(model, pre_dispatch=True)(with_grad(EXAMPLE)),
    "export": lambda model: export(model).module(),
    "decomposed": lambda model: export(model).run_decompositions().module(),
}


@instantiate_parametrized_tests
class TestTraceDataAssignment(TestCase):
    def check(self, function, trace):
        model, eager = Model(function), Model(function)
        traced = trace(model)
        self.assertEqual([model.buffer, model.attribute], [torch.ones(2)] * 2)
        for _ in range(2):
            self.assertEqual(traced(OTHER), eager(OTHER))

    @parametrize("function", LOCAL, name_fn=lambda f: f.__name__)
    @parametrize("tracer", TRACERS)
    def test_local_tensor(self, function, tracer):
        self.check(function, TRACERS[tracer])

    @parametrize("function", STATEFUL, name_fn=lambda f: f.__name__)
    def test_state(self, function):
        self.check(function, TRACERS["export"])

    @parametrize("tracer", TRACERS)
    @parametrize("under_no_grad", [False, True])
    def test_straight_through_gradient(self, tracer, under_no_grad):
        def function(self, x):
            y = x * 0.7
            with torch.no_grad() if under_no_grad else nullcontext():
                y.data = y.data.round()
            return y * y

        x = with_grad(OTHER)
        results = TRACERS[tracer](Model(function))(x), function(None, x)
        self.assertEqual(*results)
        self.assertEqual(*(torch.autograd.grad(y.sum(), x) for y in results))

    def test_infinite_value_is_replaced(self):
        def function(self, x):
            y = x / 0
            y.data = y.data.clamp(max=9)
            return y

        self.check(function, TRACERS["export"])

    def test_parameter_keeps_its_gradient(self):
        def function(self, x):
            self.weight.data = self.weight.data.sign()
            return x * self.weight * self.weight

        models = Model(function), Model(function)
        for model in models:
            model.weight = torch.nn.Parameter(torch.tensor([0.5, -3.0]))
        exported, eager = export(models[0]).module(), models[1]
        for model in (exported, eager):
            model(OTHER).sum().backward()
        self.assertEqual(exported.weight, eager.weight)
        self.assertEqual(exported.weight.grad, eager.weight.grad)

    @parametrize("tracer", TRACERS)
    def test_old_memory_of_an_input_is_left_alone(self, tracer):
        def function(self, x):
            x.data = x.data.double() + 1
            return x * 2

        memory = OTHER.clone()
        self.assertEqual(
            TRACERS[tracer](Model(function))(memory[:]), (OTHER.double() + 1) * 2
        )
        self.assertEqual(memory, OTHER)

    def test_real_tracing_initializes_a_parameter_once(self):
        def function(self, x):
            if not self.ready:
                self.buffer.data, self.ready = self.buffer * x, True
            return x + self.buffer

        model = Model(function)
        model.ready = False
        self.assertEqual(make_fx(model)(EXAMPLE)(OTHER), OTHER + EXAMPLE)
        self.assertEqual(model(OTHER), OTHER + EXAMPLE)

    def test_decomposition(self):
        self.check(assigns_buffer, lambda m: export(m).run_decompositions({}).module())

    def test_decomposes_to_core_aten(self):
        def function(self, x):
            y = torch.outer(x, torch.arange(3.0)).t()
            y.data = y.data.clamp(max=2)
            return y.t().view(-1)

        shapes = ({0: torch.export.Dim.DYNAMIC},)
        ep = torch.export.export(Model(function), (EXAMPLE,), dynamic_shapes=shapes)
        ep, x = ep.run_decompositions(), torch.randn(5)
        self.assertEqual(ep.module()(x), function(None, x))
        for node in ep.graph.nodes:
            if isinstance(node.target, torch._ops.OpOverload):
                self.assertIn(torch.Tag.core, node.target.tags, node.target)

    def test_strict_export(self):
        self.check(writes_through_data, lambda m: export(m, strict=True).module())

    def test_fake_tensor_takes_the_new_constant(self):
        with FakeTensorMode():
            value = torch.tensor(1.0)
            value.data = torch.tensor(2.0)
            self.assertEqual(value.item(), 2.0)
            value.data = torch.rand(())
            self.assertIsNone(value.constant)

    def test_growing_buffer_is_refused(self):
        def grows(self, x):
            self.buffer.data = torch.cat([self.buffer, x])
            return self.buffer.sum()

        with self.assertRaisesRegex(RuntimeError, "changes the shape"):
            export(Model(grows))

    def test_real_attribute_is_refused(self):
        def replaces(self, x):
            self.attribute.data = x + 1
            return self.attribute * 2

        model = Model(replaces)
        with self.assertRaisesRegex(RuntimeError, "registered as a buffer"):
            export(model)
        self.assertEqual(model.attribute, torch.ones(2))


if __name__ == "__main__":
    run_tests()
