# Owner(s): ["oncall: export"]
import torch
from torch import nn
from torch.export import export, unflatten
from torch.testing._internal.common_utils import run_tests, TestCase


class Towers(nn.Module):
    def __init__(self):
        super().__init__()
        self.query = nn.Linear(4, 4)
        self.item = self.query

    def forward(self, x, good, bad):
        return self.query(x) * (self.item(good) - self.item(bad))


class TestPreservedModuleMayHaveAliases(TestCase):
    def test_other_name_is_called_twice(self):
        args = tuple(torch.randn(2, 4) for _ in range(3))
        for strict in False, True:
            model = Towers()
            ep = export(
                model, args, strict=strict, preserve_module_call_signature=("query",)
            )
            preserved = [entry.fqn for entry in ep.module_call_graph if entry.signature]
            self.assertEqual(preserved, ["", "query"])
            self.assertEqual(ep.module()(*args), model(*args))

            for program in ep, ep.run_decompositions():
                self.assertEqual(unflatten(program)(*args), model(*args))

            module = unflatten(ep)
            module.query = model.query = nn.Linear(4, 4)
            self.assertEqual(module(*args), model(*args))


if __name__ == "__main__":
    run_tests()
