# Owner(s): ["module: inductor"]
from helpers import final_graph_backend

import torch
from torch._dynamo.utils import counters
from torch._inductor import config
from torch._inductor.fx_passes.split_cat import POST_GRAD_PATTERNS
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.common_utils import run_tests, TestCase


aten = torch.ops.aten


class TestUnbindStackPassNeedsWholeTensor(TestCase):
    def test_unbind_stack(self):
        for count, finish, fires in [
            (3, aten.sin, 1),
            (2, aten.sin, 0),
            (3, aten.t, 0),
        ]:

            def f(x, count=count, finish=finish):
                return finish(aten.cat([x[i][None] for i in range(count)], 0))

            x = torch.randn(3, 2)
            gm = make_fx(lambda x: f(x), tracing_mode="fake")(x)
            # The batch fusions, which this pass cleans up after, call op packets.
            for node in list(gm.graph.nodes):
                if node.target is aten.select.int:
                    node.target = aten.select
                elif node.target is aten.cat.default:
                    node.args, node.kwargs = node.args[:1], {"dim": 0}
            counters.clear()
            POST_GRAD_PATTERNS["unbind_stack_aten_pass"].apply(gm)
            gm.recompile()
            self.assertEqual(gm(x), f(x))
            self.assertEqual(counters["inductor"]["unbind_stack_aten_pass"], fires)

    def test_unbind_stack_between_batch_fusions(self):
        def f(x):
            pieces = [p.tanh() for p in x.split(2, 1)]
            return [p.sigmoid() for p in pieces]

        names = ("batch_aten_tanh", "batch_aten_sigmoid", "unbind_stack_aten_pass")
        options, x = {name: {} for name in names}, torch.randn(3, 12)
        counters.clear()
        with config.patch(post_grad_fusion_options=options, fx_graph_cache=False):
            self.assertEqual(torch.compile(f, backend=final_graph_backend)(x), f(x))
        self.assertEqual([counters["inductor"][name] for name in names], [1, 1, 1])


if __name__ == "__main__":
    run_tests()
