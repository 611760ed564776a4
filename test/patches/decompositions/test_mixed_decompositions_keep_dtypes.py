# Owner(s): ["module: inductor"]


import torch
import torch.nn.functional as F
from torch._inductor.decomposition import select_decomp_table
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.common_utils import run_tests, TestCase


def norms(x, weight, mean, variance):
    batch_norm = torch.native_batch_norm
    return (
        torch.native_layer_norm(x, (4,), weight, weight, 1e-5),
        torch.native_layer_norm(x, (4,), None, None, 1e-5),
        torch.native_group_norm(x, weight, weight, 2, 4, 4, 2, 1e-5),
        batch_norm(x, weight, weight, None, None, True, 0.1, 1e-5),
        batch_norm(x, None, None, mean.clone(), variance.clone(), True, 0.1, 1e-5),
        batch_norm(x, weight, weight, mean, variance, False, 0.1, 1e-5),
    )


class TestMixedDecompositionsKeepDtypes(TestCase):
    def check(self, function, *inputs):
        graph = make_fx(function, select_decomp_table())(*inputs)
        self.assertEqual(graph(*inputs), function(*inputs), atol=2e-2, rtol=2e-2)

    def test_statistics_of_norms(self):
        for dtype in (torch.float32, torch.bfloat16):
            self.check(
                norms, torch.randn(2, 4, 4).bfloat16(), *torch.rand(3, 4).to(dtype)
            )

    def test_losses(self):
        def losses(x, target):
            return F.soft_margin_loss(x, target), F.huber_loss(x, target)

        x, target = torch.randn(8), torch.randn(8).sign()
        self.check(losses, x.bfloat16(), target)
        self.check(losses, x, target.double())
        self.check(losses, x, target)


if __name__ == "__main__":
    run_tests()
