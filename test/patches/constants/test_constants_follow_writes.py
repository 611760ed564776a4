# Owner(s): ["module: ProxyTensor"]
from helpers import Function

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.common_utils import (
    instantiate_parametrized_tests,
    parametrize,
    run_tests,
    TestCase,
)


@torch.library.custom_op("follow_writes::add_into", mutates_args=["target"])
def add_into(target: torch.Tensor, amount: torch.Tensor) -> None:
    target.add_(amount)


def update_mean(c, x):
    torch.nn.functional.batch_norm(x[:, None], c, torch.ones(1), training=True)


WRITES = {
    "setitem": lambda c, x: c.__setitem__(0, x.sum()),
    "detach": lambda c, x: c.detach().add_(x[0]),
    "view_as": lambda c, x: c.view_as(x[:1]).add_(2),
    "expand": lambda c, x: c.expand(x.shape[0])[0].fill_(7),
    "set": lambda c, x: torch.empty(1).set_(c).add_(x[0]),
    "out": lambda c, x: torch.mul(x[:1], 2, out=c[:]),
    "foreach": lambda c, x: torch._foreach_add_([c], [x[:1]]),
    "custom_op": lambda c, x: add_into(c, x[:1]),
    "batch_norm": update_mean,
}
EXAMPLE, OTHER = torch.tensor([1.0, 2.0]), torch.tensor([3.0, 5.0])


def reads_after(write):
    def function(x):
        constant = torch.tensor([1.0])
        write(constant, x)
        return x * constant.item()

    return Function(function)


@instantiate_parametrized_tests
class TestConstantsFollowWrites(TestCase):
    @parametrize("write", WRITES)
    def test_item_sees_the_write(self, write):
        model = reads_after(WRITES[write])
        traced = make_fx(model, tracing_mode="symbolic")(EXAMPLE)
        self.assertEqual(traced(OTHER), model(OTHER))
        exported = torch.export.export(model, (EXAMPLE,), strict=False).module()
        self.assertEqual(exported(OTHER), model(OTHER))

    # view_as is a plain view of the constant here, so its write is folded
    @parametrize("write", [name for name in WRITES if name != "view_as"])
    def test_real_tracing_refuses(self, write):
        with self.assertRaisesRegex(RuntimeError, "value out of a tracing tensor"):
            make_fx(reads_after(WRITES[write]))(EXAMPLE)

    @parametrize("write", ["view_as", "foreach"])
    def test_dynamo(self, write):
        model = reads_after(WRITES[write])
        exported = torch.export.export(model, (EXAMPLE,), strict=True).module()
        self.assertEqual(exported(OTHER), model(OTHER))

    def test_write_that_hits_the_dispatch_cache(self):
        with FakeTensorMode():
            for _ in range(2):
                constant = torch.tensor([1.0])
                constant.view_as(torch.empty(1)).add_(torch.empty(1))
                alias = torch.empty(1).set_(other := torch.tensor([1.0]))
                alias.add_(torch.empty(1))
                self.assertIsNone(constant.constant)
                self.assertIsNone(other.constant)

    def test_item_is_read_again_without_a_version_bump(self):
        def function(x):
            total = x.sum()
            before = total.item()
            total.data.add_(1)
            return x * before + total.item()

        traced = make_fx(function, tracing_mode="symbolic")(EXAMPLE)
        self.assertEqual(traced(OTHER), function(OTHER))

    def test_copies_of_one_constant_are_not_aliases(self):
        table = torch.tensor([1.0, 2.0])

        def function(x):
            first = torch.ops.aten.lift_fresh_copy.default(table)
            second = torch.ops.aten.lift_fresh_copy.default(table)
            first.add_(x)
            return first - second

        traced = make_fx(function, tracing_mode="fake")(EXAMPLE)
        self.assertEqual(traced(OTHER), OTHER)

    def test_mutated_attribute(self):
        step = torch.zeros(())

        def function(x):
            step.add_(1)
            return x * step.item()

        traced = make_fx(function, tracing_mode="fake", _allow_non_fake_inputs=True)(
            EXAMPLE
        )
        self.assertEqual([traced(OTHER), traced(OTHER)], [OTHER, OTHER * 2])

    @parametrize("mode", ["real", "fake"])
    def test_constants_still_fold(self, mode):
        def function(x):
            constant = torch.tensor([1.0])
            constant[0] = 4
            constant.view(()).mul_(torch.tensor(2.0))
            constant.expand(2).sum()
            torch.nn.functional.batch_norm(x[:, None], constant, torch.ones(1))
            return x + 1 if constant.item() == 8 else x

        traced = make_fx(function, tracing_mode=mode)(EXAMPLE)
        self.assertEqual(traced(OTHER), OTHER + 1)


if __name__ == "__main__":
    run_tests()
