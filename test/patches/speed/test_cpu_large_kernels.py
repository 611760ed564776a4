# Owner(s): ["module: inductor"]
import sys
import tempfile
import unittest
from unittest import mock

import torch
import torch.nn.functional as F
from torch import nn
from torch._dynamo.utils import counters
from torch._inductor import config
from torch.export import Dim
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.common_utils import run_tests, TestCase


def compile_package(model, *args, dynamic=None, **settings):
    counters.clear()
    with torch.no_grad(), tempfile.TemporaryDirectory() as folder:
        path = torch._inductor.aoti_compile_and_package(
            torch.export.export(model.eval(), args, dynamic_shapes=dynamic),
            package_path=f"{folder}/model.pt2",
            inductor_configs={"cpu_large_kernels": True, **settings},
        )
        return torch._inductor.aoti_load_package(path)


def fired(*kinds):
    return [counters["inductor"][f"cpu_{kind}"] for kind in kinds]


def rewritten(function, *args, enabled=True):
    """The graph of `function` after decomposition and the pass."""
    from torch._inductor.decomposition import select_decomp_table
    from torch._inductor.fx_passes.use_large_kernels import use_large_kernels
    from torch._inductor.virtualized import V

    module = make_fx(function, select_decomp_table(), tracing_mode="fake")(*args)
    module.graph.eliminate_dead_code()
    with V.set_aot_compilation(True), V.set_real_inputs(list(args)):
        with config.patch(cpu_large_kernels=enabled):
            use_large_kernels(module.graph)
    module.graph.lint()
    module.recompile()
    return module


def calls(module):
    return [n for n in module.graph.nodes if n.op == "call_function"]


def normalized(inputs, outputs, *args, **kwargs):
    norm = nn.BatchNorm2d(outputs)
    for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        tensor.data.uniform_(0.5, 1.5)
    return nn.Sequential(nn.Conv2d(inputs, outputs, *args, **kwargs), norm)


