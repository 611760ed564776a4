# Owner(s): ["module: inductor"]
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


class TestAotiNamedModelWritesItsSource(TestCase):
    def test_same_graph_with_other_sizes(self):
        first = sources("tower", torch.nn.ReLU(), torch.randn(1237))
        second = sources("tower", torch.nn.ReLU(), torch.randn(4567))
        self.assertIn("1237", first)
        self.assertTrue("4567" in second and "1237" not in second)


if __name__ == "__main__":
    run_tests()
