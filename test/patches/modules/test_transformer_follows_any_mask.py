# Owner(s): ["oncall: export"]
import torch
from torch import nn
from torch.export import Dim, export
from torch.testing._internal.common_utils import run_tests, TestCase


def encoder(**options):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    return nn.TransformerEncoder(layer, 1, **options).eval()


def causal(n):
    return nn.Transformer.generate_square_subsequent_mask(n)


def hidden(*shape):
    """A random mask that leaves each query its first key."""
    mask = torch.rand(shape) < 0.5
    mask[..., 0] = False
    return mask


class TestTransformerFollowsAnyMask(TestCase):
    def test_encoder_with_float_masks(self):
        model, x = encoder(), torch.randn(2, 5, 8)
        module = export(model, (x, causal(5))).module()
        for mask in causal(5), causal(5).t(), torch.randn(5, 5):
            self.assertEqual(module(x, mask), model(x, mask))

    def test_strict_decoder(self):
        model = nn.TransformerDecoder(nn.TransformerDecoderLayer(8, 2, 16), 1).eval()
        args = torch.randn(5, 2, 8), torch.randn(3, 2, 8)
        module = export(model, (*args, causal(5) < 0), strict=True).module()
        for mask in causal(5) < 0, hidden(5, 5):
            self.assertEqual(module(*args, mask), model(*args, mask))

    def test_transformer_with_every_mask_and_dynamic_sizes(self):
        def inputs(batch, source, target, make):
            return {
                "src": make(torch.randn, batch, source, 8),
                "tgt": make(torch.randn, batch, target, 8),
                "src_mask": make(hidden, source, source),
                "tgt_mask": make(hidden, target, target),
                "memory_mask": make(hidden, target, source),
                "src_key_padding_mask": make(hidden, batch, source),
                "tgt_key_padding_mask": make(hidden, batch, target),
                "memory_key_padding_mask": make(hidden, batch, source),
            }

        def tensors(*sizes):
            return inputs(*sizes, lambda make, *shape: make(*shape))

        model = nn.Transformer(8, 2, 1, 1, 16, batch_first=True).eval()
        dims = (Dim(name, min=1, max=9) for name in ("batch", "source", "target"))
        shapes = inputs(*dims, lambda _, *shape: shape)
        with torch.no_grad():
            ep = export(model, (), tensors(2, 4, 3), dynamic_shapes=shapes)
        module = ep.module()
        for kwargs in tensors(3, 5, 6), tensors(1, 1, 1):
            self.assertEqual(module(**kwargs), model(**kwargs))

    def test_mask_for_each_head_leaves_no_guard(self):
        model, length = encoder(), Dim("length", max=9)
        args = torch.randn(2, 5, 8), hidden(4, 5, 5)
        shapes = {1: length}, {1: length, 2: length}
        module = export(model, args, dynamic_shapes=shapes).module()
        args = torch.randn(2, 4, 8), hidden(4, 4, 4)
        self.assertEqual(module(*args), model(*args))

    def test_strict_encoder_without_mask_check(self):
        model, x = encoder(mask_check=False), torch.randn(2, 5, 8)
        with torch.no_grad():
            ep = export(model, (x, None, hidden(2, 5)), strict=True)
        padding = torch.arange(5) >= torch.tensor([[3], [5]])
        self.assertEqual(ep.module()(x, None, padding), model(x, None, padding))

    def test_eager_and_compile_still_detect_a_causal_mask(self):
        model, hints = encoder(), []
        model.layers[0].register_forward_pre_hook(
            lambda _, args, kwargs: hints.append(kwargs["is_causal"]), with_kwargs=True
        )
        x = torch.randn(2, 5, 8)
        model(x, causal(5))
        torch.compile(lambda: model(x, causal(5)), backend="eager")()
        self.assertEqual(hints, [True, True])


if __name__ == "__main__":
    run_tests()
