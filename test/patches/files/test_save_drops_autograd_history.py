# Owner(s): ["oncall: export"]
from helpers import save_and_load

import torch
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase


class Cached(torch.nn.Module):
    def __init__(self, persistent):
        super().__init__()
        self.linear = torch.nn.Linear(4, 4)
        self.register_buffer("cache", torch.zeros(3, 4), persistent=persistent)
        self.register_buffer("scale", torch.ones(4, requires_grad=True))

    def forward(self, x, position):
        self.cache.index_copy_(0, position, self.linear(x))
        return self.cache * self.scale


class TestSaveDropsAutogradHistory(TestCase):
    def test_cache_that_was_filled_before_saving(self):
        for persistent in True, False:
            model, x = Cached(persistent), torch.randn(1, 4)
            ep = export(model, (x, torch.tensor([0])))
            ep.module()(x, torch.tensor([0]))
            loaded = save_and_load(ep).module()

            args = -x, torch.tensor([1])
            self.assertEqual(loaded(*args), model(*args))
            self.assertTrue(loaded.linear.weight.requires_grad)
            self.assertTrue(loaded.scale.requires_grad)


if __name__ == "__main__":
    run_tests()
