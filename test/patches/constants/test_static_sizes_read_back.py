# Owner(s): ["oncall: export"]
from helpers import Function

import torch
from torch.export import Dim, export
from torch.testing._internal.common_utils import (
    instantiate_parametrized_tests,
    parametrize,
    run_tests,
    TestCase,
)


WRITES = {
    "item": lambda sizes, value: sizes.__setitem__(0, value),
    "view": lambda sizes, value: sizes.view(1, 2).unbind(1)[0].add_(value),
    "out": lambda sizes, value: torch.add(sizes, value, out=sizes),
    "foreach": lambda sizes, value: torch._foreach_add_([sizes], [value]),
}


@instantiate_parametrized_tests
class TestStaticSizesReadBack(TestCase):
    def check(self, function, strict, rows=4, **options):
        ep = export(Function(function), (-torch.ones(4, 6),), strict=strict, **options)
        other = torch.rand(rows, 6) + 1
        self.assertEqual(ep.module()(other), function(other))

    @parametrize("strict", [False, True])
    def test_branch_and_loop(self, strict):
        def function(x):
            shapes = torch.tensor([[2, 2], [1, x.size(0) // 2]])
            if shapes.prod(1).sum() != x.size(1):
                raise ValueError("the levels do not cover the input")
            levels = x.split(shapes.prod(1).tolist(), 1)
            return [levels[i] * i for i in range(int(shapes.max()))]

        self.check(function, strict)

    @parametrize("strict", [False, True])
    def test_filled_in_place(self, strict):
        def function(x):
            sizes = x.new_zeros(2)
            sizes[0] = x.size(0)
            first = int(sizes.sum())
            y = x[:, :2] * sizes
            sizes += 1
            return [y + i for i in range(first, int(sizes.sum()))]

        self.check(function, strict)

    @parametrize("strict", [False, True])
    @parametrize("write", list(WRITES))
    def test_written_data_is_followed(self, write, strict):
        def function(x):
            sizes = torch.tensor([x.size(0), x.size(1)])
            first = sizes[0]
            WRITES[write](sizes, (x > 0).sum())
            return x * first.item()

        self.check(function, strict)

    def test_write_through_set_is_followed(self):
        def function(x):
            sizes, alias = torch.zeros(2), torch.empty(0)
            alias.set_(sizes)
            alias.add_(x[0, :2])
            return x * sizes[0].item()

        self.check(function, strict=True)

    @parametrize("strict", [False, True])
    def test_dynamic_size_is_followed(self, strict):
        def function(x):
            return x * torch.tensor([x.size(0), 3]).max().item()

        self.check(function, strict, rows=9, dynamic_shapes=({0: Dim.DYNAMIC},))

    @parametrize("strict", [False, True])
    def test_random_numbers_are_not_frozen(self, strict):
        model = Function(lambda x: x * torch.randint(1 << 20, (2,)).sum().item())
        x = torch.ones(1)
        program = export(model, (x,), strict=strict).module()
        self.assertNotEqual(program(x), program(x))

    def test_loop_carry_is_followed(self):
        def function(x):
            def body(counts, total):
                return counts + 1, total + counts[1].item()

            start = torch.tensor([0, 1]), x
            counts, total = torch.while_loop(lambda c, _: c[0] < 3, body, start)
            return total * counts[0].item()

        self.check(function, strict=False)


if __name__ == "__main__":
    run_tests()
