"""A Hypothesis strategy for small modules that keep state from one call to the next.

A program is Python source, so that Dynamo can trace it and a failure can be pasted
into a test. Its inputs ``x`` and ``y`` and all its state are 2 by 2, and ``i`` holds
the index of a row.
"""

import linecache
import re
from dataclasses import dataclass

from hypothesis import strategies as st

import torch


# In a template, $a and $b are buffers, $w a parameter, $t an existing local and $T a
# new one. $r reads any state, $v is a new value, and $k a small number.
VALUES = ["x * $k", "$t + y", "$r + x", "$r * 0.5 - $t", "($t - y).t()"]
READ = [
    "$T = $a",
    "$T = $a.t()",
    "$T = $a.clone()",
    "$T = $r * $k",
    "$T = $v",
    "$T = $a.flatten().view(2, 2) + x",
]
WRITE = [
    "$a.copy_($v)",
    "$a.copy_($t * 1)",
    "$a.copy_($b)",
    "$a.copy_(x)",
    "$a.copy_(y[0])",
    "$T = $v; $a.copy_($T)",
    "$T = $v; $a.copy_($T); $b.copy_($T)",
    "$T = $a.clone(); $a.copy_($b); $b.copy_($T)",
    "$a += 1",
    "$a.mul_(2)",
    "$a[i] = ($v)[:1].to($a.dtype)",
    "$a[:, 1] = ($v)[0]",
    "$a.index_copy_(0, i, ($v)[1:].to($a.dtype))",
    "$a.t()[0].add_(1)",
    "with torch.no_grad(): $a.add_(($v).to($a.dtype))",
]
REBIND = [
    "$a = ($v).to($a.dtype)",
    "$a = ($a + x).to($a.dtype)",
    "$T = $a; $a = ($v).to($a.dtype)",
    "$T = ($a + y).to($a.dtype); $a = $T",
    "$a = $t.detach().to($a.dtype)",
    "$a = torch.cat([$a[1:], x[:1].to($a.dtype)])",
    "$a, $b = $b, $a",
    "$a = $b",
    "$a = $a.t()",
    "$a = $v",
    "with torch.no_grad(): $a = ($v).to($a.dtype)",
]
UPDATE = [
    "with torch.no_grad(): $w.clamp_(-1, 1)",
    "with torch.no_grad(): $w.mul_(x > 0)",
    "with torch.no_grad(): $w.copy_($v)",
    "with torch.no_grad(): $w[0].sub_(y[1])",
    "$w.data.add_(0.5)",
    "$T = x @ $w",
]
FIRST_USE = [
    "if self.lazy is None: self.lazy = torch.ones_like(x) * $k\n$T = self.lazy + x",
    "if self.lazy is None: self.lazy = x * $k\n$T = self.lazy + y",
    "if self.lazy is None: self.lazy = torch.zeros(2, 2)\nself.lazy += 1\n$T = self.lazy + y",
    "if not hasattr(self, 'late'): self.register_buffer('late', torch.eye(2))\n$T = self.late * x",
]
CALL = ["$T = self.cell($t, y, i)", "$T = self.twin(x, $t, i)"]

SHARING = [
    "self.cell.a = self.a",
    "self.cell.b = self.cell.a",
    "self.cell.w = self.w",
    "self.cell.register_buffer('b', self.b, persistent=False)",
]
DTYPES = ["float32"] * 5 + ["float64", "float16", "int64"]

# The signature, the line that unpacks it, and how to call it. The calls that follow
# the export have their keywords and keys in another order.
CALL_SHAPES = [
    ("x, y, i", "pass", lambda x, y, i, order: ((x, y, i), {})),
    ("x, *, y, i", "pass", lambda x, y, i, order: ((x,), order(y=y, i=i))),
    (
        "batch, i",
        "x, y = batch['x'], batch['y']",
        lambda x, y, i, order: ((order(x=x, y=y), i), {}),
    ),
    (
        "i, rest=None",
        "x, y = rest[0]['x'], rest[0]['y']",
        lambda x, y, i, order: ((i,), {"rest": [order(x=x, y=y)]}),
    ),
]

