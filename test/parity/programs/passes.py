from harness import Model, OTHER, program, run_exported, with_table, X

import torch
from torch import nn
from torch._export.pass_base import _ExportPassBaseDeprecatedDoNotUse as Pass
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export import Dim, export


@program("steps", "pass_keeps_builtin_kwargs")
def pass_over_sizes():
    model = Model(lambda self, x: x.reshape(x.shape[0] * 2, 2))
    return run_exported(
        model,
        lambda ep: ep._transform_do_not_use(Pass()),
        dynamic_shapes=({0: Dim.DYNAMIC},),
    )


@program("steps", "pass_keeps_input_guards")
def pass_refuses_a_call_of_a_module():
    gm = torch.fx.symbolic_trace(nn.Sequential(nn.ReLU()))
    next(iter(gm.graph.nodes)).meta["val"] = FakeTensorMode().from_tensor(X)

    def step():
        try:
            return Pass()(gm)
        except RuntimeError as error:
            return str(error).partition("\n")[0], gm

    return step


@program(
    "steps",
    "pass_leaves_input_alone",
    "pass_keeps_names",
    "pass_keeps_metadata",
    "pass_visits_subgraphs",
    "pass_accepts_exported_targets",
    "pass_keeps_custom_object_calls",
)
def identity_pass():
    ep = export(with_table(), (X,))

    def step():
        transformed = ep._transform_do_not_use(Pass())
        return transformed.module()(OTHER), transformed.graph_module

    return step
