# Owner(s): ["oncall: export"]


from helpers import call_on_number

from torch._export.pass_base import _ExportPassBaseDeprecatedDoNotUse as Pass
from torch.testing._internal.common_utils import run_tests, TestCase


class TestPassKeepsBuiltinKwargs(TestCase):
    def test_builtin_keyword_arguments(self):
        class WithOldCallback(Pass):
            def call_sym(self, target, args, meta):
                return super().call_sym(target, args, meta)

        new = WithOldCallback()(call_on_number(round, ndigits=1)).graph_module
        self.assertEqual(new(2.718), 2.7)


if __name__ == "__main__":
    run_tests()
