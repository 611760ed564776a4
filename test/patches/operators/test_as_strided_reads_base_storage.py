# Owner(s): ["module: inductor"]


import torch
import torch.nn.functional as F
from torch.testing._internal.common_utils import run_tests, TestCase


VIEWS = {
    "columns": lambda y: y[:, ::2],
    "corner": lambda y: y[1:, 2:5],
    "rows": lambda y: y[1:3],
    "row": lambda y: y[1],
    "column": lambda y: y[:, 1],
    "transposed": lambda y: y.t()[1::2],
    "diagonal": lambda y: y.diagonal(2),
    "windows": lambda y: y[1:].unfold(1, 3, 2),
    "piece": lambda y: y.chunk(2, 1)[1],
    "expanded": lambda y: y[1:2, :3].expand(4, 3),
    "flat": lambda y: y[1:, None].flatten(1)[:, 3:],
}


def reads(make_base):
    results = {}
    for index, (name, view) in enumerate(VIEWS.items()):
        y = view(make_base(index + 1))
        results[name] = y.as_strided((2, 3), (8, 1)) * 2
        results[f"{name} at 1"] = torch.as_strided_copy(y, (3, 2), (5, 2), 1)
    return results


class TestAsStridedReadsBaseStorage(TestCase):
    def check(self, function, *inputs, **options):
        got = torch.compile(function, fullgraph=True, **options)(*inputs)
        want = function(*inputs)
        self.assertEqual([k for k in want if not torch.equal(got[k], want[k])], [])

    def test_views_of_a_result(self):
        self.check(lambda x: reads(lambda i: x + i), torch.arange(48.0).view(6, 8))

    def test_other_bases(self):
        def function(x, image, weight):
            def read(y):
                return y.as_strided((2, 3), (7, 2)) + 1

            returned = (x * 3)[1:, ::2]
            return {
                "input": read(x[1:, 1::2]),
                "diagonal of input": read(x.diagonal(1)),
                "transposed": read((x.t() + 1)[2:, 1]),
                "cat": read(torch.cat([x + 2, x * 2], 1)[1:, ::3]),
                "sort": read(x.sort(descending=True)[0][1:, ::2]),
                "copy": read(x.t().reshape(-1)[3::2]),
                "clone": read(x[1:].clone()[:, 1::2]),
                "times one": (x[1:] * 1).as_strided((2, 2), (8, 1), 1) + 1,
                "clone at 1": x[1:].clone()[1:].as_strided((2, 2), (8, 1), 1) + 1,
                "conv": read(F.conv2d(image, weight)[0, 1, :, 1]),
                "returned": returned,
                "of returned": read(returned),
            }

        image = torch.arange(200.0).view(1, 8, 5, 5)
        weight = torch.arange(64.0).view(8, 8, 1, 1) % 5
        self.check(function, torch.arange(48.0).view(6, 8), image, weight)

    def test_input_with_an_offset(self):
        def function(x):
            return {
                offset: x[1:].as_strided((2, 2), (8, 1), offset) * 2
                for offset in (None, 4)
            }

        self.check(function, torch.arange(60.0)[3:51].view(6, 8))

    def test_dynamic_sizes(self):
        def function(x):
            y = (x + 1)[1:, ::2]
            return {"rows": y.as_strided((y.shape[0], 3), (x.shape[1], 1)) * 2}

        self.check(function, torch.arange(48.0).view(6, 8), dynamic=True)


if __name__ == "__main__":
    run_tests()
