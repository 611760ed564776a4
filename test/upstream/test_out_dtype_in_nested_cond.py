# Owner(s): ["oncall: export"]
"""Guards the behaviour of pytorch/pytorch pull request 108715."""

import torch
from torch._higher_order_ops.out_dtype import out_dtype
from torch.export import export
from torch.testing._internal.common_utils import (
    instantiate_parametrized_tests,
    parametrize,
    run_tests,
    TestCase,
)


def widening_mm(a, b):
    return out_dtype(torch.ops.aten.mm.default, torch.int32, a, b)


class Router(torch.nn.Module):
    def __init__(self):
        super().__init__()
        for name in ("first", "second", "third"):
            weight = torch.randint(-128, 128, (3, 2), dtype=torch.int8)
            setattr(self, name, torch.nn.Parameter(weight, requires_grad=False))

    def forward(self, outer, inner, x):
        def choose(x):
            return torch.cond(
                inner,
                lambda x: widening_mm(x, self.first),
                lambda x: widening_mm(x, self.second),
                (x,),
            )

        return torch.cond(outer, choose, lambda x: widening_mm(x, self.third), (x,))


def inputs(outer, inner):
    x = torch.randint(-128, 128, (4, 3), dtype=torch.int8)
    return torch.tensor(outer), torch.tensor(inner), x


def outline(module):
    """Each graph's calls, with the dtypes that they read and produce."""

    def dtypes(value):
        values = value if isinstance(value, (tuple, list)) else [value]
        return ", ".join(str(v.dtype).removeprefix("torch.") for v in values)

    lines = []
    for name, graph_module in module.named_modules():
        lines.append(f"{name or 'root'}:")
        for node in graph_module.graph.nodes:
            if node.target is out_dtype:
                op, dtype, *operands = node.args
                read = dtypes([operand.meta["val"] for operand in operands])
                lines.append(
                    f"  out_dtype({op}, {dtype}, {read}) -> {dtypes(node.meta['val'])}"
                )
            elif node.op == "call_function":
                lines.append(f"  {node.target.__name__} -> {dtypes(node.meta['val'])}")
    return "\n".join(lines)


@instantiate_parametrized_tests
class TestOutDtypeInNestedCond(TestCase):
    @parametrize("strict", [False, True])
    def test_every_branch_matches_integer_arithmetic(self, strict):
        model = Router()
        program = export(model, inputs(True, True), strict=strict)
        routes = {
            (True, True): model.first,
            (True, False): model.second,
            (False, True): model.third,
        }
        for module in (program.module(), program.run_decompositions().module()):
            for route, weight in routes.items():
                *predicates, x = inputs(*route)
                self.assertEqual(module(*predicates, x), x.int() @ weight.int())

    @parametrize("strict", [False, True])
    def test_graph(self, strict):
        program = export(Router(), inputs(True, True), strict=strict)
        self.assertEqual(
            program.graph_signature.parameters, ("first", "second", "third")
        )
        self.assertExpectedInline(
            outline(program.graph_module),
            """\
root:
  cond -> int32
  getitem -> int32
true_graph_0:
  cond -> int32
  getitem -> int32
true_graph_0.true_graph_0:
  out_dtype(aten.mm.default, torch.int32, int8, int8) -> int32
true_graph_0.false_graph_0:
  out_dtype(aten.mm.default, torch.int32, int8, int8) -> int32
false_graph_0:
  out_dtype(aten.mm.default, torch.int32, int8, int8) -> int32""",
        )


if __name__ == "__main__":
    run_tests()
