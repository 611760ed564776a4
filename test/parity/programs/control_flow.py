from harness import (
    large,
    Model,
    program,
    run_compiled,
    run_exported,
    saved_and_loaded,
    X,
)

import torch
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops.scan import scan
from torch.export import Dim


@program(
    "export",
    "control_flow_closes_over_numbers",
    "control_flow_holds_effects",
    "control_flow_reads_aliased_inputs",
    "scan_keeps_carries_apart",
)
def decompose_control_flow_over_a_size():
    def forward(self, x):
        rows, step = x.shape[0], torch.zeros(())
        y = torch.cond(x.sum() > 0, lambda v: v * rows, lambda v: v + rows, (x,))
        y = map_rows(lambda row: row + x.sum(0), y)
        _, y = torch.while_loop(
            lambda i, v: i < 2, lambda i, v: (i + 1, v.sin() + x), (step, y)
        )
        return scan(lambda carry, row: (carry + row, carry * row), x.sum(0), y)

    return run_exported(
        Model(forward),
        lambda ep: saved_and_loaded(ep.run_decompositions({})),
        dynamic_shapes=({0: Dim.AUTO},),
    )


@program("export", "control_flow_holds_effects")
def decompose_inverse_beside_unused_branch():
    def forward(self, x):
        torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))
        return torch.linalg.inv(x.T @ x + torch.eye(4))

    return run_exported(Model(forward), lambda ep: ep.run_decompositions({}))


@program("export", "cond_calls_without_tracing", "cond_results_may_be_short")
def export_cond_with_two_lengths():
    def forward(self, x):
        return torch.cond(x.sum() > 0, lambda v: v + 1, lambda v: v.repeat(2, 1), (x,))

    return run_exported(Model(forward), dynamic_shapes=({0: Dim.AUTO},))


@program("export", "trace_both_branches", "len_keeps_size_dynamic")
def export_branch_on_a_static_length():
    return run_exported(Model(lambda self, x: x * 2 if len(x) > 2 else x))


@program("steps", "save_omits_unused_symbols", "fixed_size_names_its_line")
def save_a_selection_of_fixed_length():
    def forward(self, x):
        return x[x > 0].sum() + sum(x[row] for row in range(x.shape[0]))

    shapes = ({0: Dim.AUTO},)
    return run_exported(Model(forward), saved_and_loaded, dynamic_shapes=shapes)


@program("export", "custom_op_size_may_be_small")
def export_custom_op_of_data_dependent_size():
    @torch.library.custom_op("parity::doubled", mutates_args=())
    def doubled(x: torch.Tensor) -> torch.Tensor:
        return x.flatten() * 2

    @doubled.register_fake
    def fake(x):
        return x.new_empty(torch.library.get_ctx().create_unbacked_symint())

    return run_exported(Model(lambda self, x: doubled(x) + 1))


@program("inductor", "cond_operands_keep_strides")
def compile_cond_on_a_large_table():
    def forward(self, x):
        sides = (lambda v, t: v + t[:3]), (lambda v, t: v.t().sum(1) * t[:3])
        return torch.cond(x.sum() > 0, *sides, (x * 2, self.table))

    return run_compiled(Model(forward, table=torch.nn.Parameter(large())), X)
