# Owner(s): ["oncall: export"]
from helpers import save_and_load, Variadic

import torch
import torch.nn.functional as F
from torch.export import Dim, export
from torch.testing._internal.common_utils import run_tests, TestCase


def pads_its_mask(past, new, mask):
    keys = torch.cat([past, new])
    if (missing := keys.shape[0] - mask.shape[0]) > 0:
        mask = F.pad(mask, (0, missing))
    return keys * mask[torch.arange(keys.shape[0])]


def reads_positions(past, new):
    start = past.shape[0]
    return new + torch.arange(16.0)[start : start + new.shape[0]]


def tensors(*lengths):
    return tuple(torch.randn(n) for n in lengths)


class TestRelatedSizesKeepTheirRanges(TestCase):
    def check(self, function, dims, example, accepted, rejected):
        shapes = (tuple({0: dim} for dim in dims),)
        for strict in False, True:
            model, args = Variadic(function), tensors(*example)
            ep = export(model, args, dynamic_shapes=shapes, strict=strict)
            for module in ep.module(), save_and_load(ep).module():
                for args in (tensors(*lengths) for lengths in accepted):
                    self.assertEqual(module(*args), function(*args))
                with self.assertRaisesRegex(AssertionError, "Guard failed"):
                    module(*tensors(*rejected))

    def test_mask_at_least_as_long_as_cache_and_tokens(self):
        named = Dim("past", max=15), Dim("new", max=16), Dim("total", max=16)
        for dims in named, [Dim.DYNAMIC] * 3:
            accepted = (0, 1, 1), (1, 1, 2), (0, 3, 3), (15, 1, 16)
            self.check(pads_its_mask, dims, (3, 4, 7), accepted, (2, 1, 2))

    def test_mask_just_as_long_as_cache_and_tokens(self):
        def function(past, new, mask):
            return torch.cat([past, new]) * mask

        dims = Dim("past", max=15), Dim("new", max=16), Dim("total", max=16)
        self.check(function, dims, (3, 4, 7), [(0, 1, 1), (15, 1, 16)], (2, 1, 2))

    def test_cache_and_tokens_fill_a_table(self):
        for dims in (Dim("past", max=15), Dim("new", max=16)), [Dim.DYNAMIC] * 2:
            self.check(reads_positions, dims, (3, 4), [(15, 1), (0, 16)], (15, 2))

    def test_branch_on_the_related_size_is_guarded(self):
        def function(past, new, mask):
            return pads_its_mask(past, new, mask) * (2 if mask.shape[0] > 2 else 3)

        self.check(function, [Dim.DYNAMIC] * 3, (3, 4, 7), [(1, 2, 3)], (1, 1, 2))


if __name__ == "__main__":
    run_tests()
