# Owner(s): ["module: inductor"]


import torch
from torch.testing._internal.common_utils import run_tests, TestCase


def scatters(x, shifted, src):
    def scatter(y, *offset):
        return torch.as_strided_scatter(y, src, (2, 2), (8, 2), *offset)

    return {
        "dense": scatter(x, 3),
        "transposed": scatter((x + 1).t(), 1),
        "rows": scatter(x[1:], 9),
        "rows from their start": scatter(x[1:] * 2),
        "gaps": scatter((x + 2)[:, ::2]),
        "gaps and offset": scatter((x + 3)[1:, 1::2], 9),
        "input with offset": scatter(shifted, 5),
        "expanded": scatter(x[0].expand(3, 8), 1),
    }


class TestAsStridedScatterFollowsLayout(TestCase):
    def test_matches_eager(self):
        x = torch.arange(48.0).view(6, 8)
        inputs = x, torch.arange(60.0)[3:51].view(6, 8), -x[:2, :2] - 1
        got, want = torch.compile(scatters, fullgraph=True)(*inputs), scatters(*inputs)
        self.assertEqual([k for k in want if not torch.equal(got[k], want[k])], [])


if __name__ == "__main__":
    run_tests()
