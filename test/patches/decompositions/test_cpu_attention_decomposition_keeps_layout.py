# Owner(s): ["oncall: export"]

import itertools

import torch
import torch.nn.functional as F
from torch._decomp.decompositions import scaled_dot_product_flash_attention_for_cpu
from torch.export import Dim, export
from torch.testing._internal.common_utils import run_tests, TestCase


flash_attention = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default


class SelfAttention(torch.nn.Module):
    def forward(self, x):
        batch, length, _ = x.shape
        heads = [t.view(batch, length, 3, 4).transpose(1, 2) for t in x.chunk(3, -1)]
        mixed = F.scaled_dot_product_attention(*heads, is_causal=True)
        return mixed.transpose(1, 2).contiguous().view(-1, 12)


class TestCpuAttentionDecomposition(TestCase):
    def assert_matches_kernel(self, query, key):
        expected, _ = flash_attention(query, key, key)
        actual, _ = scaled_dot_product_flash_attention_for_cpu(query, key, key)
        self.assertEqual(actual, expected, exact_stride=True)

    def test_layout_follows_the_query(self):
        shape, key = (2, 3, 5, 4), torch.randn(2, 3, 6, 4)
        for order in itertools.permutations(range(3)):
            query = torch.empty_permuted(shape, (*order, 3)).normal_()
            self.assert_matches_kernel(query, key)

    def test_query_with_gaps_or_broadcast(self):
        key = torch.randn(2, 3, 6, 4)
        self.assert_matches_kernel(
            torch.randn(2, 5, 3, 8)[..., :4].transpose(1, 2), key
        )
        self.assert_matches_kernel(torch.randn(1, 3, 5, 4).expand(2, 3, 5, 4), key)

    def test_view_after_attention_decomposes(self):
        model, x = SelfAttention(), torch.randn(2, 5, 36)
        self.assertEqual(export(model, (x,)).run_decompositions().module()(x), model(x))

    def test_sizes_stay_dynamic(self):
        model, shapes = SelfAttention(), ({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},)
        program = export(model, (torch.randn(2, 5, 36),), dynamic_shapes=shapes)
        x = torch.randn(7, 3, 36)
        self.assertEqual(program.run_decompositions().module()(x), model(x))

    def test_multihead_attention_still_decomposes(self):
        model, x = torch.nn.MultiheadAttention(8, 2), torch.randn(5, 3, 8)
        program = export(model, (x, x, x), {"need_weights": False})
        actual, _ = program.run_decompositions().module()(x, x, x, need_weights=False)
        self.assertEqual(actual, model(x, x, x)[0])


if __name__ == "__main__":
    run_tests()
