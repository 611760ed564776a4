# Owner(s): ["oncall: export"]

from helpers import SizeChecks

import torch
from torch.testing._internal.common_utils import run_tests, TestCase


class TestFftResizesWithoutGuard(SizeChecks, TestCase):
    def test_one_axis(self):
        def function(x):
            names = "fft", "ifft", "rfft", "irfft", "hfft", "ihfft"
            return [getattr(torch.fft, name)(x, 10) for name in names]

        self.check(function, [[1]], [(2, 12)], [(2, 3)], [(2, 10)], [(2, 6)])

    def test_several_axes(self):
        def function(x):
            return (
                torch.fft.fft2(x, (5, 6), norm="ortho"),
                torch.fft.irfftn(x, (-1, 8)),
                torch.fft.rfftn(x, (4,), (0,)),
            )

        self.check(function, [[0, 1]], [(3, 9)], [(7, 2)], [(5, 6)])

    def test_length_of_another_input(self):
        def function(x, y):
            return torch.fft.rfft(x, y.shape[0])

        for strict in (False, True):
            self.check(function, [[0], [0]], [(4,), (9,)], [(8,), (5,)], strict=strict)

    def test_inference_mode(self):
        with torch.inference_mode():
            self.check(lambda x: torch.fft.fft(x, 6), [[0]], [(4,)], [(9,)])


if __name__ == "__main__":
    run_tests()
