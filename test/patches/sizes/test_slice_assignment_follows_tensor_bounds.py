# Owner(s): ["oncall: export"]
import torch
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase


class Edit(torch.nn.Module):
    def __init__(self, edit):
        super().__init__()
        self.edit = edit

    def forward(self, x, start, stop):
        x = x.clone()
        self.edit(x, start, stop)
        return x


def inputs(start, stop):
    return torch.randn(8, 4), torch.tensor(start), torch.tensor(stop, dtype=torch.int32)


class TestSliceAssignmentFollowsTensorBounds(TestCase):
    def check(self, edit, *bounds):
        model = Edit(edit)
        ep = export(model, inputs(1, 4))
        programs = ep.module(), ep.run_decompositions().module()
        for args in (inputs(*pair) for pair in bounds):
            for program in programs:
                self.assertEqual(program(*args), model(*args))
        return programs

    def test_tensor(self):
        def edit(x, start, stop):
            x[start:stop] = x[:3] * 2

        for program in self.check(edit, (4, 7), (-5, -2), (5, 20)):
            with self.assertRaises(RuntimeError):
                program(*inputs(6, 9))

    def test_number_with_clamped_bounds(self):
        def edit(x, start, stop):
            x[None, start:stop, ...] = 1.5

        self.check(edit, (0, 8), (-20, 3), (6, 20), (5, 2))

    def test_with_an_index_list(self):
        def edit(x, start, stop):
            x[start:stop, [0, 2]] += 1

        self.check(edit, (2, 7), (-3, 8))

    def test_cache_in_a_buffer(self):
        class Cache(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("keys", torch.zeros(2, 6))
                self.register_buffer("filled", torch.tensor(0))

            def forward(self, x):
                self.keys[:, self.filled : self.filled + 2] = x
                self.filled.add_(2)
                return self.keys.clone()

        eager, program = Cache(), export(Cache(), (torch.ones(2, 2),)).module()
        for x in torch.randn(3, 2, 2):
            self.assertEqual(program(x), eager(x))


if __name__ == "__main__":
    run_tests()
