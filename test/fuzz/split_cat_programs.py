"""
A Hypothesis strategy for small modules that cut tensors up and join the pieces.

Each statement is run eagerly as it is drawn, and dropped if eager rejects it, so
every program is valid and later statements can depend on the shapes so far.
"""

import dataclasses
import itertools
import textwrap

from hypothesis import strategies as st

import torch
import torch.nn.functional as F


BATCH = 7  # only dim 0 has this size, so that it can be made dynamic
DTYPES = [torch.float32] * 8 + [torch.float64, torch.int8, torch.int64, torch.bool]


@torch.library.custom_op("split_cat_programs::offset", mutates_args=())
def storage_offset(x: torch.Tensor) -> torch.Tensor:
    return torch.tensor(x.storage_offset())


storage_offset.register_fake(lambda x: torch.empty((), dtype=torch.int64))
SCOPE = {"torch": torch, "F": F, "storage_offset": storage_offset}


@dataclasses.dataclass
class Spec:
    shape: tuple
    dtype: torch.dtype = torch.float32
    layout: str = "contiguous"
    values: tuple = ()

    def make(self, seed, batch=BATCH, requires_grad=False):
        if self.values:
            return torch.tensor(self.values)
        shape = [batch if size == BATCH else size for size in self.shape]
        generator = torch.Generator().manual_seed(seed)
        # Doubling these overflows an int8, which shows a lost promotion.
        scale = 0.01 if self.dtype.is_floating_point else 1
        tensor = torch.randint(-120, 120, shape, generator=generator) * scale
        tensor = tensor > 0 if self.dtype is torch.bool else tensor.to(self.dtype)
        if self.layout == "channels_last" and tensor.ndim == 4:
            tensor = tensor.contiguous(memory_format=torch.channels_last)
        elif self.layout != "contiguous" and tensor.ndim > 1:
            tensor = tensor.mT.contiguous().mT
        return tensor.requires_grad_(requires_grad and tensor.is_floating_point())


@dataclasses.dataclass
class Program:
    body: list = dataclasses.field(default_factory=list)
    inputs: dict = dataclasses.field(default_factory=dict)
    weights: dict = dataclasses.field(default_factory=dict)
    grad: bool = False
    # "static", "batch" (dim 0 only, and never cut or joined) or "all"
    sizes: str = "static"
    in_cond: bool = False

    def source(self):
        names = ", ".join(self.inputs)
        body = "\n".join(self.body)
        if self.in_cond:
            branch = textwrap.indent(body, "    ")
            body = (
                f"def branch({names}):\n{branch}\n"
                f"def other({names}):\n    return tuple(t * 2 for t in branch({names}))\n"
                f"return torch.cond(x0.sum() != 12345, branch, other, ({names},))"
            )
        return f"def forward(self, {names}):\n{textwrap.indent(body, '    ')}\n"

    def module(self):
        scope = dict(SCOPE)
        exec(self.source(), scope)
        module = type("Generated", (torch.nn.Module,), {"forward": scope["forward"]})()
        for seed, (name, spec) in enumerate(self.weights.items(), 1000):
            setattr(module, name, torch.nn.Parameter(spec.make(seed), self.grad))
        return module

    def arguments(self, batch=BATCH):
        specs = enumerate(self.inputs.values())
        return tuple(spec.make(seed, batch, self.grad) for seed, spec in specs)

    def __repr__(self):
        flags = f"grad={self.grad} sizes={self.sizes}"
        return f"\n{self.source()}{self.inputs}\n{self.weights}\n{flags}"


