# Owner(s): ["oncall: export"]
import tempfile
from pathlib import Path

import torch
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase


class TestLoadChecksItsArgument(TestCase):
    def test_program_in_place_of_its_file(self):
        ep = export(torch.nn.ReLU(), (torch.randn(2),))
        with self.assertRaisesRegex(TypeError, "path or a file.*'ExportedProgram'"):
            torch.export.load(ep)

    def test_paths_and_files_load(self):
        x = torch.randn(2)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.pt2")
            torch.export.save(export(torch.nn.ReLU(), (x,)), path)
            with path.open("rb") as file:
                for source in (path, str(path), file):
                    self.assertEqual(torch.export.load(source).module()(x), x.relu())


if __name__ == "__main__":
    run_tests()
