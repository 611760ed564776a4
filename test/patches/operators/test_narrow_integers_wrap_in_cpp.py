# Owner(s): ["module: inductor"]


import torch
from torch.testing._internal.common_utils import run_tests, TestCase


def widened(x):
    results = [x.abs(), -x.sign(), x.sign() * x + x]
    if x.dtype.is_signed:
        results += [x // -1, x.div(-1, rounding_mode="trunc")]
    return [y.int() for y in results]


class TestNarrowIntegersWrapInCpp(TestCase):
    def test_consumer_sees_the_wrapped_value(self):
        def function(*tensors):
            return [widened(x) for x in tensors]

        inputs = [
            torch.tensor([torch.iinfo(dtype).min, torch.iinfo(dtype).max], dtype=dtype)
            for dtype in (torch.uint8, torch.int8, torch.int16)
        ]
        compiled = torch.compile(function, fullgraph=True, options={"cpp.simdlen": 1})
        self.assertEqual(compiled(*inputs), function(*inputs))


if __name__ == "__main__":
    run_tests()
