# Owner(s): ["module: fx"]

import io

from helpers import all_nodes, Function

import torch
from torch._higher_order_ops.associative_scan import associative_scan_op
from torch._higher_order_ops.base_hop import BaseHOP
from torch._higher_order_ops.map import map as map_rows
from torch._higher_order_ops.scan import scan
from torch._higher_order_ops.while_loop import while_loop
from torch.export import export
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.passes.fake_tensor_prop import FakeTensorProp
from torch.nn.attention.flex_attention import flex_attention
from torch.testing._internal.common_utils import (
    instantiate_parametrized_tests,
    parametrize,
    run_tests,
    TestCase,
)


class CallBody(BaseHOP):
    def __call__(self, subgraph, *operands):
        return super().__call__(subgraph, *operands)


def sin_dtypes(gm):
    sines = (n for n in all_nodes(gm) if n.target is torch.ops.aten.sin.default)
    return {node.meta["val"].dtype for node in sines}


def loop(x):
    return while_loop(lambda v: v.sin().sum() < 0, lambda v: (v.sin() + 1,), (x,))


def attention(x):
    query = x.repeat(1, 4)[None, None]
    return flex_attention(query, query, query, lambda score, *_: score.sin())


BODIES = {
    "autocast": torch.autocast("cpu")(torch.sin),
    "cond": lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)),
    "flex_attention": attention,
    "map": lambda x: map_rows(lambda row: row.sin(), x),
    "nested": torch.autocast("cpu")(lambda x: map_rows(lambda row: loop(row)[0], x)),
    "scan": lambda x: scan(lambda c, v: (c + v, v.sin()), x[0].clone(), x),
    "while_loop": loop,
}


@instantiate_parametrized_tests
class TestFakeTensorPropVisitsSubgraphs(TestCase):
    def assert_refreshed(self, gm, x):
        self.assertEqual(sin_dtypes(gm), {torch.float32})
        FakeTensorProp(gm).propagate(x.double())
        self.assertEqual(sin_dtypes(gm), {torch.float64})

    @parametrize("name", BODIES)
    def test_body(self, name):
        x = torch.randn(4, 4)
        self.assert_refreshed(export(Function(BODIES[name]), (x,)).graph_module, x)

    def test_kernel_that_skips_its_subgraph(self):
        def cumulative(x):
            return associative_scan_op(lambda a, b: [a.sin() + b], [x], ())

        x = torch.randn(4, 2)
        self.assert_refreshed(make_fx(cumulative, tracing_mode="fake")(x), x)

    def test_unknown_operator(self):
        x, op = torch.randn(3), CallBody("call_body_in_fake_tensor_prop")
        body = make_fx(lambda v: (v.sin(),))(x)
        self.assert_refreshed(make_fx(lambda v: op(body, v), tracing_mode="fake")(x), x)

    def test_body_runs_under_autocast(self):
        x = torch.randn(3, 3)
        product = Function(torch.autocast("cpu")(lambda x: (x @ x).sin()))
        gm = export(product, (x,)).graph_module
        FakeTensorProp(gm).propagate(x)
        self.assertEqual(sin_dtypes(gm), {torch.bfloat16})

    def test_loop_counter_is_not_specialized(self):
        def count(x):
            return while_loop(lambda i, v: i < 3, lambda i, v: (i + 1, v * i), (0, x))[
                1
            ]

        gm = export(Function(count), (torch.randn(3),)).graph_module
        FakeTensorProp(gm).propagate(torch.randn(3))
        for body in gm.children():
            self.assertIsInstance(
                next(iter(body.graph.nodes)).meta["val"], torch.SymInt
            )

    def test_program_still_loads(self):
        module = Function(lambda x: torch.no_grad()(torch.nonzero)(x) * 2)
        x = torch.tensor([0.0, 3.0, 1.0])
        ep = export(module, (x,))
        (fake,) = (n.meta["val"] for n in ep.graph.find_nodes(op="placeholder"))
        FakeTensorProp(ep.graph_module, fake.fake_mode).propagate(fake)
        file = io.BytesIO()
        torch.export.save(ep, file)
        file.seek(0)
        self.assertEqual(torch.export.load(file).module()(x), module(x))


if __name__ == "__main__":
    run_tests()
