# Owner(s): ["oncall: export"]
import tempfile

from helpers import save_and_load

import torch
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase


class Accumulator(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(3))

    def forward(self, x):
        return self.total.add_(x) * 2


def used_twice():
    accumulator = Accumulator()
    return torch.nn.Sequential(accumulator, accumulator)


def sharing_a_buffer():
    first, second = Accumulator(), Accumulator()
    second.total = first.total
    return torch.nn.Sequential(first, second)


class TestDecomposeMutatedSharedState(TestCase):
    def check(self, make, first=lambda ep: ep):
        ep = first(export(make(), (torch.ones(3),)))
        module, eager = ep.run_decompositions({}).module(), make()
        for x in torch.randn(3, 3):
            self.assertEqual(module(x), eager(x))
            self.assertEqual(module.state_dict(), eager.state_dict())

    def test_module_used_twice(self):
        self.check(used_twice)

    def test_buffer_of_two_modules_in_a_loaded_program(self):
        self.check(sharing_a_buffer, save_and_load)

    def test_aot_inductor(self):
        ep, eager = export(used_twice(), (torch.ones(3),)), used_twice()
        with tempfile.TemporaryDirectory() as folder:
            path = torch._inductor.aoti_compile_and_package(
                ep, package_path=f"{folder}/model.pt2"
            )
            compiled = torch._inductor.aoti_load_package(path)
            for x in torch.randn(3, 3):
                self.assertEqual(compiled(x), eager(x))


if __name__ == "__main__":
    run_tests()
