# Owner(s): ["module: inductor"]


import torch
from torch.testing._internal.common_utils import run_tests, TestCase


class TestClampTakesWideBounds(TestCase):
    def test_gives_eager_result_or_error(self):
        def function(u, s):
            return (
                u.clamp(-3, 300),
                u.clamp(max=256),
                s.clamp(0, 200),
                s.clamp_min(-129),
                s.short().clamp(-5, 1 << 16),
            )

        inputs = torch.arange(256).byte(), torch.arange(256).char()
        compiled = torch.compile(function, fullgraph=True)
        try:
            want = function(*inputs)
        except RuntimeError:
            with self.assertRaisesRegex(Exception, "without overflow"):
                compiled(*inputs)
        else:
            self.assertEqual(compiled(*inputs), want)

    def test_other_bounds(self):
        def function(u):
            return u.clamp(3, 255), u.clamp_min(-3), u.clamp(max=300.5), u.clamp(u // 2)

        x = torch.arange(256).byte()
        self.assertEqual(torch.compile(function, fullgraph=True)(x), function(x))

    def test_bound_is_a_size(self):
        compiled = torch.compile(lambda x: x.clamp(max=x.shape[0]), dynamic=True)
        for length in (300, 40):
            x = torch.arange(30, 30 + length).byte()
            self.assertEqual(compiled(x), x.clamp(max=min(length, 255)))


if __name__ == "__main__":
    run_tests()
