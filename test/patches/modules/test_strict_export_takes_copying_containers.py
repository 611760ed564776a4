# Owner(s): ["oncall: export"]
import torch
import torch.utils._pytree as pytree
from torch.export import Dim, export
from torch.testing._internal.common_utils import run_tests, TestCase


class Cache:
    """Copies what it is built from, as the DynamicCache of transformers does."""

    def __init__(self, keys):
        self.keys = keys.clone()


class Decoder(torch.nn.Module):
    def forward(self, x, cache, scale):
        keys = torch.cat([cache.keys, x])
        return x @ keys.t() * scale, Cache(keys)


class TestStrictExportTakesCopyingContainers(TestCase):
    def setUp(self):
        super().setUp()
        pytree.register_pytree_node(
            Cache,
            lambda cache: ([cache.keys], None),
            lambda children, _: Cache(*children),
            flatten_with_keys_fn=lambda c: (
                [(pytree.GetAttrKey("keys"), c.keys)],
                None,
            ),
        )
        self.addCleanup(pytree._deregister_pytree_node, Cache)

    def test_size_inside_stays_dynamic(self):
        args = torch.randn(2, 4), Cache(torch.randn(3, 4)), 2
        for past in Dim("past"), Dim.DYNAMIC:
            shapes = None, [{0: past}], None
            module = export(
                Decoder(), args, dynamic_shapes=shapes, strict=True
            ).module()
            for length in 0, 5:
                other = torch.randn(2, 4), Cache(torch.randn(length, 4)), 2
                self.assertEqual(
                    pytree.tree_leaves(module(*other)),
                    pytree.tree_leaves(Decoder()(*other)),
                )


if __name__ == "__main__":
    run_tests()
