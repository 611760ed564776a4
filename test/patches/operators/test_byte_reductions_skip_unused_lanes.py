# Owner(s): ["module: inductor"]


import torch
from torch.testing._internal.common_utils import run_tests, TestCase


def reductions(x):
    return {
        "amin": x.amin(1),
        "amax": x.amax(1),
        "argmin": x.argmin(1),
        "argmax": x.argmax(1),
        "columns": x.argmin(0),
        "all": (x | 1).min(),
        "inverse": (~x).amax(1),
        "sum": (x + 1).sum(1, dtype=x.dtype),
        "prod": (x | 1).prod(1, dtype=x.dtype),
        "short": x[:, :11].argmin(1),
        "equal": (x == 0).amax(1),
        "unequal": (x != 0).amin(1),
    }


def rows(dtype):
    """Some have one sign, and some hold nothing but a limit of the dtype."""
    info = torch.iinfo(dtype)
    x = torch.randint(3, 120, (20, 83), generator=torch.Generator().manual_seed(0))
    x[1], x[2], x[3], x[4, 80], x[5, 7] = -x[1], info.min, info.max, 1, 0
    return x.to(dtype)


class TestByteReductionsSkipUnusedLanes(TestCase):
    def test_reductions_match_eager(self):
        def function(*tensors):
            return {(x.dtype, k): y for x in tensors for k, y in reductions(x).items()}

        inputs = rows(torch.uint8), rows(torch.int8)
        got, want = torch.compile(function, fullgraph=True)(*inputs), function(*inputs)
        self.assertEqual([k for k in want if not torch.equal(got[k], want[k])], [])


if __name__ == "__main__":
    run_tests()