class Images(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = normalized(3, 12, 5, 2, 2, bias=False)
        self.depthwise = normalized(12, 12, 3, padding="same", groups=12)
        self.grouped = normalized(12, 12, 3, padding=2, dilation=2, groups=3)
        self.dense = nn.Sequential(nn.Conv2d(12, 32, 1), normalized(32, 12, 3, 1, 1))
        self.gate = nn.Conv2d(12, 12, 1)
        self.up = nn.ConvTranspose2d(12, 4, 2, 2)
        self.line = nn.Conv1d(12, 7, 4, 3, 1)

    def forward(self, x):
        x = F.max_pool2d(F.hardswish(self.stem(x)), 3, 2, 1)
        x = F.relu(self.grouped(F.silu(self.depthwise(x))) + x)
        x = self.dense(x) * self.gate(x.mean((2, 3), keepdim=True)).sigmoid()
        return self.up(F.avg_pool2d(x, 3, 1, 1)), F.gelu(self.line(x.flatten(2)))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.up = nn.Linear(160, 320), nn.Linear(160, 600)
        self.down = nn.Parameter(torch.randn(600, 160) / 25)

    def forward(self, x):
        heads = self.qkv(x).unflatten(2, (8, 40)).transpose(1, 2).split([4, 2, 2], 1)
        y = F.scaled_dot_product_attention(*heads, is_causal=True, enable_gqa=True)
        x = x + y.transpose(1, 2).flatten(2)
        return F.gelu(self.up(x)) @ self.down


@unittest.skipUnless(
    sys.platform == "linux"
    and torch.backends.cpu.get_cpu_capability().startswith("AVX"),
    "the kernels are for x86 on Linux",
)
class TestLargeKernels(TestCase):
    def assertClose(self, got, want):
        self.assertEqual(got, want, atol=1e-4, rtol=1e-4)

    def assertFollowsNewWeights(self, compiled, model, x):
        state = {k: v for k, v in model.state_dict().items() if v.is_floating_point()}
        for user_managed in (False, True):
            for tensor in state.values():
                tensor.mul_(0.9)
            given = {name: tensor.clone() for name, tensor in state.items()}
            compiled.load_constants(
                given, check_full_update=False, user_managed=user_managed
            )
            self.assertClose(compiled(x), model(x))
        for tensor in (*state.values(), *given.values()):
            tensor.add_(0.01)
        self.assertClose(compiled(x), model(x))

    def test_transformer_of_any_length(self):
        model, sizes = Block(), {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}
        compiled = compile_package(model, torch.randn(2, 9, 160), dynamic=[sizes])
        self.assertEqual(fired("large_matmul", "large_attention"), [3, 1])
        self.addCleanup(torch.set_num_threads, torch.get_num_threads())
        for threads, batch, length in [(1, 1, 1), (1, 3, 70), (2, 1, 16), (3, 2, 301)]:
            torch.set_num_threads(threads)
            x = torch.randn(batch, length, 160)
            self.assertClose(compiled(x), model(x))
        self.assertFollowsNewWeights(compiled, model, torch.randn(2, 9, 160))

    def test_images_of_any_size(self):
        model, sizes = Images(), dict.fromkeys((0, 2, 3), Dim.DYNAMIC)
        compiled = compile_package(model, torch.randn(2, 3, 33, 40), dynamic=[sizes])
        self.assertEqual(fired("convolution", "pooling"), [7, 2])
        for shape in [(1, 3, 28, 28), (3, 3, 17, 95)]:
            x = torch.randn(shape).contiguous(memory_format=torch.channels_last)
            self.assertClose(compiled(x), model(x))
        self.assertFollowsNewWeights(compiled, model, x)

    def test_result_keeps_its_layout(self):
        model = normalized(8, 8, 3).to(memory_format=torch.channels_last)
        x = torch.randn(2, 8, 9, 9).contiguous(memory_format=torch.channels_last)
        got, want = compile_package(model, x)(x), model(x)
        self.assertEqual(fired("convolution"), [1])
        self.assertClose(got, want)
        self.assertEqual(got.stride(), want.stride())

    def test_freezing_packs_the_convolutions_that_gain(self):
        head = [nn.ReLU(), nn.Flatten(), nn.Linear(1600, 400)]
        x = torch.randn(2, 16, 10, 10)
        for size, groups, convolutions in [(5, 1, 0), (5, 16, 2), (3, 1, 2)]:
            second = normalized(16, 16, size, padding="same", groups=groups)
            model = nn.Sequential(nn.Conv2d(16, 16, 3, 1, 1), second, *head)
            self.assertClose(compile_package(model, x, freezing=True)(x), model(x))
            self.assertEqual(fired("convolution", "large_matmul"), [convolutions, 1])

    def test_activations_join_the_kernel(self):
        from torch._inductor.cpu_kernels import ACTIVATIONS

        def after_matmul(activation):
            return lambda x: activation(x @ x)

        x = torch.randn(200, 200)
        for name, activation in ACTIVATIONS.items():
            module = rewritten(after_matmul(activation), x)
            self.assertEqual([node.args[-1] for node in calls(module)], [name])

    def test_what_is_also_used_elsewhere_is_kept(self):
        def shared_by_activation(x, w):
            gate = (y := F.conv2d(x, w)).sigmoid()
            return y * gate, gate

        def shared_by_residual(x, w):
            return ((y := F.conv2d(x, w)) + x).relu(), y

        functions = [
            shared_by_activation,
            shared_by_residual,
            lambda x, w: (y := F.conv2d(x, w)) + y,
            lambda x, w: torch.add(F.conv2d(x, w), x, alpha=2),
            lambda x, w: F.conv2d(x, w) + x[:, :1],
            lambda x, w: F.hardtanh(F.conv2d(x, w), 0, 5),
            lambda x, w: torch.ones(4, 1, 1) - F.conv2d(x, w),
            lambda x, w: F.conv2d(x, w) * torch.arange(4.0),
        ]
        args = torch.randn(2, 4, 4, 4), torch.randn(4, 4, 1, 1)
        for function in functions:
            module = rewritten(function, *args)
            self.assertIn("inductor_cpu_convolution", module.code)
            self.assertClose(module(*args), function(*args))

    def test_pooling_of_whole_planes_is_a_mean(self):
        def pooled(size, padding):
            return lambda x, w: F.avg_pool2d(F.conv2d(x, w), size, 1, padding)

        args = torch.randn(2, 4, 7, 7), torch.randn(4, 4, 1, 1)
        for size, padding, is_mean in [(7, 0, True), (7, 1, False), (6, 0, False)]:
            module = rewritten(function := pooled(size, padding), *args)
            self.assertEqual("aten.mean" in module.code, is_mean)
            self.assertClose(module(*args), function(*args))

    def test_what_stays_with_aten(self):
        def fires(function, *args, **kwargs):
            return "inductor_cpu" in rewritten(function, *args, **kwargs).code

        x, images = torch.randn(200, 200), torch.randn(4, 4, 3, 3)
        self.assertFalse(fires(torch.mm, x, x, enabled=False))
        self.assertFalse(fires(torch.mm, x.bfloat16(), x.bfloat16()))
        self.assertFalse(fires(F.conv2d, images.double(), images.double()))
        self.assertFalse(fires(F.conv3d, images[None], images[None]))
        self.assertFalse(fires(F.conv_transpose2d, images, images))
        self.assertFalse(fires(lambda x: F.max_pool2d(x, 2), images))
        self.assertTrue(fires(torch.mm, x, x))
        with torch.backends.mkldnn.flags(True, allow_tf32=None, fp32_precision="bf16"):
            self.assertFalse(fires(torch.mm, x, x))
        vendor = "torch._inductor.fx_passes.use_large_kernels._is_amd"
        for is_amd in (False, True):
            with mock.patch(vendor, return_value=is_amd):
                self.assertEqual(fires(torch.mm, x, x, enabled=None), is_amd)


if __name__ == "__main__":
    run_tests()
