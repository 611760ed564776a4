# Owner(s): ["oncall: export"]
"""Export keeps, warns of or refuses each of the layers in state_models.py, as it says.

Every layer is exported with a dynamic batch, and with a static one where that differs.
Every fourth is exported strictly too; STATE_MODELS=all takes all through all four.
"""

import os
import warnings

import pytest
from state_models import MODELS, REFUSED, WARNED

import torch
from torch.export import Dim, export
from torch.testing._internal.common_utils import (
    instantiate_parametrized_tests,
    parametrize,
    run_tests,
    TestCase,
)


pytestmark = pytest.mark.slow


ALL = os.environ.get("STATE_MODELS") == "all"
CASES = [
    (name, strict, dynamic)
    for index, (name, (_, if_static, if_dynamic)) in enumerate(MODELS.items())
    for strict in (False, True)
    for dynamic in (False, True)
    if ALL or ((dynamic or if_static != if_dynamic) and not (strict and index % 4))
]


class TestStateModels(TestCase):
    @parametrize("name,strict,dynamic", CASES)
    def test_later_calls(self, name, strict, dynamic):
        make, verdict = MODELS[name][0], MODELS[name][1 + dynamic]
        model, eager = torch.nn.Sequential(make()), make()
        shapes = ({0: Dim.AUTO},) if dynamic else None

        def run():
            return export(
                model, (torch.ones(2, 4),), dynamic_shapes=shapes, strict=strict
            )

        if verdict == REFUSED:
            self.assertRaisesRegex(
                RuntimeError, "Cannot export .* would not match", run
            )
            return
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            module = run().module()
        warned = any("does not keep" in str(warning.message) for warning in caught)
        self.assertEqual(warned, verdict == WARNED)
        self.assertEqual(vars(model[0]).keys(), vars(eager).keys())
        for batch in (2, 5, 3, 2, 7, 2, 2):
            x = torch.randn(batch if dynamic else 2, 4) * 3
            self.assertEqual(module(x), eager(x))


instantiate_parametrized_tests(TestStateModels)

if __name__ == "__main__":
    run_tests()
