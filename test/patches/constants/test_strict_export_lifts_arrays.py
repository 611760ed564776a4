# Owner(s): ["oncall: export"]

import io

import numpy as np

import torch
from torch.export import export
from torch.testing._internal.common_utils import (
    instantiate_parametrized_tests,
    parametrize,
    run_tests,
    TestCase,
)


TABLE = np.array([4.0, 5.0, 6.0], dtype=np.float32)


class Holder(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.array = np.array([1.0, 2.0, 3.0], dtype=np.float32)

    def forward(self, x):
        return self.function(self, x)


def in_branch(module, x):
    def scaled(v):
        return v * torch.from_numpy(module.array)

    y = torch.cond(x.sum() > 0, scaled, torch.cos, (x,))
    return y + torch.as_tensor(module.array)


PROGRAMS = {
    "attribute": lambda module, x: torch.from_numpy(module.array) * x,
    "copy_is_written": lambda module, x: torch.tensor(module.array).add_(x),
    "global": lambda module, x: torch.as_tensor(TABLE) * x,
    "in_branch": in_branch,
    "indexed": lambda module, x: x[1:] + torch.from_numpy(module.array[:2]),
}


@instantiate_parametrized_tests
class TestStrictExportLiftsArrays(TestCase):
    @parametrize("name", PROGRAMS)
    def test_matches_eager(self, name):
        model = Holder(PROGRAMS[name])
        ep = export(model, (torch.ones(3),), strict=True)
        self.assertEqual({type(t) for t in ep.constants.values()}, {torch.Tensor})

        file = io.BytesIO()
        torch.export.save(ep.run_decompositions(), file)
        file.seek(0)
        for module in (ep.module(), torch.export.load(file).module()):
            for x in (torch.tensor([2.0, -1.0, 3.0]), -torch.ones(3)):
                self.assertEqual(module(x), Holder(PROGRAMS[name])(x))
        self.assertEqual(model.array.tolist(), [1.0, 2.0, 3.0])


if __name__ == "__main__":
    run_tests()
