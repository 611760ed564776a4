# Owner(s): ["module: inductor"]
import re
from pathlib import Path

import torch
from torch.testing._internal.common_utils import run_tests, TestCase


def sources(name, model, *args):
    """The C++ files of a model that is packaged to be built elsewhere."""
    options = {
        "aot_inductor.package": True,
        "aot_inductor.package_cpp_only": True,
        "aot_inductor.precompile_headers": False,
        "aot_inductor.model_name_for_generated_files": name,
    }
    module = torch.export.export(model, args).module()
    files = torch._inductor.aot_compile(module, args, options=options)
    return "".join(Path(f).read_text() for f in files if str(f).endswith("wrapper.cpp"))


class TestAotiNamedModelsLinkTogether(TestCase):
    def test_no_kernel_is_defined_twice(self):
        model = torch.nn.Sequential(torch.nn.Linear(8, 4), torch.nn.Tanh())
        ranker, scorer = (
            set(re.findall(r'extern "C"\s+void\s+(\w+)\(', source))
            for source in (
                sources(name, model, torch.randn(3, 8)) for name in ("ranker", "scorer")
            )
        )
        self.assertTrue(any(name.startswith("cpp_fused") for name in ranker), ranker)
        self.assertEqual(ranker & scorer, set())


if __name__ == "__main__":
    run_tests()
