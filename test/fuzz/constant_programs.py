"""A Hypothesis strategy for small programs that make, alias, write and read constants.

A program is Python source, so that Dynamo can trace it and a failure can be pasted
into a test. Its input ``x`` is a float vector of at least three elements.
"""

import linecache
import re
from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st

import torch
from torch._higher_order_ops.map import map as map_rows
from torch._higher_order_ops.scan import scan


@torch.library.custom_op("constant_programs::add_into", mutates_args=["target"])
def add_into(target: torch.Tensor, amount: torch.Tensor) -> None:
    target.add_(amount)


# In a template, $s and $t are existing tensors of shape (1,), $v one of shape (3,),
# $a an array and $k a small number. $S, $V and $A name new ones.
MAKE = [
    "$S = torch.tensor([$k])",
    "$S = torch.tensor($k).view(1)",
    "$S = torch.as_tensor([$k])",
    "$S = x.new_tensor([$k])",
    "$S = torch.asarray([$k])",
    "$S = torch.Tensor([$k])",
    "$S = torch.full((1,), $k)",
    "$S = $s + $t",
    "$S = $s.clone()",
    "$V = torch.tensor([$k, 2.0, 3.0])",
    "$V = torch.tensor([x.min(), $s[0], $k])",
    "$V = torch.tensor(data=($s, $t, x[0]))",
    "$V = torch.as_tensor([x.shape[0], $k, x.max()], dtype=torch.float32)",
    "$V = torch.asarray([[x[1], $k, $s[0]]])[0]",
    "$V = x.new_tensor(data=[x.shape[0], 1, $k])",
    "$V = x.new([x[0], x.shape[0], $k])",
    "$S = torch.as_tensor(x.shape[0]).float().view(1)",
    "$V = $v[[2, 0, 1]]",
    "$V = x[[x.shape[0] - 1, 0, 1]]",
]
ALIAS = [
    "$S = $s",
    "$S = $s[:]",
    "$S = $s.detach()",
    "$S = $s.data",
    "$S = $s.view_as(x[:1])",
    "$S = $s.expand(3)[1:2]",
    "$S = $s.expand(x.shape[0])[:1]",
    "$S = $s.unbind()[0].unsqueeze(0)",
    "$S = $s.contiguous().to(torch.float32)",
    "$S = $v[1:2]",
    "$S = $v.split(1)[2]",
]
WRITE = [
    "$s.add_($k)",
    "$s.mul_(torch.tensor(2.0))",
    "$s.add_(x.sum())",
    "$s[0] = $k",
    "$s[0] = x.sum()",
    "$s.copy_(torch.ones(1))",
    "$s.copy_($t.clone())",
    "$s.zero_()",
    "$s.data.sub_(x[0])",
    "$s.masked_fill_(x[:1] > 0, $k)",
    "$s.index_put_((torch.tensor([0]),), x[1])",
    "torch.add(x[:1], $k, out=$s)",
    "torch._foreach_add_([$s], [x[:1]])",
    "torch._foreach_mul_([$s], 2.0)",
    "add_into($s, x[:1])",
    "torch.batch_norm(x[:2, None], None, None, $s, torch.ones(1), True, 0.5, 1e-5, False)",
    "$S = torch.tensor([$k]); $S.data = $s",
    "$S = torch.tensor([$k]); $S.data = x[:1] + $S",
    "$v[1] = x[0]",
    "$v.mul_(2)",
]
READ = [
    "out = out + $s",
    "out = out + $s.item()",
    "out = out + $s.item()",
    "out = out + ($s * 2).item()",
    "out = out + $s.long().item()",
    "out = out + $s.long().tolist()[0]",
    "out = out + $v * 2",
    "out = out + $v[1].item()",
    "out = out + (1 if $s > 2 else 5)",
]
STATE = [
    "$S = self.attribute",
    "$S = self.buffer",
    "self.attribute.add_(1)",
    "self.buffer.data = self.buffer + x[:1]",
]
ARRAYS = [
    "$A = np.full(3, $k, dtype=np.float32); $V = torch.tensor($A)",
    "$A = np.full(3, $k); $S = torch.as_tensor($A[1:2], dtype=torch.float32)",
    "$V = x.new_tensor($a)",
    "$a[1] += 7",
    "$a[1] += 7",
]
# $b and $c are expressions of the tensor u, of shape (3,).
CONTROL_FLOW = [
    "$V = torch.cond(x.sum() > 0, lambda u: $b, lambda u: $c, ($v,))",
    "$S = torch.cond(x.sum() > 0, lambda: torch.tensor([$k]), lambda: $s + 1, ())",
    "$S, $V = torch.while_loop(lambda i, u: i.sum() < x[0], lambda i, u: (i + 1, $b), (torch.tensor([0.0]), $v.clone()))",
    "$S, = torch.while_loop(lambda i: i.sum() < x[0], lambda i: (torch.tensor([9.0]),), (torch.tensor([0.0]),))",
    "$V = map_rows(lambda u: $b, torch.stack([$v, x[:3]]))[1]",
    "$S, $V = scan(lambda i, u: (i + 1, ($b) + i.item()), torch.tensor([0.0]), torch.stack([$v, x[:3]])); $V = $V[1]",
]
BODIES = [
    "u + 1",
    "u * torch.tensor(2.0)",
    "u + torch.tensor([1.0, $k, 3.0])",
    "u[[2, 0, 1]]",
    "u + torch.tensor([$k]).add_(u[0])",
    "u + torch.tensor([u.min(), u.max(), $k])",
    "u + $s",
    "u + $s.long().item()",
    "torch.cond(u[0] > 1, lambda w: w[[1, 1, 0]], lambda w: w - torch.tensor($k), (u,))",
]

