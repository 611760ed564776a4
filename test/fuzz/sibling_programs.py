"""
A Hypothesis strategy for modules that repeat a chain of layers in a loop.

One repetition may differ from the others, depend on the one before it, or follow a
write. Statements are run as they are drawn, as in split_cat_programs.py.
"""

from hypothesis import strategies as st
from split_cat_programs import BATCH, Program, Spec, Writer

import torch


LAYERS = [
    *["F.linear({h}, {matrix}, {bias})"] * 4,
    "F.linear({h}, {matrix}).relu()",
    "F.linear({h}, {matrix}) + F.linear(x0, {entry})",
    "{h} @ {square}",
    "{h} + ({h} @ {square}).tanh()",
    "{h}.relu()",
    "F.gelu({h})",
    "{h} * {scale}",
    "{h}.softmax(-1)",
    "F.layer_norm({h}, {h}.shape[-1:], {scale}, {scale}, 0.1)",
    "F.glu(torch.cat([{h}, -{h}], -1))",
    "torch.mul(*F.linear({h}, {double}).tanh().chunk(2, -1))",
    "{h} - {h}[..., 1:].amax(-1, True)",
    "{h} * {h}[..., 0, None]",
    "({h}.double() * 3).to({h}.dtype)",
    "({h}.unsqueeze(-1) @ {h}.tanh().unsqueeze(-2)).mean(-2)",
    "({h} @ {h}.mT).softmax(-1) @ {h} if {h}.ndim == 3 else -{h}",
    "F.scaled_dot_product_attention(*[{h}.reshape({h}.shape[0], 1, -1, {h}.shape[-1])] * 3).reshape({h}.shape)",
]
USES = [
    "sum({all})",
    "torch.cat({all}, -1)",
    "torch.cat([x0 * 2, *{all}], -1)",
    "torch.stack({all}, 1)",
    "torch.stack({all}, -1).sum(-1)",
    "torch.cat([t.unsqueeze(1) for t in {all}[::-1]], 1)",
    "*{all}",
    "*(t.mT for t in {all})",
    "*(t * (i + 2) for i, t in enumerate({all}))",
    "*(t.add_(1) for t in {all})",
    "*(storage_offset(t.detach()) for t in {all})",
]


class SiblingWriter(Writer):
    def __init__(self, random, program):
        super().__init__(random, program, (), True)
        self.count = self.pick([3, 4, 4, 6, 9])
        self.dtype = self.pick([torch.float32] * 5 + [torch.float64])
        rows = BATCH if program.sizes == "batch" else self.pick([1, 1, 2, 5])
        self.rows = (rows, *[3] * self.one_in(3))
        self.width = self.pick([2, 6, 17, 20])
        self.foreign((*self.rows, self.width), self.dtype)
        self.shared = {}

    def starts(self):
        """For each lane, the expression that its chain starts from."""
        count, width, lanes = self.count, self.width, range(self.count)
        how = self.pick(["one", "one", "pieces", "inputs", "embedding", "bag"])
        if how == "one":
            return ["x0"] * count
        if how == "inputs":
            return [self.foreign((*self.rows, width), self.dtype) for _ in lanes]
        if how == "pieces":
            wide = self.foreign((*self.rows, width * count + 1), self.dtype)
            return [f"{wide}[..., {i * width} : {(i + 1) * width}]" for i in lanes]
        sizes = [5] * count if self.one_in(2) else range(5, 5 + count)
        tables = [self.weight(size, width, dtype=self.dtype) for size in sizes]
        tables = tables[:1] * count if self.one_in(4) else tables
        ids = self.new_input(Spec((*self.rows, count, 2), torch.int64))
        if self.one_in(2):
            ids = self.let(f"{ids} % 5")
            columns = [f"{ids}[..., {i}, :]" for i in lanes]
        else:
            columns = [f"({ids}[..., {i}, :] % 5)" for i in lanes]
        if how == "embedding":
            return [f"F.embedding({c}[..., 0], {t})" for c, t in zip(columns, tables)]
        options = self.pick(
            ["mode='sum'", "mode='mean'", "padding_idx=1", "mode='max'"]
        )
        return [
            f"F.embedding_bag({c}.reshape(-1, 2), {t}, {options}).view(x0.shape)"
            for c, t in zip(columns, tables)
        ]

    def apply(self, layer, position, h, out, shares):
        width = self.scope[h].shape[-1]
        shapes = {
            "matrix": (out, width),
            "bias": (out,),
            "entry": (out, self.width),
            "square": (width, width),
            "double": (2 * width, width),
            "scale": (width,),
        }
        names = {}
        for kind, shape in shapes.items():
            if f"{{{kind}}}" in layer:
                key = (position, kind, shape)
                if key not in self.shared or not shares(kind):
                    self.shared[key] = self.weight(*shape, dtype=self.dtype)
                names[kind] = self.shared[key]
        return self.let(layer.format(h=h, **names)) or h

    def write(self):
        chain = [
            (
                self.pick(LAYERS),
                self.pick([self.width, self.width, 1, 4, 18, 33]),
                self.pick(
                    [lambda kind: False] * 4
                    + [lambda kind: True, "bias".__eq__, lambda kind: self.one_in(2)]
                ),
            )
            for _ in range(self.pick([0, 1, 2, 2, 3, 4]))
        ]
        quirk = self.pick([None] * 5 + ["skips", "depends", "writes", "leaks", "adds"])
        odd = self.pick([{1}, {self.count - 1}, range(self.count)])
        at = self.pick(range(len(chain) + 1))
        ends, results, previous = [], [], {}
        for lane, start in enumerate(self.starts()):
            has_quirk = quirk if lane in odd else None
            if has_quirk == "writes" and not self.program.grad:
                self.mutate(self.pick(["x0", *ends[-1:]]))
            h = first = self.let(start)
            for position, (layer, out, shares) in enumerate(chain):
                if position == at and has_quirk == "depends" and ends:
                    h = self.let(f"{h} + {self.pick([ends[-1], previous[at]])}") or h
                if not (position == at and has_quirk == "skips"):
                    h = self.apply(layer, position, h, out, shares)
                if position == at and has_quirk == "leaks":
                    results.append(h)
                previous[position] = h
            if has_quirk == "adds" and ends:
                h = self.let(f"{ends[-1]}.tanh() + {h}") or h
            is_input = self.scope[h] is self.scope[first] and start.startswith("x")
            ends.append(self.let(f"{h}.sin()") if is_input else h)
        for _ in range(1 + self.one_in(4)):
            use = self.pick(USES).format(all=f"[{', '.join(ends)}]")
            results.append(f"*{self.let(f'[{use}]') or self.let(f'[{ends[0]}]')}")
        self.program.body.append(f"return ({', '.join(results)},)")


@st.composite
def sibling_programs(draw, grad=True):
    random = draw(st.randoms(use_true_random=True))
    sizes = random.choice(["static"] * 5 + ["batch"])
    program = Program(grad=grad and random.random() < 0.25, sizes=sizes)
    SiblingWriter(random, program).write()
    return program
