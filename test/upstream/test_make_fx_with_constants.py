# Owner(s): ["module: ProxyTensor"]
"""Guards the behaviour of pytorch/pytorch pull request 81024."""

import torch
import torch.utils._pytree as pytree
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_utils import (
    instantiate_parametrized_tests,
    parametrize,
    run_tests,
    subtest,
    TestCase,
)


MODES = ["real", "fake", "symbolic"]
OPS = [
    subtest(op, name=op.name.replace(".", "_").strip("_"))
    for op in op_db
    if op.name.startswith("masked.") or op.name == "__getitem__"
]
# A masked reduction has over a hundred samples, which differ mostly in shape.
SAMPLES_PER_OP = 6


def spread(samples, count):
    return samples[:: max(len(samples) // count, 1)]


@instantiate_parametrized_tests
class TestMakeFxConstants(TestCase):
    @parametrize("mode", MODES)
    def test_constant_is_read_as_a_number(self, mode):
        def clip(x):
            limit = torch.tensor(0.25)
            return torch.minimum(x, torch.full(x.shape, limit)) + float(limit * 2)

        graph = make_fx(clip, tracing_mode=mode)(torch.randn(5))
        x = torch.randn(5)
        self.assertEqual(graph(x), clip(x))

    @parametrize("mode", MODES)
    @parametrize("op", OPS)
    def test_opinfo(self, mode, op):
        samples = list(op.sample_inputs("cpu", torch.float32))
        if op.name != "__getitem__":
            samples = spread(samples, SAMPLES_PER_OP)
        self.assertTrue(samples)
        for sample in samples:
            self.check_sample(op, sample, mode)

    def check_sample(self, op, sample, mode):
        leaves, spec = pytree.tree_flatten(
            ((sample.input, *sample.args), sample.kwargs)
        )
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]

        def call(*tensors):
            rest = iter(tensors)
            filled = [next(rest) if isinstance(v, torch.Tensor) else v for v in leaves]
            args, kwargs = pytree.tree_unflatten(filled, spec)
            return op.op(*args, **kwargs)

        graph = make_fx(call, tracing_mode=mode)(*tensors)
        others = [torch.randn_like(t) if t.is_floating_point() else t for t in tensors]
        self.assertEqual(graph(*others), call(*others), msg=lambda m: f"{m}\n{sample}")


if __name__ == "__main__":
    run_tests()
