# Owner(s): ["module: ProxyTensor"]
import numpy as np

import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.common_utils import (
    instantiate_parametrized_tests,
    parametrize,
    run_tests,
    TestCase,
)


def copies_array(x):
    array, rows = np.zeros(2, dtype=np.float32), []
    for construct in (torch.tensor, x.new_tensor, torch.as_tensor, torch.from_numpy):
        array += 1
        rows.append(x * construct(array))
    return torch.stack(rows)


def indexes_with_array(x):
    index = np.array([0, 1])
    first = x[index]
    index[:] = 1
    return first + x[index]


def shares_array(x):
    array = np.ones(2, dtype=np.float32)
    tensor = torch.from_numpy(array)
    view, before = tensor[1:], x * tensor
    array[1] = 5
    after = x * view
    array[0] = 7
    return before, after, tensor


def mutates_buffer(x):
    tensor = torch.frombuffer(bytearray(8), dtype=torch.float32)
    tensor[0] += 1
    return tensor.add_(x) * 2


def changes_buffer(x):
    buffer = bytearray(2)
    tensor = torch.frombuffer(buffer, dtype=torch.uint8)
    before = x + tensor
    buffer[0] = 3
    after = x + tensor
    buffer[1] = 9
    return before, after


def mutates_dlpack(x):
    return torch.from_dlpack(np.ones(2, dtype=np.float32)).add_(x) * 2


FUNCTIONS = [
    copies_array,
    indexes_with_array,
    shares_array,
    mutates_buffer,
    changes_buffer,
    mutates_dlpack,
]
EXAMPLE, OTHER = torch.tensor([1.0, 2.0]), torch.tensor([3.0, 5.0])
TRACERS = {
    "real": lambda model: make_fx(model)(EXAMPLE),
    "export": lambda model: torch.export.export(
        model, (EXAMPLE,), strict=False
    ).module(),
}


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class KeepsMemory(torch.nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.kind = kind
        self.array = np.zeros(2, dtype=np.float32)
        self.bytes = bytearray(8)
        self.tensor = torch.from_numpy(np.zeros(2, dtype=np.float32))

    def forward(self, x):
        if self.kind == "array":
            state = torch.from_numpy(self.array)
        elif self.kind == "bytes":
            state = torch.frombuffer(self.bytes, dtype=torch.float32)
        else:
            state = self.tensor
        return state.add_(x) * 2


@instantiate_parametrized_tests
class TestTraceSharedMemory(TestCase):
    def check(self, traced, eager):
        for _ in range(2):
            self.assertEqual(traced(OTHER), eager(OTHER))

    @parametrize("function", FUNCTIONS, name_fn=lambda f: f.__name__)
    @parametrize("tracer", TRACERS)
    def test_memory_of_one_call(self, function, tracer):
        self.check(TRACERS[tracer](Function(function)), function)

    @parametrize("kind", ["array", "bytes", "tensor"])
    @parametrize("tracer", TRACERS)
    def test_memory_that_the_model_keeps(self, kind, tracer):
        model = KeepsMemory(kind)
        traced = TRACERS[tracer](model)
        self.assertFalse(model.array.any() or any(model.bytes) or model.tensor.any())
        self.check(traced, KeepsMemory(kind))

    def test_decomposition(self):
        ep = torch.export.export(Function(mutates_buffer), (EXAMPLE,), strict=False)
        self.check(ep.run_decompositions({}).module(), mutates_buffer)

    def test_compile(self):
        self.check(torch.compile(mutates_buffer, backend="aot_eager"), mutates_buffer)

    def test_write_through_numpy(self):
        def function(x):
            constant = torch.tensor([1.0])
            before = x * constant.item()
            constant.numpy()[0] = 4
            return before + constant

        self.check(make_fx(function)(EXAMPLE), function)

    @parametrize("tracer", TRACERS)
    def test_writes_from_both_sides_are_refused(self, tracer):
        def function(x):
            array = np.ones(2, dtype=np.float32)
            tensor = torch.from_numpy(array).add_(x)
            array[0] = 5
            return tensor * 2

        with self.assertRaisesRegex(RuntimeError, "mutated both through a tensor"):
            TRACERS[tracer](Function(function))

    @parametrize("tracer", TRACERS)
    def test_second_tensor_on_mutated_memory_is_refused(self, tracer):
        def function(x):
            array = np.ones(2, dtype=np.float32)
            torch.from_numpy(array).add_(x)
            return torch.tensor(array)

        with self.assertRaisesRegex(RuntimeError, "mutated through another tensor"):
            TRACERS[tracer](Function(function))

    @parametrize("read", ["tolist", "numpy"])
    def test_reading_real_data(self, read):
        def function(x, fill):
            constant = torch.tensor([1.0, 2.0])
            constant[0] = fill(x)
            return x * float(getattr(constant, read)()[0])

        traced = make_fx(lambda x: function(x, lambda _: 3))(EXAMPLE)
        self.assertEqual(traced(OTHER), OTHER * 3)
        with self.assertRaisesRegex(RuntimeError, f"tracing tensor with {read}"):
            make_fx(lambda x: function(x, torch.sum))(EXAMPLE)


if __name__ == "__main__":
    run_tests()
