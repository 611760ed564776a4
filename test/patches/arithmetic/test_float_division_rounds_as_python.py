# Owner(s): ["module: fx"]
import io
import math
import tempfile

from helpers import Variadic

import torch
from torch.export import Dim, export
from torch.testing._internal.common_utils import run_tests, TestCase


def divisions(x):
    n = x.shape[0]
    quotients = n // 0.1, n // -0.1, 1.0 // (n / 30), (n / 2) // 0.1, n // 1.5
    remainders = n % 0.1, (n * -0.5) % 0.3, 7.5 % n, math.floor(n % 2.5)
    return [x + value for value in (*quotients, *remainders)]


def zeros(n):
    return torch.zeros(n, dtype=torch.float64)


def exported(function, dim=Dim.DYNAMIC, strict=False):
    shapes = (({0: dim},),)
    return export(Variadic(function), (zeros(3),), dynamic_shapes=shapes, strict=strict)


class TestFloatDivisionRoundsAsPython(TestCase):
    def check(self, traced, function):
        for n in (3, 4, 7, 10):
            self.assertEqual(traced(zeros(n)), function(zeros(n)))

    def test_exported_values(self):
        for strict in (False, True):
            ep = exported(divisions, strict=strict)
            self.check(ep.module(), divisions)
            self.check(ep.run_decompositions().module(), divisions)

    def test_divmod(self):
        def function(x):
            return [x + value for value in divmod(x.shape[0], 0.1)]

        self.check(exported(function).module(), function)

    def test_quotient_as_a_size(self):
        def function(x):
            return x.new_ones(torch.sym_int(x.shape[0] // 0.1))

        self.check(exported(function, Dim("n")).module(), function)

    def test_guard(self):
        def function(x):
            return x + 1 if x.shape[0] // 0.1 < 50 else x - 1

        module = exported(function).module()
        self.assertEqual(module(zeros(5)), function(zeros(5)))
        self.assertRaisesRegex(AssertionError, "Guard failed", module, zeros(6))

    def test_saved_remainder(self):
        def function(x):
            return x + x.shape[0] % 0.3

        file = io.BytesIO()
        torch.export.save(exported(function), file)
        file.seek(0)
        self.check(torch.export.load(file).module(), function)

    def test_compiled(self):
        with tempfile.TemporaryDirectory() as folder:
            path = torch._inductor.aoti_compile_and_package(
                exported(divisions), package_path=f"{folder}/model.pt2"
            )
            self.check(torch._inductor.aoti_load_package(path), divisions)


if __name__ == "__main__":
    run_tests()
