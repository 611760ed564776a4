# Owner(s): ["module: inductor"]
import tempfile

import torch
from torch._inductor import config
from torch.testing._internal.common_utils import run_tests, TestCase


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first = torch.nn.Parameter(torch.randn(2, 9))
        self.second = torch.nn.Parameter(torch.randn(3, 9))
        self.register_buffer("calls", torch.zeros(9))

    def forward(self, x):
        self.calls += 1
        rows = torch.cat([self.first, self.second])
        # Small enough that Inductor would inline an ordinary constant.
        column = torch.cat([self.first[:, 0], self.second[:, 0]])
        return x * rows + column[:, None] + self.first[0] + self.calls


def mark_cats(graph):
    from torch._inductor.precomputed_constants import precompute

    for cat in graph.find_nodes(op="call_function", target=torch.ops.aten.cat.default):
        precompute(cat)


class TestPrecomputedConstants(TestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        folder = tempfile.TemporaryDirectory()
        cls.addClassCleanup(folder.cleanup)
        model, cls.x = Model(), torch.randn(5, 9)
        cls.state = {name: t.clone() for name, t in model.state_dict().items()}
        options = {"aot_inductor.precompute_constants": True}
        with config.patch(options | {"post_grad_custom_post_pass": mark_cats}):
            cls.package = torch._inductor.aoti_compile_and_package(
                torch.export.export(model, (cls.x,)),
                package_path=f"{folder.name}/model.pt2",
            )

    def setUp(self):
        super().setUp()
        self.model = Model().requires_grad_(False)
        self.model.load_state_dict(self.state)
        self.compiled = torch._inductor.aoti_load_package(self.package)

    def assertSameResult(self):
        self.assertEqual(self.compiled(self.x), self.model(self.x))

    def test_only_the_marked_nodes_are_folded(self):
        self.assertSameResult()
        self.assertSameResult()
        self.assertEqual(sorted(self.compiled.get_constant_fqns()), sorted(self.state))
        self.assertEqual(
            len(self.compiled.loader.get_constant_fqns()), len(self.state) + 2
        )

    def test_updates_reach_the_folded_node(self):
        self.assertSameResult()
        self.model.first.normal_()
        self.compiled.load_constants(
            {"first": self.model.first}, check_full_update=False
        )
        self.assertSameResult()
        self.model = Model()
        self.compiled.load_constants(self.model.state_dict(), check_full_update=True)
        self.assertSameResult()

    def test_off_by_default(self):
        self.assertFalse(config.aot_inductor.precompute_constants)

    def test_writes_to_user_managed_constants_are_seen(self):
        self.compiled.load_constants(
            {"second": self.model.second}, check_full_update=False, user_managed=True
        )
        self.assertSameResult()
        self.model.second.data.normal_()
        self.assertSameResult()


if __name__ == "__main__":
    run_tests()
