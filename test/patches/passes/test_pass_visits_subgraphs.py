# Owner(s): ["oncall: export"]

from helpers import Variadic

import torch
from torch._export.pass_base import _ExportPassBaseDeprecatedDoNotUse as Pass
from torch._higher_order_ops.map import map as map_rows
from torch._higher_order_ops.scan import scan
from torch._higher_order_ops.while_loop import while_loop
from torch.export import export
from torch.nn.attention.flex_attention import (
    create_block_mask,
    flex_attention,
    noop_mask,
)
from torch.testing._internal.common_utils import (
    instantiate_parametrized_tests,
    parametrize,
    run_tests,
    TestCase,
)


aten = torch.ops.aten


class SinToTanh(Pass):
    def call_operator(self, op, args, kwargs, meta):
        op = aten.tanh.default if op is aten.sin.default else op
        return super().call_operator(op, args, kwargs, meta)


def loop(f, x):
    start = (x.new_zeros(()), x)
    return while_loop(lambda i, v: f(i) < 0.8, lambda i, v: (i + 1, f(v)), start)[1]


def branch(f, x):
    return torch.cond(x.sum() > 0, lambda v: f(v), lambda v: -f(v), (x,))


# Made ahead, as its vmap calls are not what this file is about.
MASK = create_block_mask(noop_mask, 1, 1, 4, 4, device="cpu")


def attention(f, x):
    query = x.repeat(1, 4)[None, None]
    return flex_attention(query, query, query, lambda score, *_: f(score), MASK)


BODIES = {
    "autocast": lambda f, x: torch.autocast("cpu")(f)(x),
    "flex_attention": attention,
    "nested": lambda f, x: map_rows(lambda row: branch(f, row), x),
    "no_grad": lambda f, x: torch.no_grad()(lambda v: f(v[v > 0]))(x) + 1,
    "scan": lambda f, x: scan(lambda c, v: (c + v, f(c)), torch.zeros(4), x),
    "while_loop": loop,
}


@instantiate_parametrized_tests
class TestPassVisitsSubgraphs(TestCase):
    @parametrize("name", BODIES)
    def test_body(self, name):
        x = torch.randn(4, 4)
        sin, tanh = (
            export(Variadic(lambda x, f=f: BODIES[name](f, x)), (x,))
            for f in (torch.sin, torch.tanh)
        )
        before = sin.module()(x)
        new = sin._transform_do_not_use(SinToTanh())
        self.assertEqual(new.module()(x), tanh.module()(x))
        self.assertEqual(sin.module()(x), before)
        self.assertEqual(new.graph_module.code, sin.graph_module.code)

    def test_shared_subgraph_is_visited_once(self):
        visited = []

        class Record(SinToTanh):
            def call_submodule(self, graph_module, inputs):
                visited.append(graph_module)
                return super().call_submodule(graph_module, inputs)

        region = torch.compiler.nested_compile_region(lambda x: x.sin())
        x = torch.randn(3)
        ep = export(Variadic(lambda x: region(region(x))), (x,), strict=True)
        new = ep._transform_do_not_use(Record())
        self.assertEqual(visited, list(ep.graph_module.modules()))
        self.assertEqual(new.module()(x), x.tanh().tanh())

    def test_call_cond_can_still_be_overridden(self):
        class SwapBranches(Pass):
            def call_cond(self, pred, true_fn, false_fn, inputs, meta):
                return super().call_cond(pred, false_fn, true_fn, inputs, meta)

        x = torch.ones(3)
        ep = export(Variadic(lambda x: branch(torch.sin, x)), (x,))
        self.assertEqual(ep._transform_do_not_use(SwapBranches()).module()(x), -x.sin())


if __name__ == "__main__":
    run_tests()