class Writer:
    def __init__(self, random, program, per_piece_ops, sees_offsets):
        self.random = random
        self.sees_offsets = sees_offsets
        self.program = program
        self.per_piece_ops = per_piece_ops
        self.scope = dict(SCOPE, self=torch.nn.Module())
        self.tensors = []
        self.names = (f"t{i}" for i in itertools.count())

    def pick(self, options):
        return self.random.choice(list(options))

    def one_in(self, n):
        return self.pick(range(n)) == n - 1

    def run(self, statement):
        try:
            exec(statement, self.scope)
        except (RuntimeError, IndexError, TypeError, ValueError):
            return False
        self.program.body.append(statement)
        return True

    def let(self, expression):
        name = next(self.names)
        return name if self.run(f"{name} = {expression}") else None

    def new_input(self, spec):
        name, seed = f"x{len(self.program.inputs)}", len(self.program.inputs)
        self.program.inputs[name] = spec
        self.scope[name] = spec.make(seed, requires_grad=self.program.grad)
        return name

    def foreign(self, shape, dtype=None):
        layout = self.pick(["contiguous"] * 3 + ["channels_last", "transposed"])
        return self.new_input(Spec(tuple(shape), dtype or self.pick(DTYPES), layout))

    def weight(self, *shape, dtype):
        name, spec = f"w{len(self.program.weights)}", Spec(shape, dtype)
        self.program.weights[name] = spec
        setattr(self.scope["self"], name, spec.make(0))
        return f"self.{name}"

    def dim(self, rank):
        lowest = int(self.program.sizes == "batch")
        dim = self.pick(range(lowest, max(rank, lowest + 1)))
        return dim - rank if self.one_in(3) else dim

    def mutate(self, name):
        if not self.program.in_cond:
            how = ["{}.add_(1)", "{}.mul_(2)", "{}[..., :1] = 1", "{}.relu_()"]
            self.run(self.pick(how).format(name))

    def cut(self, name, dim):
        """Returns the names of the pieces."""
        size = self.scope[name].shape[dim]
        width = self.pick([1, 1, 1, 2, 2, 2, 3, size + 1])
        edges = sorted(self.random.choices(range(size + 1), k=self.pick(range(5))))
        bounds = list(itertools.pairwise([0, *edges, size]))
        sizes = [stop - start for start, stop in bounds]
        prefix = ":, " * (dim % self.scope[name].ndim)
        options = [
            f"{name}.split({width}, {dim})",
            f"torch.split({name}, {width}, dim={dim})",
            f"torch.split({name}, {[2] * (size // 2) + [1] * (size % 2)}, dim={dim})",
            f"torch.split({name}, {sizes}, dim={dim})",
            f"{name}.split({sizes}, {dim})",
            f"{name}.chunk({width + 2}, {dim})",
            f"{name}.unbind({dim})",
            f"torch.unbind({name}, dim={dim})",
            f"[p.squeeze({dim}) for p in {name}.split(1, {dim})]",
            f"[q for p in {name}.split(4, {dim}) for q in p.split({width}, {dim})]",
            f"[{name}[{prefix}a:b] for a, b in {bounds}]",
            f"[{name}[{prefix}i] for i in range({size})]",
            "sizes from data",
        ]
        expression = self.pick(options)
        if expression == "sizes from data":
            if self.program.in_cond or self.program.grad or len(sizes) > 3:
                expression = options[0]
            else:
                lengths = self.new_input(Spec((), values=tuple(sizes)))
                expression = f"{name}.split({lengths}.tolist(), {dim})"
                pieces = self.let(expression)
                return [f"{pieces}[{i}]" for i in range(len(sizes))], True
        if (pieces := self.let(expression)) is None:
            return [], False
        return [f"{pieces}[{i}]" for i in range(len(self.scope[pieces]))], False

    def per_piece(self, pieces):
        """Apply one drawn op to each piece, or to most of them."""
        first = self.value(pieces[0])
        floating = all(self.value(piece).is_floating_point() for piece in pieces)
        ops = ["{} * 2", "{}.relu()", "{} + {}", "{}.clone()", "{}.double()", "{} > 0"]
        ops += [
            "{} * shared",
            "{} * own",
            "{}.reshape(flat)",
            "{}.unsqueeze(1)",
            "{}.mT",
        ]
        ops += ["torch.where({} > 0, {}, 0)", "{}.sum(-1)", "{}.amax(-1, keepdim=True)"]
        ops += ["{}[..., :1] * {}[..., -1:]", "{} * index"]
        if floating:
            ops += ["F.linear({}, own, own)", "F.layer_norm({}, own)"] * 3
            ops += ["{} @ shared", "{}.softmax(-1)", "F.gelu({})"]
        op = self.pick(ops)
        if first.ndim < 2 and op not in ops[:6]:
            op = "{} * 2"
        shared, width = None, first.shape[-1] if first.ndim else 1
        if op == "{} @ shared":
            shared = self.weight(width, 3, dtype=first.dtype)
        elif "shared" in op:
            rank = self.pick(range(first.ndim + 1))
            sizes = first.shape[first.ndim - rank :]
            shared = self.foreign([1 if self.one_in(3) else s for s in sizes])
        skipped = self.pick(range(len(pieces))) if self.one_in(6) else None
        dtype = first.dtype if floating else torch.float32
        out = self.pick([1, 2, 20])

        results = []
        for index, piece in enumerate(pieces):
            shape = self.value(piece).shape
            text = op.replace("{}", piece).replace("index", str(index // 3 + 2))
            text = text.replace("shared", str(shared))
            text = text.replace("flat", f"{piece}.shape[0], -1")
            if index == skipped or ("own" in op and not shape):
                text = piece
            elif "linear" in op:
                w, b = (
                    self.weight(out, shape[-1], dtype=dtype),
                    self.weight(out, dtype=dtype),
                )
                text = f"F.linear({piece}, {w}, {b})"
            elif "layer_norm" in op:
                w, b = (self.weight(shape[-1], dtype=dtype) for _ in range(2))
                text = f"F.layer_norm({piece}, ({shape[-1]},), {w}, {b}, 0.1)"
            elif "own" in op:
                text = f"{piece} * {self.weight(shape[-1], dtype=dtype)}"
            results.append(self.let(text) or piece)
        return results

    def arrange(self, pieces):
        at = self.pick(range(len(pieces)))
        how = self.pick(
            ["keep"] * 7 + ["reverse", "rotate", "drop", "repeat", "skip", "part"]
        )
        return {
            "keep": pieces,
            "reverse": pieces[::-1],
            "rotate": pieces[at:] + pieces[:at],
            "drop": pieces[:at] + pieces[at + 1 :] or pieces,
            "repeat": pieces[: at + 1] + pieces[at:],
            "skip": pieces[at % 2 :: 2] or pieces,
            "part": pieces[at:] if at % 2 else pieces[: at + 1],
        }[how]

    def join(self, pieces, cut_dim, dims_are_fixed):
        first = self.value(pieces[0])
        op = self.pick(["cat", "cat", "stack"])
        if self.program.sizes == "batch" and (
            cut_dim + first.ndim == 0 or first.ndim < 2
        ):
            op, cut_dim = "stack", 1
        dim = self.dim(first.ndim + (op == "stack")) if self.one_in(2) else cut_dim
        if dims_are_fixed:
            op, dim = "cat", cut_dim
        pieces = list(pieces)
        for _ in range(self.pick([0, 0, 0, 1, 2])):
            shape = list(first.shape)
            if op == "cat" and -len(shape) <= dim < len(shape):
                shape[dim] = self.pick([shape[dim], 0, 5])
                shape = [0] if self.one_in(8) else shape
            pieces.insert(self.pick(range(len(pieces) + 1)), self.foreign(shape))
        tensors = f"[{', '.join(pieces)}]"
        call = self.pick(
            [f"{tensors}, {dim}", f"{tensors}, dim={dim}", f"{tensors}, dim={dim}"]
        )
        name = self.let(f"torch.{op}({call})")
        if name is None and self.program.sizes != "batch":
            return self.let(f"torch.cat({tensors}, {cut_dim})")
        if (
            name
            and self.one_in(12)
            and not self.program.in_cond
            and self.program.sizes == "static"
            # Dynamo cannot tell whether out= has the right size, if that is data.
            and not any("tolist" in line for line in self.program.body)
            # Functionalization gives any out= tensor the strides of the result.
            and self.scope[name].is_contiguous()
        ):
            result = self.scope[name]
            out = self.let(f"torch.zeros({tuple(result.shape)}, dtype={result.dtype})")
            if self.run(f"torch.{op}({call}, out={out})"):
                return out
        return name

    def consume(self, name):
        tensor = self.scope[name]
        dim, size = self.dim(tensor.ndim), tensor.shape[-1]
        how = self.pick(
            ["none"] * 4
            + ["view", "reduce", "reduce", "matmul", "matmul", "scale", "put"]
            + ["offset"] * self.sees_offsets
        )
        if how == "offset" and not self.program.grad:
            return self.let(f"storage_offset({name})")
        if how == "view" and tensor.is_contiguous():
            return self.let(f"{name}.view({name}.shape[0], -1)")
        if how == "reduce":
            op = self.pick(["sum", "mean", "amax", "amin"])
            return self.let(f"{name}.{op}({dim}, keepdim={self.one_in(2)})")
        if how == "matmul" and tensor.is_floating_point():
            batch = tensor.shape[:1] if tensor.ndim == 3 and self.one_in(2) else ()
            if self.one_in(4) and tensor.ndim > 1 and tensor.shape[-2] != BATCH:
                return self.let(
                    f"{self.foreign((*batch, 1, tensor.shape[-2]), tensor.dtype)} @ {name}"
                )
            other = self.foreign((*batch, size, self.pick([1, 1, 2])), tensor.dtype)
            return self.let(f"{name} @ {other}")
        if how == "put":
            index = self.new_input(Spec((), values=(0,)))
            return self.let(f"{name}.index_put(({index},), {name}.new_ones(()))")
        return self.let(f"{name} * 2") if how == "scale" else name

    def value(self, expression):
        return eval(expression, self.scope)

    def block(self):
        """Cut a tensor up and join the pieces; returns what is worth returning."""
        source = self.pick(self.tensors[-2:])
        if self.one_in(3):
            source = self.let(f"{source} * 2")
        if self.one_in(8):
            self.mutate(source)
        dim = self.dim(self.scope[source].ndim)
        pieces, from_data = self.cut(source, dim)
        if not 0 < len(pieces) <= 8:
            return []
        if not from_data:
            if self.one_in(6):
                twin = self.foreign(self.scope[source].shape, self.scope[source].dtype)
                others, from_data = self.cut(twin, dim)
                at = self.pick(range(len(pieces) + 1))
                pieces[at:at] = others[:3]
        if not from_data:
            for _ in range(self.pick(self.per_piece_ops)):
                pieces = self.per_piece(pieces)
        if self.one_in(10):
            self.mutate(self.pick([source, *pieces]))
        results = []
        for _ in range(1 + self.one_in(5)):
            if joined := self.join(self.arrange(pieces), dim, from_data):
                if self.one_in(4):
                    self.mutate(self.pick([joined, source]))
                results.append(self.consume(joined) or joined)
        usable = [r for r in results if self.scope[r].ndim > 1 and not from_data]
        self.tensors += usable
        if self.one_in(5):
            results.append(self.pick([source, *pieces]))
        return results


@st.composite
def programs(draw, per_piece_ops=(0, 0, 1, 2), grad=True, sees_offsets=False):
    program = Program()
    writer = Writer(
        draw(st.randoms(use_true_random=True)), program, per_piece_ops, sees_offsets
    )
    program.grad = grad and writer.one_in(10)
    program.sizes = writer.pick(["static"] * 21 + ["batch", "batch", "all"])
    program.in_cond = writer.one_in(50) and not program.grad
    rows = BATCH if program.sizes == "batch" else writer.pick([1, 2, 4])
    shape = [rows] + [
        writer.pick([4, 4, 4, 8, 6, 5, 1]) for _ in range(writer.pick([1, 2, 3]))
    ]
    writer.tensors.append(writer.foreign(shape))

    results = writer.block()
    if writer.one_in(5):
        results = results[writer.pick([0, 1]) :] + writer.block()
    results = results or ["x0 * 2"]
    if program.in_cond:
        # Branches may not return aliases, and must agree on dtypes and strides.
        results = [f"({name} * 1.5).contiguous()" for name in results]
    program.body.append(f"return ({', '.join(results)},)")
    return program
