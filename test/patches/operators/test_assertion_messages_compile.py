# Owner(s): ["module: inductor"]
import torch
from torch.testing._internal.common_utils import run_tests, TestCase


MESSAGE = "too \"big\",\nor '''small''' \\ é"


def checked(x):
    torch._assert_async(x.sum() > 0, MESSAGE)
    return x + 1


class TestAssertionMessagesCompile(TestCase):
    def test_quotes_and_line_breaks(self):
        compiled = torch.compile(checked, fullgraph=True)
        self.assertEqual(compiled(torch.ones(2)), torch.full((2,), 2.0))
        with self.assertRaises(RuntimeError) as raised:
            compiled(-torch.ones(2))
        self.assertIn(MESSAGE, str(raised.exception))


if __name__ == "__main__":
    run_tests()
