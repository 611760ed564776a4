# Owner(s): ["oncall: export"]

import torch
from torch._higher_order_ops.out_dtype import out_dtype
from torch.export import export
from torch.testing._internal.common_device_type import instantiate_device_type_tests
from torch.testing._internal.common_utils import run_tests, TestCase


class Product(torch.nn.Module):
    def forward(self, a, b):
        with torch.autocast(a.device.type):
            return out_dtype(torch.ops.aten.mm.default, torch.float32, a, b), a @ b


class TestOutDtypeIgnoresAutocast(TestCase):
    def test_eager_keeps_its_precision(self, device):
        a, b = torch.randn(2, 16, 16, device=device)
        exact, lowered = Product()(a, b)
        self.assertEqual(exact, a @ b)
        self.assertEqual(lowered.dtype, torch.get_autocast_dtype(a.device.type))

    def test_traced_programs_agree_with_eager(self, device):
        args = tuple(torch.randn(16, 16, device=device) for _ in range(2))
        expected = Product()(*args)
        for strict in (False, True):
            ep = export(Product(), args, strict=strict)
            for program in (ep, ep.run_decompositions({})):
                self.assertEqual(program.module()(*args), expected)
        compiled = torch.compile(Product(), backend="aot_eager", fullgraph=True)
        self.assertEqual(compiled(*args), expected)


instantiate_device_type_tests(TestOutDtypeIgnoresAutocast, globals())


if __name__ == "__main__":
    run_tests()
