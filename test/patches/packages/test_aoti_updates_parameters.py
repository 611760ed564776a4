# Owner(s): ["oncall: export"]
import tempfile

import torch
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase


class Shrinking(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor([-8.0, 0.5, 4.0]))
        self.register_buffer("total", torch.zeros(3))

    def forward(self, x):
        before = x * self.weight
        with torch.no_grad():
            self.weight.mul_(0.5).clamp_(min=-1)
        return before, self.total.add_(x) * self.weight


class TestAotiUpdatesParameters(TestCase):
    def test_parameter_and_buffer(self):
        model, eager = Shrinking(), Shrinking()
        with tempfile.TemporaryDirectory() as folder:
            path = torch._inductor.aoti_compile_and_package(
                export(model, (torch.ones(3),)), package_path=f"{folder}/model.pt2"
            )
            self.assertEqual(model.state_dict(), eager.state_dict())
            compiled = torch._inductor.aoti_load_package(path)
            for x in torch.randn(3, 3):
                self.assertEqual(compiled(x), eager(x))


if __name__ == "__main__":
    run_tests()
