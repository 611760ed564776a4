# Owner(s): ["module: inductor"]
"""
Runs a model whose matmuls get batched through the entry points of AOTInductor's
runtime. Those of the C API that take a C++ map are reached through the runner. The
rest need a GPU, or read no weights.
"""

import copy
import ctypes
import glob
import tempfile
import zipfile
from ctypes import byref, c_char_p, c_size_t, c_void_p, py_object, pythonapi

import pytest

import torch
from torch import nn
from torch._C import _aoti
from torch._dynamo.utils import counters
from torch.export.pt2_archive._package import load_pt2
from torch.testing._internal.common_utils import run_tests, TestCase


pytestmark = pytest.mark.slow


unwrap = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(
    ("PyCapsule_GetPointer", pythonapi)
)
wrap = ctypes.PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(
    ("PyCapsule_New", pythonapi)
)


def to_handle(tensor):
    return c_void_p(unwrap(_aoti.unsafe_alloc_void_ptr_from_tensor(tensor), None))


def from_handle(handle):
    return _aoti.alloc_tensor_by_stealing_from_void_ptr(wrap(handle, None, None))


class Entry(ctypes.Structure):
    _fields_ = [("name", c_char_p), ("handle", c_void_p)]


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        for i in range(4):
            self.register_buffer(f"w{i}", torch.randn(16, 16) / 4)

    def forward(self, h):
        for _ in range(3):
            h = torch.stack([(h @ w.t()).tanh() for w in self.buffers()]).mean(0)
        return h


def entries(model):
    state = model.state_dict()
    pairs = [Entry(name.encode(), to_handle(t)) for name, t in state.items()]
    return (Entry * len(pairs))(*pairs), c_size_t(len(pairs))


