# Owner(s): ["module: ProxyTensor"]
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


COPIES = {
    "tensor": lambda x, array: torch.tensor(array),
    "keyword": lambda x, array: x.new_tensor(data=array),
    "new_tensor": lambda x, array: x.new_tensor(array),
    "converted": lambda x, array: torch.as_tensor(array, dtype=torch.float64),
    "asarray": lambda x, array: torch.asarray(array, copy=True),
}
SHARES = {
    "from_numpy": torch.from_numpy,
    "as_tensor": torch.as_tensor,
    "same_dtype": lambda array: torch.as_tensor(array, dtype=torch.float32),
    "asarray": torch.asarray,
}
EXAMPLE, OTHER = torch.tensor([1.0, 2.0]), torch.tensor([3.0, 5.0])
TRACERS = {
    "real": lambda function: make_fx(function)(EXAMPLE),
    "fake": lambda function: make_fx(function, tracing_mode="fake")(EXAMPLE),
    "export": lambda function: torch.export.export(
        Function(function), (EXAMPLE,), strict=False
    ).module(),
}


@instantiate_parametrized_tests
class TestTraceSharedMemory(TestCase):
    @parametrize("constructor", COPIES)
    @parametrize("tracer", TRACERS)
    def test_later_writes_are_not_seen(self, constructor, tracer):
        def function(x):
            array, rows = np.zeros(2, dtype=np.float32), []
            for _ in range(2):
                array += 1
                rows.append(x * COPIES[constructor](x, array))
            return torch.stack(rows)

        self.assertEqual(TRACERS[tracer](function)(OTHER), function(OTHER))

    @parametrize("constructor", SHARES)
    def test_shared_array_is_not_copied(self, constructor):
        array = np.ones(2, dtype=np.float32)
        traced = TRACERS["real"](lambda x: x * SHARES[constructor](array))
        array[0] = 2
        self.assertEqual(traced(OTHER), torch.tensor([6.0, 5.0]))

    def test_unchanged_array_is_copied_once(self):
        array = np.ones(2)
        traced = TRACERS["real"](lambda x: torch.tensor(array) + torch.tensor(array))
        self.assertEqual(len({t.data_ptr() for t in traced.buffers()}), 1)


if __name__ == "__main__":
    run_tests()
