# Owner(s): ["module: inductor"]
"""The CUDA tests, and the benchmark's models, as far as they go without a GPU."""

import importlib.util
import runpy
import sys
import unittest
from pathlib import Path
from unittest import mock

import fake_gpu
import pytest

import torch
from torch._dynamo.utils import counters
from torch.testing._internal.common_utils import run_tests, TestCase


pytestmark = pytest.mark.slow


PATCHES = Path(__file__).parents[1] / "patches"
MODELS = Path(__file__).parents[2] / "benchmarks" / "sibling_models.py"


@unittest.skipUnless(
    torch.version.cuda
    and importlib.util.find_spec("triton")
    and torch.__version__ >= "2.16",
    "needs a CUDA build of torch 2.16 or later",
)
class OnFakeGPU(TestCase):
    def compare(self, model, *args):
        switches = ("split_cat_simplification", "batch_siblings", "cat_consumer_bypass")
        without = fake_gpu.generate(model, args, dict.fromkeys(switches, False))
        counters.clear()
        generated = fake_gpu.generate(model, args)
        self.assertGreater(generated.launches(), 0)
        self.assertLessEqual(generated.launches(), without.launches())
        self.assertNotRegex(generated.wrapper, "inductor_cpu|StackBuffer")
        self.assertEqual(counters["inductor"]["scmerge_cat_bypassed"], 0)
        cubins = list(generated.cubins())
        self.assertEqual({cubin[:4] for cubin in cubins}, {b"\x7fELF"})
        print(
            f"{type(model).__name__}: {generated.launches()} launches, not {without.launches()}"
        )


def borrow_tests(file):
    # Imported under pytest's name for it: a second run would free its custom ops.
    path = PATCHES / file
    with mock.patch("sys.path", [str(path.parent), *sys.path]):
        case = importlib.import_module(path.stem).TestAOTInductorCUDA
    return {name: test for name, test in vars(case).items() if name.startswith("test_")}


TestFakeSplitCat = type(
    "TestFakeSplitCat",
    (OnFakeGPU,),
    borrow_tests("split_cat/test_split_cat_simplification.py"),
)
TestFakeSiblings = type(
    "TestFakeSiblings",
    (OnFakeGPU,),
    borrow_tests("speed/test_batch_siblings.py"),
)


@unittest.skipUnless(MODELS.exists(), "needs the repository")
class TestFakeModels(OnFakeGPU):
    def test_no_more_launches(self):
        models = runpy.run_path(str(MODELS))
        for name in models["MODELS"]:
            with self.subTest(name):
                model, inputs = models["make"](name, 16)
                self.compare(model, *inputs)


if __name__ == "__main__":
    run_tests()
