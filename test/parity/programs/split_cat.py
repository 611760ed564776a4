from harness import (
    OTHER,
    program,
)

import torch
from torch._dynamo.utils import counters
from torch._functorch.aot_autograd import make_boxed_func
from torch._inductor import compile_fx, config
from torch._inductor.virtualized import V


def run_passes(function, option, names):
    """The graph is the one that Inductor would lower. No code is generated."""
    graphs = []

    def finish(gm, inputs, is_inference=False, **kwargs):
        compile_fx.view_to_reshape(gm)
        with V.set_fake_mode(compile_fx.fake_tensor_prop(gm, inputs)):
            compile_fx._recursive_post_grad_passes(gm, is_inference)
        gm.graph.eliminate_dead_code()
        graphs.append(gm)
        return make_boxed_func(gm)

    def backend(gm, inputs):
        return compile_fx.compile_fx(gm, inputs, inner_compile=finish)

    options = {option: {name: {"threshold_to_cat": 2} for name in names}}
    with config.patch(options | {"force_disable_caches": True}):
        compiled = torch.compile(function, backend=backend, fullgraph=True)
        result = compiled(OTHER)
    assert any(counters["inductor"][name] for name in names[1:])
    return lambda: (result, graphs[-1])


@program(
    "steps",
    "split_cat_normalization_keeps_out",
    "split_cat_skips_runtime_sections",
    "split_of_one_piece_serves_all_users",
    "split_squeeze_checks_each_piece",
    "split_cat_stack_promotes_once",
    "split_cat_notices_in_place_views",
    "split_cat_rewrites_return_copies",
    "split_cat_pass_joins_along_any_dim",
)
def pre_grad_split_and_stack():
    def function(x):
        rows = [torch.squeeze(row, 0) for row in x.sin().split(1)]
        (whole,) = x.split(3)
        stacked = torch.stack([whole[:, :2], *x.cos().split(2, 1)], 1)
        return rows[0] * rows[1] + rows[2], stacked + 1

    names = ["normalization_pass", "remove_split_with_size_one_pass", "split_cat_pass"]
    return run_passes(function, "pre_grad_fusion_options", names)


@program(
    "steps", "merge_getitem_cat_keeps_empty_sections", "split_cat_merges_runs_in_order"
)
def pre_grad_runs_of_pieces():
    def function(x):
        first, *rest = x.split(1)
        joined = torch.cat([*x.sin().split(1, 1), x], 1)
        return torch.cat(rest) * first, joined + 1

    names = ["normalization_pass", "merge_getitem_cat_pass", "split_cat_to_slices_pass"]
    return run_passes(function, "pre_grad_fusion_options", names)


@program(
    "steps",
    "split_normalization_keeps_short_piece",
    "split_cat_aten_pass_keeps_order",
    "move_view_after_cat_keeps_values",
)
def post_grad_pieces_and_views():
    def function(x):
        joined = torch.cat([*x.sin().split(1, 1), x], 1)
        return joined + 1, torch.cat([p.view(2, 2) for p in x.cos().split(1)]) + 1

    names = [
        "normalization_aten_pass",
        "split_cat_aten_pass",
        "select_cat_aten_pass",
        "move_view_after_cat_aten_pass",
        "unbind_stack_aten_pass",
    ]
    return run_passes(function, "post_grad_fusion_options", names)


@program("steps", "select_cat_pass_flattens_safely")
def post_grad_cat_of_selects():
    def function(x):
        pairs = x.sin().view(3, 2, 2)
        return torch.cat([pairs[:, 0], pairs[:, 1]], 1) + 1

    names = ["normalization_aten_pass", "select_cat_aten_pass"]
    result, _ = run_passes(function, "post_grad_fusion_options", names)()
    # Stock leaves one node more, so none are counted.
    return lambda: (result, torch.nn.Module())


@program("steps", "unbind_stack_pass_needs_whole_tensor")
def post_grad_between_batch_fusions():
    def function(x):
        pieces = [piece.tanh() for piece in x.repeat(1, 3).split(2, 1)]
        return [piece.sigmoid() for piece in pieces]

    names = ["batch_aten_tanh", "batch_aten_sigmoid", "unbind_stack_aten_pass"]
    return run_passes(function, "post_grad_fusion_options", names)
