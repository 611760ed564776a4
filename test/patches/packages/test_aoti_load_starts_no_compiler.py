# Owner(s): ["module: inductor"]
import os
import subprocess
import sys
import tempfile
import unittest
from unittest import mock

import torch
from torch.testing._internal.common_utils import run_tests, TestCase


SERVE = """
import sys, torch
x = torch.randn(5)
torch.testing.assert_close(torch._inductor.aoti_load_package(sys.argv[1])(x), x.tanh())
"""


class TestLoadStartsNoCompiler(TestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        folder = tempfile.TemporaryDirectory()
        cls.addClassCleanup(folder.cleanup)
        cls.folder = folder.name
        program = torch.export.export(torch.nn.Tanh(), (torch.randn(5),))
        cls.path = torch._inductor.aoti_compile_and_package(
            program, package_path=f"{cls.folder}/model.pt2"
        )

    def test_on_a_machine_without_a_compiler(self):
        variables = os.environ | {
            "CXX": f"{self.folder}/missing",
            "TORCHINDUCTOR_CACHE_DIR": f"{self.folder}/empty",
        }
        variables.pop("TORCHINDUCTOR_VEC_ISA_OK", None)
        command = [sys.executable, "-c", SERVE, self.path]
        done = subprocess.run(command, env=variables, capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, done.stderr.strip().rpartition("\n")[2])

    @unittest.skipUnless(
        torch.backends.cpu.get_cpu_capability().startswith("AVX"), "needs x86"
    )
    def test_warns_only_if_the_processor_lacks_something(self):
        wider = ["avx2", "avx512", "avx512_vnni", "amx_tile"]
        for available, warnings in [(wider, 0), ([], 1)]:
            with (
                mock.patch(
                    "torch._inductor.cpu_vec_isa.x86_isa_checker", lambda x=available: x
                ),
                mock.patch("torch.export.pt2_archive._package.logger") as logger,
            ):
                torch._inductor.aoti_load_package(self.path)
            self.assertEqual(logger.warning.call_count, warnings)


if __name__ == "__main__":
    run_tests()
