# Owner(s): ["oncall: export"]
import dataclasses
from collections import OrderedDict

import torch
import torch.utils._pytree as pytree
from torch.export import export, unflatten
from torch.export.pt2_archive._package import AOTICompiledModel
from torch.testing._internal.common_utils import run_tests, TestCase


@dataclasses.dataclass
class Request:
    fields: dict


torch.export.register_dataclass(Request, serialized_type_name="test_dicts.Request")


class Margin(torch.nn.Module):
    def forward(self, orders, *, request):
        order, fields = orders[0], request.fields
        return order["price"] - order["costs"][1] + fields[1, 2] / fields[3]


def call(order=list, kind=dict):
    a, b, c, d, e = torch.arange(1.0, 11).view(5, 2).clone().unbind()
    first = kind(order([("price", a), ("costs", [b[:1].clone(), c])]))
    return ([first],), {"request": Request(kind(order([((1, 2), d), (3, e)])))}


class Loader:
    """Runs a program on flat tensors, as a compiled package's loader does."""

    def __init__(self, ep):
        self.ep = ep

    def get_call_spec(self):
        return [pytree.treespec_dumps(spec) for spec in self.ep.call_spec]

    def get_constant_fqns(self):
        return []

    def get_metadata(self):
        return {}

    def boxed_run(self, tensors):
        return self.ep.graph_module(*tensors)


class TestDictInputsMatchByKey(TestCase):
    def check(self, prepare):
        for kind in (dict, OrderedDict):
            program = prepare(export(Margin(), *call(kind=kind)))
            for order in (reversed, list):
                args, kwargs = call(order, kind)
                self.assertEqual(program(*args, **kwargs), Margin()(*args, **kwargs))

    def test_compiled_model(self):
        self.check(lambda ep: AOTICompiledModel(Loader(ep)))

    def test_unflatten(self):
        self.check(unflatten)

    def test_module(self):
        self.check(lambda ep: ep.module())
        self.check(lambda ep: ep.module(check_guards=False))

    def test_strict_export_of_module(self):
        self.check(
            lambda ep: export(ep.module(), *ep.example_inputs, strict=True).module()
        )

    def test_unknown_key(self):
        ep = export(Margin(), *call())
        compiled, (args, kwargs) = AOTICompiledModel(Loader(ep)), call(reversed)
        order = args[0][0]
        order["note"] = "not a tensor"
        self.assertEqual(compiled(*args, **kwargs), Margin()(*args, **kwargs))
        order["note"] = order.pop("price")
        for program in (compiled, ep.module()):
            with self.assertRaisesRegex(ValueError, "note"):
                program(*args, **kwargs)


if __name__ == "__main__":
    run_tests()