_HEADER = """\
def forward(self, x):
    s0 = torch.tensor([1.0])
    v0 = torch.tensor([1.0, 2.0, 3.0])
    out = x[:3] * 1
"""


@dataclass(frozen=True)
class Program:
    source: str

    def __repr__(self):
        return "\n" + self.source

    def model(self):
        """A new module in its initial state."""
        filename = f"<constant program {hash(self.source)}>"
        lines = self.source.splitlines(keepends=True)
        linecache.cache[filename] = len(self.source), None, lines, filename
        scope = {"__name__": __name__, "torch": torch, "np": np}
        scope.update(map_rows=map_rows, scan=scan, add_into=add_into)
        exec(compile(self.source, filename, "exec"), scope)

        class Model(torch.nn.Module):
            forward = scope["forward"]

        model = Model()
        model.attribute = torch.tensor([2.0])
        model.register_buffer("buffer", torch.tensor([3.0]))
        return model


@st.composite
def programs(draw):
    names = {"s": ["s0"], "v": ["v0"], "a": []}

    def recent(options):
        return draw(st.sampled_from(options[-3:]))

    def fill(template):
        made = {}

        def replace(match):
            kind = match[1]
            if kind == "k":
                return str(float(draw(st.integers(1, 6))))
            if kind in "bc":
                return fill(draw(st.sampled_from(BODIES)))
            if kind.isupper():
                pool = names[kind.lower()]
                return made.setdefault(kind.lower(), f"{kind.lower()}{len(pool)}")
            return recent(names["s" if kind == "t" else kind])

        line = re.sub(r"\$(\w)", replace, template)
        for kind, name in made.items():
            names[kind].append(name)
        return line

    groups = [MAKE, ALIAS, WRITE, WRITE, READ]
    # One theme to a program, so that its statements are likely to interact.
    themes = [[], [STATE] * 2, [CONTROL_FLOW] * 2, [ARRAYS] * 3]
    groups += draw(st.sampled_from(themes))

    lines = []
    for _ in range(draw(st.integers(2, 7))):
        group = draw(st.sampled_from(groups))
        usable = [t for t in group if names["a"] or "$a" not in t]
        lines.append(fill(draw(st.sampled_from(usable))))
    lines.append(fill(draw(st.sampled_from(READ))))
    lines.append(f"return out, {names['s'][-1]} + 0, {names['v'][-1]} + 0")
    return Program(_HEADER + "".join(f"    {line}\n" for line in lines))