class TestEntryPoints(TestCase):
    @classmethod
    def compile(cls, name, **options):
        program = torch.export.export(
            cls.model, (cls.x,), dynamic_shapes=[{0: torch.export.Dim("n", max=64)}]
        )
        path = torch._inductor.aoti_compile_and_package(
            program,
            package_path=f"{cls.folder}/{name}.pt2",
            inductor_configs=options,
        )
        with zipfile.ZipFile(path) as archive:
            archive.extractall(f"{cls.folder}/{name}")
        return path

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        folder = tempfile.TemporaryDirectory()
        cls.addClassCleanup(folder.cleanup)
        cls.folder, cls.model, cls.x = folder.name, Experts(), torch.randn(3, 16)
        counters.clear()
        cls.package = cls.compile("model")
        cls.batched = counters["inductor"]["scmerge_matmuls_batched"]
        (cls.so,) = glob.glob(f"{cls.folder}/model/**/*.so", recursive=True)
        cls.library = ctypes.CDLL(cls.so)

    def call(self, name, *args):
        if not hasattr(self.library, f"AOTInductorModel{name}"):
            self.skipTest(f"this runtime has no AOTInductorModel{name}")
        self.assertEqual(getattr(self.library, f"AOTInductorModel{name}")(*args), 0)

    def container(self, create="ContainerCreateWithDevice", *args):
        handle = c_void_p()
        self.call(create, byref(handle), c_size_t(2), b"cpu", None, *args)
        self.addCleanup(self.call, "ContainerDelete", handle)
        return handle

    def assertContainerRuns(self, container, model):
        for run in ("ContainerRun", "ContainerRunSingleThreaded"):
            x, output, one = to_handle(self.x), c_void_p(), c_size_t(1)
            self.call(run, container, byref(x), one, byref(output), one, None, None)
            self.assertEqual(from_handle(output), model(self.x))

    def assertModelRuns(self, handle, model):
        for _ in range(2):
            x, output = to_handle(self.x), c_void_p()
            self.call("Run", handle, byref(x), byref(output))
            self.assertEqual(from_handle(output), model(self.x))

    def assertRuns(self, runner, model):
        self.assertEqual(runner.run([self.x])[0], model(self.x))

    def test_python_runner(self):
        self.assertEqual(self.batched, 12)
        for options in ({}, {"run_single_threaded": True}, {"num_runners": 2}):
            compiled = load_pt2(self.package, **options).aoti_runners["model"]
            self.assertEqual(
                sorted(compiled.get_constant_fqns()), list(self.model.state_dict())
            )
            for x in (self.x, self.x[:1], self.x.repeat(20, 1)):
                self.assertEqual(compiled(x), self.model(x))
            model = Experts()
            compiled.load_constants(model.state_dict(), check_full_update=True)
            self.assertEqual(compiled(self.x), model(self.x))
            model.w1.neg_()
            compiled.load_constants({"w1": model.w1}, check_full_update=False)
            self.assertRuns(compiled.loader, model)

    def test_python_runner_sees_user_managed_writes(self):
        compiled, model = torch._inductor.aoti_load_package(self.package), Experts()
        compiled.load_constants(
            model.state_dict(), check_full_update=True, user_managed=True
        )
        for run in (compiled, compiled, copy.deepcopy(compiled)):
            model.w2.neg_()
            self.assertEqual(run(self.x), model(self.x))

    def test_hot_swaps(self):
        runner = _aoti.AOTIModelContainerRunnerCpu(self.so, 2)
        active = self.model
        for user_managed in (False, False, False, True, True, False):
            model = Experts()
            runner.update_constant_buffer(model.state_dict(), True, True, user_managed)
            self.assertRuns(runner, active)
            runner.swap_constant_buffer()
            runner.free_inactive_constant_buffer()
            self.assertRuns(runner, active := model)
            self.assertEqual(
                runner.extract_constants_map(False), dict(model.state_dict())
            )

    def test_folding_ahead_of_a_swap(self):
        container, active = self.container(), self.model
        for _ in range(3):
            model = Experts()
            self.call(
                "ContainerUpdateInactiveConstantBufferPairs", container, *entries(model)
            )
            self.call("ContainerRunConstantFolding", container, True, None, None)
            self.assertContainerRuns(container, active)
            self.call("ContainerSwapConstantBuffer", container)
            self.call("ContainerFreeInactiveConstantBuffer", container)
            self.assertContainerRuns(container, active := model)

    def test_container(self):
        self.assertContainerRuns(self.container(), self.model)

    def test_container_updates(self):
        container = self.container()
        for buffer in (
            "UserManagedConstantBuffer",
            "ConstantBuffer",
            "ConstantBufferFromCpu",
        ):
            model = Experts()
            self.call(
                f"ContainerUpdate{buffer}Pairs", container, *entries(model), False, True
            )
            self.assertContainerRuns(container, model)

    def test_external_constants(self):
        model = Experts()
        container = self.container(
            "ContainerCreateWithExternalConstants", *entries(model)
        )
        self.assertContainerRuns(container, model)

    def test_single_model(self):
        handle = c_void_p()
        self.call("Create", byref(handle), None)
        self.assertModelRuns(handle, self.model)
        self.call("Delete", handle)

    def test_single_model_updates(self):
        handle = c_void_p()
        self.call("CreateV2", byref(handle), None, c_size_t(0))
        self.assertModelRuns(handle, self.model)
        for model in (Experts(), Experts()):
            self.call("UpdateConstantsMapV2", handle, *entries(model))
            self.assertModelRuns(handle, model)
        self.call("Delete", handle)

    def test_holds_only_the_weights(self):
        runner = _aoti.AOTIModelContainerRunnerCpu(self.so, 1)
        names = runner.get_constant_names_to_original_fqns()
        self.assertEqual(sorted(names), list(self.model.state_dict()))

    def test_every_runner_sees_user_managed_writes(self):
        model = Experts()
        loader = _aoti.AOTIModelPackageLoader(self.package, "model", False, 1, -1)
        loader.load_constants(model.state_dict(), False, True, True)
        runner = _aoti.AOTIModelContainerRunnerCpu(self.so, 2)
        runner.update_constant_buffer(model.state_dict(), False, True, True)
        for _ in range(2):
            self.assertRuns(loader, model)
            self.assertRuns(runner, model)
            model.w0.neg_()

    def test_weights_in_a_blob(self):
        options = {
            "aot_inductor.package_constants_in_so": False,
            "aot_inductor.package_constants_on_disk_format": "binary_blob",
        }
        compiled = torch._inductor.aoti_load_package(self.compile("blob", **options))
        self.assertEqual(compiled(self.x), self.model(self.x))


if __name__ == "__main__":
    run_tests()
