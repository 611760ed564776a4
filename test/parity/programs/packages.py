from harness import Model, program, run_compiled, X

import torch
from torch import nn
from torch._functorch.aot_autograd import aot_export_module
from torch._inductor.compile_fx import _unlift_graph


@program(
    "inductor",
    "aoti_example_values",
    "aoti_checks_constant_arguments",
    "aoti_keeps_small_weights",
    "aoti_load_starts_no_compiler",
    "aoti_named_model_writes_its_source",
    "aoti_named_models_link_together",
    "batch_siblings",
    "cat_consumer_bypass",
    "cat_keeps_dtype_and_layout",
    "cat_returns_new_storage",
    "cpu_large_kernels",
    "cpu_small_kernels",
    "cpu_stack_temporaries",
    "load_serves_stacked_weights",
    "split_cat_simplification",
)
def compile_towers_and_skip_connection():
    def forward(self, x):
        pieces = [f(piece) for f, piece in zip(self.towers, x.split(2048, 1))]
        first, second = pieces[0].chunk(2, 1)
        return torch.cat(pieces, 1), self.head(torch.cat([second.relu(), first], 1))

    towers = nn.ModuleList(nn.Linear(2048, 2048) for _ in range(4))
    model = Model(forward, towers=towers, head=nn.Linear(2048, 4, bias=False))
    return run_compiled(model, torch.randn(2, 8192))


@program("export", "aoti_updates_parameters")
def unlift_batch_norm_for_aot_inductor():
    def step():
        model = Model(lambda m, x: (m.norm(x),), norm=nn.BatchNorm1d(4))
        with torch.no_grad():
            gm = _unlift_graph(
                model, *aot_export_module(model, (X,), trace_joint=False)
            )
        return [gm.code, sorted(gm.meta["mutated_named_buffers"])], gm

    return step
