# Owner(s): ["oncall: export"]
import collections
import enum
import io
from http import HTTPStatus
from uuid import SafeUUID

from helpers import Function, save_and_load

import torch
import torch.utils._pytree as pytree
from torch._export.serde.serialize import SerializeError
from torch.export import export
from torch.testing._internal.common_utils import run_tests, TestCase


class TestSaveKeepsDictKeys(TestCase):
    def test_tuple_keys(self):
        model = Function(lambda x: {("sum", (0, 1)): x[0, "a"] + x[1], (): x[1] * 2})
        x = {(0, "a"): torch.randn(2), 1: torch.randn(2)}
        self.assertEqual(save_and_load(export(model, (x,))).module()(x), model(x))

    def test_each_kind_of_dict_and_key(self):
        keys = [
            "a",
            1,
            2.5,
            None,
            False,
            SafeUUID.safe,
            (SafeUUID.unsafe, (1,)),
            HTTPStatus.OK,
        ]
        plain = dict.fromkeys(keys, 0)
        for tree in (
            plain,
            collections.OrderedDict(plain),
            collections.defaultdict(list, plain),
        ):
            spec = pytree.tree_structure(tree)
            self.assertTrue(pytree.treespec_loads(pytree.treespec_dumps(spec)) == spec)

    def test_key_that_cannot_come_back_is_refused(self):
        class Local(enum.Enum):
            A = 1

        for key in (Local.A, b"bytes"):
            ep = export(Function(lambda x, key=key: {key: x + 1}), (torch.ones(2),))
            with self.assertRaisesRegex(SerializeError, "Cannot save the dict keys"):
                torch.export.save(ep, io.BytesIO())


if __name__ == "__main__":
    run_tests()