_CLASS = """\
class {name}(torch.nn.Module):
    def __init__(self):
        super().__init__()
        start = torch.tensor([[1.0, -2.0], [3.0, 0.5]]) + {offset}
{state}

    def forward(self, {signature}):
{body}

"""


@dataclass(frozen=True)
class Program:
    source: str
    call_shape: int

    def model(self):
        filename = f"<stateful program {hash(self.source)}>"
        lines = self.source.splitlines(keepends=True)
        linecache.cache[filename] = (len(self.source), None, lines, filename)
        scope = {"torch": torch, "__name__": __name__}
        exec(compile(self.source, filename, "exec"), scope)
        return scope["Model"]()

    def arguments(self, call):
        """New positional and keyword arguments. Call 0 is the example."""
        x = torch.tensor([[0.5, -1.25], [2.75, 4.0]]).roll(call) + call
        y = torch.tensor([[-3.0, 1.5], [0.25, 2.0]]) * (call + 1)

        def order(**items):
            return dict(reversed(items.items())) if call else items

        return CALL_SHAPES[self.call_shape][2](x, y, torch.tensor([call % 2]), order)


def _indent(lines):
    return "\n".join(" " * 8 + line for line in "\n".join(lines).splitlines())


@st.composite
def programs(draw):
    def pick(options):
        return draw(st.sampled_from(options))

    def state():
        lines = [
            f"self.register_buffer({name!r}, (start * {k}).to(torch.{pick(DTYPES)}), "
            f"persistent={pick([True, True, False])})"
            for k, name in enumerate("ab", start=1)
        ]
        return [
            *lines,
            "self.register_buffer('lazy', None)",
            "self.w = torch.nn.Parameter(start / 2)",
        ]

    def statements(groups, owners, most):
        """Lines of code, and the locals that they define."""
        names = []

        def fill(template):
            chosen = {"T": f"t{len(names)}"}

            def replace(match):
                kind = match[1]
                if kind == "k":
                    return str(draw(st.integers(2, 4)))
                if kind == "v":
                    return fill(pick(VALUES))
                if kind == "t":
                    return pick(["x", *names][-2:])
                if kind == "r":
                    held = pick(["self.held[0]", "self.held[1]['w']"])
                    return pick([fill("$a"), fill("$a"), fill("$w"), held])
                if kind not in chosen:
                    fields = "w" if kind == "w" else "ab"
                    paths = [f"{owner}.{field}" for owner in owners for field in fields]
                    chosen[kind] = pick([p for p in paths if p not in chosen.values()])
                return chosen[kind]

            line = re.sub(r"\$(\w)", replace, template)
            if "$T" in template:
                names.append(chosen["T"])
            return line

        count = draw(st.integers(1, most))
        return [fill(pick(pick(groups))) for _ in range(count)], names

    # One theme to a program, so that its statements are likely to interact.
    themes = [[WRITE], [REBIND], [WRITE, REBIND], [UPDATE], [WRITE, UPDATE, FIRST_USE]]
    groups = [READ, *pick(themes) * 2]
    held = "self.held = [self.b, {'w': self.w}]"

    lines, names = statements(groups, ["self"], most=2)
    cell = _CLASS.format(
        name="Cell",
        offset=1,
        state=_indent([*state(), held]),
        signature="x, y, i",
        body=_indent([*lines, f"return {pick([*names, 'x + self.a'])}"]),
    )

    sharing = pick([[]] * 4 + [[line] for line in SHARING])
    set_up = [*state(), held, "self.cell = Cell()", "self.twin = self.cell", *sharing]
    lines, names = statements([*groups, CALL], ["self", "self.cell"], most=4)
    if draw(st.booleans()):
        lines.append("last = self.cell(x, y, i)")
        names.append("last")
    last_read = pick(["self.a + self.cell.b", "self.w * self.b", "self.a", "x + 1"])
    call_shape = draw(st.integers(0, len(CALL_SHAPES) - 1))
    signature, unpack, _ = CALL_SHAPES[call_shape]
    model = _CLASS.format(
        name="Model",
        offset=0,
        state=_indent(set_up),
        signature=signature,
        body=_indent([unpack, *lines, f"return [{', '.join([*names, last_read])}]"]),
    )
    return Program(cell + model, call_shape)
