from harness import Model, program, run_exported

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
)
def decompose_assignments():
    def forward(self, x):
        y = x.clone()
        y[1:, :2] = 0.5
        y[-1] = x[0]
        y[:, 2] = x[:, 0]
        return y[1:], x[:2]

    return run_exported(Model(forward), lambda ep: ep.run_decompositions())


@program("export", "example_of_one_stays_dynamic")
def branch_on_a_dynamic_batch():
    model = Model(lambda self, x: x * 2 if x.shape[0] > 1 else x)
    return run_exported(model, dynamic_shapes=ROWS)
