from harness import Model, program, run_compiled, run_exported, X

import torch
from torch.export import Dim


@program("export", "scalar_masks_index_as_masks")
def masks_that_are_known_or_not_scalars():
    return run_exported(Model(lambda self, x: x[torch.tensor(True)] + x[x > 0].sum()))


ROWS = ({0: Dim.DYNAMIC},)


def decomposed(ep):
    return ep.run_decompositions()


@program("export", "squeeze_rejects_size_one")
def squeeze_of_a_dynamic_batch():
    model = Model(lambda self, x: x.sum(1, keepdim=True).squeeze())
    return run_exported(model, decomposed, dynamic_shapes=ROWS)


@program(
    "export",
    "slice_assignment_follows_tensor_bounds",
    "select_scatter_takes_data_dependent_index",
    "decompose_returned_data_dependent_view",
    "write_to_data_dependent_view",
    "sizes_of_stale_views_are_traced",
)
def decompose_assignments():
    def forward(self, x):
        y = x.clone()
        y[1:, :2] = 0.5
        y[-1] = x[0]
        y[:, 2] = x[:, 0]
        return y[1:], x[:2]

    return run_exported(Model(forward), lambda ep: ep.run_decompositions())


@program("inductor", "data_dependent_slice_compiles")
def compile_slice_with_both_bounds():
    def forward(self, x):
        return (x[:, 1 : (x > 1).sum().item() - 5] * 2,)

    return run_compiled(Model(forward), X)


@program("export", "example_of_one_stays_dynamic")
def branch_on_a_dynamic_batch():
    model = Model(lambda self, x: x * 2 if x.shape[0] > 1 else x)
    return run_exported(model, dynamic_shapes=ROWS)


@program(
    "export",
    "views_regroup_dynamic_sizes",
    "named_dims_accept_rounding",
    "slices_past_the_end_need_no_guard",
    "whole_slices_need_no_guard",
)
def views_and_slices_of_a_dynamic_batch():
    def forward(self, x):
        y = x.clone()
        y[:, :2] = x[:, 1:3].double().sin()
        return y.t().reshape(2, -1, x.shape[0]) * 2 if x.shape[0] % 7 else y

    return run_exported(Model(forward), decomposed, dynamic_shapes=ROWS)


@program(
    "export",
    "composites_keep_dynamic_sizes",
    "fft_resizes_without_guard",
    "export_knows_more_shapes",
)
def composites_that_keep_a_dynamic_batch():
    def forward(self, x):
        pooled = torch.max_pool1d(x[:, None], 2)
        return pooled, torch.fft.rfft(x, 6).real, torch.linalg.pinv(x[:, None])

    return run_exported(Model(forward), decomposed, dynamic_shapes=ROWS)
