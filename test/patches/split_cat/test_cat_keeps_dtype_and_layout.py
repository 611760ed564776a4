# Owner(s): ["module: inductor"]
import itertools

import torch
from torch._dynamo.utils import counters
from torch._inductor.decomposition import select_decomp_table
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.common_utils import run_tests, TestCase


class TestCatKeepsDtypeAndLayout(TestCase):
    def assertDecomposesLikeEager(self, *tensors, dim):
        def join(*tensors):
            return torch.cat(tensors, dim)

        got = make_fx(join, select_decomp_table())(*tensors)(*tensors)
        want = join(*tensors)
        self.assertEqual(got, want, exact_dtype=True)
        self.assertEqual(got.stride(), want.stride())

    def test_empty_inputs_take_part_in_promotion(self):
        dtypes = [torch.bool, torch.int8, torch.uint8, torch.float16, torch.float64]
        for full, empty in itertools.product(dtypes, dtypes):
            a, b = torch.ones(2, 3, dtype=full), torch.zeros(2, 2, dtype=full)
            for shape in [(2, 0), (0,)]:
                nothing = torch.empty(shape, dtype=empty)
                self.assertDecomposesLikeEager(a, nothing, b, dim=1)
                self.assertDecomposesLikeEager(nothing, a, dim=-1)
                self.assertDecomposesLikeEager(a, a, nothing, dim=1)

    def test_result_has_the_layout_of_a_cat(self):
        transposed = torch.randn(3, 4).t()
        self.assertDecomposesLikeEager(transposed, dim=0)
        self.assertDecomposesLikeEager(transposed, transposed, dim=1)
        image = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
        self.assertDecomposesLikeEager(image, dim=1)
        self.assertDecomposesLikeEager(image, image, dim=1)
        self.assertDecomposesLikeEager(image, image + 1, torch.empty(0), dim=1)

    @torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)
    def test_layout_with_a_size_from_data(self):
        def f(images, mask):
            return torch.cat([images[mask]])

        images = torch.randn(3, 2, 4, 4).contiguous(memory_format=torch.channels_last)
        args = images, torch.tensor([True, False, True])
        self.assertEqual(
            torch.compile(f, fullgraph=True)(*args).stride(), f(*args).stride()
        )

    def test_split_of_a_mixed_cat_is_promoted(self):
        def f(narrow, wide):
            left, right = torch.cat([narrow, wide], 1).split([1, 2], 1)
            return left + left, right + right

        args = torch.full((3, 1), 90, dtype=torch.int8), torch.randn(3, 2)
        self.assertEqual(torch.compile(f)(*args), f(*args), exact_dtype=True)

    @torch._inductor.config.patch(fx_graph_cache=False)
    def test_split_of_a_uniform_cat_is_still_removed(self):
        def f(a, b):
            left, right = torch.cat([a, b], 1).split([1, 2], 1)
            return left.sin(), right.cos()

        counters.clear()
        args = torch.randn(3, 1), torch.randn(3, 2)
        self.assertEqual(torch.compile(f)(*args), f(*args))
        self.assertEqual(counters["inductor"]["pattern_matcher_count"], 1)


if __name__ == "__main__":
    run_tests()
