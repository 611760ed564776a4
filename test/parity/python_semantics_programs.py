"""Ordinary programs near the fixes for Python's arithmetic, masks and shared memory."""

import numpy as np
from parity_programs import Function, program, run_exported

import torch
from torch.export import Dim


ROWS = ({0: Dim.DYNAMIC},)


def decomposed(ep):
    return ep.run_decompositions()


@program("export", "idle_dropout_returns_new_tensor")
def dropout_of_everything():
    model = Function(lambda self, x: x + torch.native_dropout(x, 1.0, True)[0])
    return run_exported(model, decomposed)


@program("export", "scalar_masks_index_as_masks")
def masks_that_are_known_or_not_scalars():
    return run_exported(
        Function(lambda self, x: x[torch.tensor(True)] + x[x > 0].sum())
    )


@program("export", "float_division_rounds_as_python")
def size_divided_by_floats():
    model = Function(lambda self, x: x * (x.shape[0] // 1.5) + x.shape[0] // 0.3)
    return run_exported(model, dynamic_shapes=ROWS)


@program("export", "max_and_min_choose_as_python")
def mean_over_a_count_that_may_be_zero():
    return run_exported(Function(lambda self, x: x.sum() / max((x > 0).sum(), 1e-6)))


@program("export", "squeeze_rejects_size_one")
def squeeze_of_a_dynamic_batch():
    model = Function(lambda self, x: x.sum(1, keepdim=True).squeeze())
    return run_exported(model, decomposed, dynamic_shapes=ROWS)


@program("export", "unfolded_writes_keep_the_gaps", "as_strided_refuses_lost_strides")
def windows_of_a_written_tensor():
    def windows(self, x):
        y = x.clone()
        y.unfold(1, 2, 2).mul_(2)
        return y.unfold(1, 1, 3).sum() + y.as_strided((2,), (5,))

    return run_exported(Function(windows), decomposed)


@program("export", "shared_data_refuses_writes")
def data_assigned_to_itself():
    def scale(self, x):
        y = x + 1
        y.data = y
        return y.mul_(2)

    return run_exported(Function(scale))


@program("export", "changed_arrays_are_refused")
def table_built_in_numpy():
    def add_table(self, x):
        table = np.zeros(4, dtype=np.float32)
        table[1] = 2
        return x + torch.from_numpy(table)

    return run_exported(Function(add_table))
