# Owner(s): ["module: inductor"]
import torch
from torch._dynamo.utils import counters
from torch.testing._internal.common_utils import run_tests, TestCase


def rejoin(x):
    return torch.cat(x.split([1, 3], 1), 1)


@torch.library.custom_op("test_cat_storage::offset", mutates_args=())
def storage_offset(x: torch.Tensor) -> torch.Tensor:
    return torch.tensor(x.storage_offset())


storage_offset.register_fake(lambda x: torch.empty((), dtype=torch.int64))


class TestCatReturnsNewStorage(TestCase):
    def check(self, f, count=1):
        """The outputs match eager's, also after the caller overwrites the inputs."""
        inputs = [torch.randn(2, 4) for _ in range(count)]
        copies = [x.clone() for x in inputs]
        got, want = torch.compile(f, fullgraph=True)(*inputs), f(*copies)
        self.assertEqual(inputs, copies)
        for x in inputs + copies:
            x.fill_(7)
        self.assertEqual(got, want)

    def test_output(self):
        self.check(lambda x: (rejoin(x), rejoin(x).t()[1:]))

    def test_input_is_written_later(self):
        def f(x, history):
            history.copy_(rejoin(x))
            snapshot = rejoin(x)
            x.neg_()
            return snapshot

        self.check(f, 2)

    def test_input_is_written_earlier(self):
        def f(x):
            x[:, 0] = 1
            return torch.cat([x])

        self.check(f)

    def test_pieces_of_a_cat(self):
        self.check(lambda a, b: torch.cat([a, b], 1).split([4, 4], 1), 2)

    def test_strides_are_those_of_the_cat(self):
        self.check(
            lambda x: rejoin(x.t()[:, :1].expand(4, 4)).as_strided((3,), (1,)) * 2
        )

    def test_custom_op_sees_the_offset_of_the_cat(self):
        self.check(lambda x: storage_offset(rejoin(x[1:])))

    @torch._inductor.config.patch(fx_graph_cache=False)
    def test_temporary_is_returned_without_a_copy(self):
        def is_read_again(x):
            product = x.t() @ x
            return rejoin(product), product

        counters.clear()
        self.check(lambda x: rejoin(x.t() @ x))
        self.assertEqual(counters["inductor"]["pattern_matcher_count"], 1)
        joined, product = torch.compile(is_read_again)(torch.randn(2, 4))
        self.assertNotEqual(joined.data_ptr(), product.data_ptr())

    @torch._inductor.config.patch(fx_graph_cache=False)
    def test_cat_that_is_only_read_is_still_removed(self):
        counters.clear()
        self.check(lambda x: rejoin(x).t().sin())
        self.assertEqual(counters["inductor"]["pattern_matcher_count"], 1)


if __name__ == "__main__":
    run_tests()
