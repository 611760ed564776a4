# Owner(s): ["module: inductor"]
import contextlib
import io
import os
import tempfile
import weakref
from unittest import mock

import torch
from torch.export import Dim, export
from torch.testing._internal.common_utils import run_tests, TestCase


def package(program, **options):
    with tempfile.TemporaryDirectory() as folder:
        path = torch._inductor.aoti_compile_and_package(
            program,
            package_path=f"{folder}/model.pt2",
            inductor_configs={"aot_inductor.compile_wrapper_opt_level": "O0"} | options,
        )
        return torch._inductor.aoti_load_package(path)


class Branching(torch.nn.Module):
    def forward(self, scale, batch, *, other):
        x, y = batch["x"], batch['"y"']
        n = x.shape[0]
        if -n % 4 or max(n, 9) // 3 == 8 or 3**n > 10**19 or n / 8 == 4.5:
            scale += 1
        return (x + y) * scale + other.sum()


def call(x, y, other):
    batch = {"x": torch.randn(x), '"y"': torch.randn(y)}
    return (2, batch), {"other": torch.randn(other)}


class Layouts(torch.nn.Module):
    def forward(self, dense, turned, sliced, expanded, written):
        written.add_(dense)
        return dense.square().sum(1), turned * 2, sliced.cumsum(1), expanded + written


def layouts(rows):
    yield torch.randn(rows, 5)
    yield torch.randn(5, rows).t()
    yield torch.randn(rows, 9)[:, 2:7]
    yield torch.randn(1, 5).expand(rows, 5)
    yield torch.randn(rows, 10)[:, ::2]


class TestAotiChecksGuards(TestCase):
    def setUp(self):
        super().setUp()
        variables = mock.patch.dict(os.environ)
        variables.start()
        self.addCleanup(variables.stop)
        os.environ.pop("AOTI_RUNTIME_CHECK_INPUTS", None)

    @contextlib.contextmanager
    def assertRefused(self, message):
        """Before 2.13, the runtime prints the message and raises another."""
        with tempfile.TemporaryFile("w+") as printed:
            stderr = os.dup(2)
            os.dup2(printed.fileno(), 2)
            try:
                with self.assertRaises(RuntimeError) as raised:
                    yield
            finally:
                os.dup2(stderr, 2)
                os.close(stderr)
            printed.seek(0)
            self.assertRegex(f"{raised.exception}\n{printed.read()}", message)

    def test_package_rejects_what_module_rejects(self):
        auto = {0: Dim.AUTO}
        other = {0: Dim("other", max=8)}
        shapes = {"scale": None, "batch": {"x": auto, '"y"': auto}, "other": other}
        file = io.BytesIO()
        torch.export.save(
            export(Branching(), *call(12, 12, 5), dynamic_shapes=shapes), file
        )
        file.seek(0)
        loaded = torch.export.load(file)  # It has its guards only as code.
        compiled, module = package(loaded), loaded.module()

        sizes = [(n, n, 5) for n in (13, 24, 36, 40, 800)] + [(12, 16, 5), (12, 12, 9)]
        for args, kwargs in (call(*each) for each in sizes):
            with self.assertRefused(r"Guard failed: .*(batch\[|other)"):
                compiled(*args, **kwargs)
            self.assertRaises(AssertionError, module, *args, **kwargs)
        for args, kwargs in (call(16, 16, 3), call(32, 32, 1), call(4, 4, 0)):
            self.assertEqual(compiled(*args, **kwargs), module(*args, **kwargs))

    def test_strides_are_followed_and_the_rest_is_checked(self):
        model, rows = Layouts(), {0: Dim("rows")}
        example = (*[*layouts(3)][:4], torch.randn(3, 5))
        compiled = package(export(model, example, dynamic_shapes=[rows] * 5))
        for count in (1, 4):
            for shift in range(5):
                inputs = ([*layouts(count)] * 2)[shift : shift + 4]
                written = [*layouts(count)][shift % 3]
                expected = written.clone()
                self.assertEqual(compiled(*inputs, written), model(*inputs, expected))
                self.assertEqual(written, expected)

        x = torch.randn(3, 5)
        for wrong, message in [
            (x.double(), r"has another dtype: expected float32\[\*, 5\] on cpu"),
            (x.to_sparse(), "has another layout"),
            (x.to("meta"), "is on another device"),
            (x[0], "has another number of dimensions"),
            (x[:, 1:], "has size 4 in dimension 1: expected 5"),
        ]:
            with self.assertRefused(f"Input sliced {message}"):
                compiled(x, x, wrong, x, x.clone())

        refused = x.double()
        alive = weakref.ref(refused.untyped_storage())
        with self.assertRefused("Input dense"):
            compiled(refused, x, x, x, x)
        del refused
        self.assertIsNone(alive())

    def test_what_only_compiled_code_assumes(self):
        class Model(torch.nn.Module):
            def forward(self, x, cache, y):
                cache.add_(1)
                return x.diagonal().sum(), (y + cache).squeeze()

        model, auto = Model(), {0: Dim.AUTO}
        x, cache, y = torch.randn(3, 5), torch.randn(4), torch.randn(4)
        shapes = {0: Dim.AUTO, 1: Dim.AUTO}, auto, auto
        compiled = package(export(model, (x, cache, y), dynamic_shapes=shapes))
        x = torch.randn(6, 7)
        self.assertEqual(compiled(x, cache.clone(), y), model(x, cache.clone(), y))
        with self.assertRefused(r"compiled for x.size\(0\) <= x.size\(1\)"):
            compiled(x.t(), cache, y)
        with self.assertRefused("Input y shares memory with cache"):
            compiled(x, cache, cache)
        with self.assertRefused("Guard failed: .* != 1"):
            compiled(x, cache[:1], y[:1])

    def test_variable_turns_the_checks_off(self):
        program = export(
            torch.nn.ReLU(), (torch.randn(3),), dynamic_shapes=[{0: Dim("n", max=4)}]
        )
        os.environ["AOTI_RUNTIME_CHECK_INPUTS"] = "0"
        x = torch.randn(9)
        self.assertEqual(package(program)(x), x.relu())

    def test_guard_with_no_form_in_cpp_stops_compiling(self):
        program = export(
            torch.nn.ReLU(), (torch.randn(3),), dynamic_shapes=[{0: Dim.AUTO}]
        )
        program._guards_code = ["math.factorial(L['input'].size()[0]) == 6"]
        with self.assertRaisesRegex(NotImplementedError, "Cannot compile the guard"):
            package(program)


if __name__ == "__main__":
    run_tests()
