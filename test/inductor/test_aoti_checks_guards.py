# Owner(s): ["module: inductor"]
import io
import os
import tempfile
from unittest import mock

import torch
from torch.export import Dim, export
from torch.testing._internal.common_utils import run_tests, TestCase


class Model(torch.nn.Module):
    def forward(self, scale, batch, *, other):
        x, y = batch["x"], batch['"y"']
        if -x.shape[0] % 4 or max(x.shape[0], 9) // 3 == 8:
            scale += 1
        return (x + y) * scale + other.sum()


def call(x, y, other):
    batch = {"x": torch.randn(x), '"y"': torch.randn(y)}
    return (2, batch), {"other": torch.randn(other)}


class TestAotiChecksGuards(TestCase):
    @mock.patch.dict(os.environ, AOTI_RUNTIME_CHECK_INPUTS="1")
    def test_package_rejects_what_module_rejects(self):
        auto = {0: Dim.AUTO}
        shapes = {"scale": None, "batch": {"x": auto, '"y"': auto}, "other": auto}
        file = io.BytesIO()
        torch.export.save(
            export(Model(), *call(12, 12, 5), dynamic_shapes=shapes), file
        )
        file.seek(0)
        loaded = torch.export.load(file)  # It has its guards only as code.
        with tempfile.TemporaryDirectory() as folder:
            path = torch._inductor.aoti_compile_and_package(
                loaded,
                package_path=f"{folder}/model.pt2",
                inductor_configs={"aot_inductor.compile_wrapper_opt_level": "O0"},
            )
            compiled = torch._inductor.aoti_load_package(path)

        for sizes in ((13, 13, 5), (24, 24, 5), (12, 16, 5)):
            args, kwargs = call(*sizes)
            self.assertRaises(RuntimeError, compiled, *args, **kwargs)
            self.assertRaises(AssertionError, loaded.module(), *args, **kwargs)
        args, kwargs = call(16, 16, 3)
        self.assertEqual(compiled(*args, **kwargs), Model()(*args, **kwargs))


if __name__ == "__main__":
    run_tests()
