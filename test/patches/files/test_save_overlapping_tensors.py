# Owner(s): ["oncall: export"]
import unittest

import numpy as np
from helpers import Holder, save_and_load

import torch
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase


KINDS = ("buffer", "parameter", "constant")


class SaveTestCase(TestCase):
    def check(self, tensors):
        x = torch.tensor(2)
        for kind in KINDS:
            model = Holder(kind, tensors)
            loaded = save_and_load(export(model, (x,))).module()
            self.assertEqual(loaded(x), model(x))
        return loaded


class TestSaveOverlappingTensors(SaveTestCase):
    def test_prefix_of_an_array(self):
        table = np.arange(8, dtype=np.float32)
        parts = (table[:2], table[::2], table, table[3:])
        loaded = self.check([torch.from_numpy(part) for part in parts])
        self.assertEqual(loaded.t0.data_ptr(), loaded.t2.data_ptr())

    def test_view_as_another_dtype(self):
        base = torch.randn(4)
        self.check([base, base.view(torch.int32)])

    def test_empty_slice(self):
        base = torch.randn(3, 4)
        self.check([base[:0], base.t()])

    def test_storage_ends_in_part_of_an_element(self):
        self.check([torch.arange(10, dtype=torch.uint8)[:8].view(torch.int32)])


@unittest.skipUnless(torch.cuda.is_available(), "needs CUDA")
class TestSaveOverlappingTensorsCUDA(SaveTestCase):
    def test_strided_views(self):
        base = torch.randn(4, 4, device="cuda")
        self.check([base[:, 1], base[:, 2]])


if __name__ == "__main__":
    run_tests()
