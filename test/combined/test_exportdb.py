# Owner(s): ["oncall: export"]
"""Every supported ExportDB example gives eager's results after each step."""

import copy

import pytest
from helpers import save_and_load

import torch
from torch._export.db.case import SupportLevel
from torch._export.db.examples import filter_examples_by_support_level
from torch._export.pass_base import _ExportPassBaseDeprecatedDoNotUse as IdentityPass
from torch.testing._internal.common_utils import (
    instantiate_parametrized_tests,
    parametrize,
    run_tests,
    TestCase,
)


pytestmark = pytest.mark.slow


EXAMPLES = filter_examples_by_support_level(SupportLevel.SUPPORTED)


STEPS = {
    "export": lambda program: program.module(),
    "decompose": lambda program: program.run_decompositions().module(),
    "save and load": lambda program: save_and_load(program).module(),
    "identity pass": lambda p: p._transform_do_not_use(IdentityPass()).module(),
    "unflatten": torch.export.unflatten,
}


@instantiate_parametrized_tests
class TestExportDB(TestCase):
    @parametrize("name", sorted(EXAMPLES))
    def test_example(self, name):
        case = EXAMPLES[name]

        def fresh_inputs():
            return copy.deepcopy((case.example_args, case.example_kwargs))

        def run(module):
            args, kwargs = fresh_inputs()
            torch.manual_seed(0)
            return module(*args, **kwargs)

        expected = run(copy.deepcopy(case.model))
        program = torch.export.export(
            copy.deepcopy(case.model),
            *fresh_inputs(),
            dynamic_shapes=case.dynamic_shapes,
            strict=True,
        )
        modules = {step: make(program) for step, make in STEPS.items()}
        for step, module in modules.items():
            self.assertEqual(run(module), expected, msg=lambda m, s=step: f"{s}: {m}")


if __name__ == "__main__":
    run_tests()
