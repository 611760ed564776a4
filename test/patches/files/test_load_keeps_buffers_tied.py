# Owner(s): ["oncall: export"]

from helpers import Accumulator, save_and_load

import torch
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase


def sharing(*persistent):
    total = torch.zeros(3)
    return torch.nn.Sequential(*(Accumulator(total, flag) for flag in persistent))


class TestLoadKeepsBuffersTied(TestCase):
    def test_persistent_under_one_name(self):
        ep = save_and_load(export(sharing(True, False), (torch.ones(3),)))
        module, eager = ep.module(), sharing(True, False)
        for model in (module, eager):
            model.load_state_dict({"0.total": torch.arange(3.0)})
        for x in torch.randn(3, 3):
            self.assertEqual(module(x), eager(x))
            self.assertEqual(module.state_dict(), eager.state_dict())

    def test_equal_buffers_stay_apart(self):
        model = sharing(True, False)
        model[1].total = model[1].total.clone()
        ep = save_and_load(export(model, (torch.ones(3),)))
        self.assertEqual(ep.module()(torch.ones(3)), model(torch.ones(3)))


if __name__ == "__main__":
    run_tests()
