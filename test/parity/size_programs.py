"""Sizes and indices in tensors, in programs that are right on stock torch."""

from parity_programs import Function, program, run_exported

import torch


@program("export", "static_sizes_read_back")
def export_read_of_data():
    def forward(self, x):
        counts = torch.tensor([1, 2, 3]) * (x > 0).sum(1)
        return x * counts.max().item() + torch.tensor(2).item()

    return run_exported(Function(forward))


@program("export", "static_sizes_read_back", "strict_index_lists_stay_dynamic")
def strict_export_of_static_index_list():
    def forward(self, x):
        ends = x[:, [0, x.shape[1] - 1]]
        ends[[0, 2]] = 1.0
        return ends * (x > 0).sum(1).tolist()[0]

    return run_exported(Function(forward), strict=True)


@program(
    "export",
    "slice_assignment_follows_tensor_bounds",
    "select_scatter_takes_data_dependent_index",
    "decompose_returned_data_dependent_view",
)
def decompose_assignments():
    def forward(self, x):
        y = x.clone()
        y[1:, :2] = 0.5
        y[-1] = x[0]
        y[:, 2] = x[:, 0]
        return y[1:], x[:2]

    return run_exported(Function(forward), lambda ep: ep.run_decompositions())
