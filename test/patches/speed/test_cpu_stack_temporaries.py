# Owner(s): ["module: inductor"]
import concurrent.futures
import re
import tempfile
import zipfile

import torch
from torch._inductor import config
from torch.testing._internal.common_utils import run_tests, TestCase


class Mixed(torch.nn.Module):
    """Temporaries of kernels alone, and some that ATen, a branch or the caller sees."""

    def forward(self, x, large):
        centred = x - x.mean(1, keepdim=True)
        joined = torch.cat(
            [centred.amax(0), (x > 0).sum(0), centred.half().float().sum(0)]
        )
        ranked = (joined - joined.amax()).sort().values
        x = x.cumsum(1) / x.var(0)
        x = torch.cond(ranked.sum() < 0, torch.sin, torch.cos, (x * x.sum(),))
        return x, ranked[1:], (large.amax(0) * large.sum(0)).softmax(0).amax()


def compile_and_read(model, *args):
    with tempfile.TemporaryDirectory() as folder:
        path = torch._inductor.aoti_compile_and_package(
            torch.export.export(model, args), package_path=f"{folder}/model.pt2"
        )
        with zipfile.ZipFile(path) as archive:
            (name,) = (n for n in archive.namelist() if n.endswith("wrapper.cpp"))
            return torch._inductor.aoti_load_package(path), archive.read(name).decode()


class TestStackTemporaries(TestCase):
    def test_small_temporaries_are_no_tensors(self):
        inputs = [
            (torch.randn(9, 12).double() / 9, torch.rand(9, 20000)) for _ in range(8)
        ]
        compiled, source = compile_and_read(Mixed(), *inputs[0])
        sizes = [int(n) for n in re.findall(r"char buf\d+_bytes\[(\d+)\]", source)]
        self.assertGreaterEqual(len(sizes), 3)
        self.assertLessEqual(sum(sizes), 1 << 16)
        with concurrent.futures.ThreadPoolExecutor(2) as pool:
            results = list(pool.map(lambda args: compiled(*args), inputs))
        self.assertEqual(
            results, [Mixed()(*args) for args in inputs], atol=1e-2, rtol=1e-3
        )

    def test_switch(self):
        class Centred(torch.nn.Module):
            def forward(self, x):
                return x - x.sum()

        with config.patch(cpu_stack_temporaries=False):
            _, source = compile_and_read(Centred(), torch.randn(9, 12))
        self.assertNotIn("StackBuffer", source)


if __name__ == "__main__":
    run_tests()
