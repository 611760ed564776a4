"""Pieces of a tensor in a post-grad graph: recognizing them, and emitting views."""

import itertools
import math
import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch._dynamo.utils import detect_fake_mode
from torch._prims_common import suggest_memory_format
from torch.fx import map_arg, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .. import inductor_prims
from ..lowering import unsupported_output_tensor
from ..pattern_matcher import get_arg_value


aten = torch.ops.aten

SPLIT_OPS = (aten.split.Tensor, aten.split_with_sizes.default, aten.unbind.int)

# What a new node inherits from the one that it stands for.
_INHERITED_META = (
    "custom",
    "from_node",
    "low_precision_pointwise_barrier",
    "nn_module_stack",
    "original_aten",
    "source_fn_stack",
    "stack_trace",
)


def val(node: Node) -> Any:
    return node.meta.get("val")


def is_plain_tensor(arg: object) -> bool:
    """Whether Inductor generates code for `arg`, and its storage holds its values."""
    value = val(arg) if isinstance(arg, Node) else None
    return (
        isinstance(value, torch.Tensor)
        and value.layout is torch.strided
        and not value.is_neg()
        and not unsupported_output_tensor(value)  # complex, among others
    )


def is_low_precision(node: Node) -> bool:
    """Whether kernels compute `node` in float32, and round it only to store it."""
    return val(node).is_floating_point() and val(node).element_size() < 4


def is_vector_product(node: Node) -> bool:
    """Whether, as a bmm, `node` may be lowered to a sum that its users fuse with."""
    is_product = node.target in (aten.bmm.default, aten.mm.default)
    return is_product and val(node) is not None and 1 in size_key(val(node).shape[-2:])


def size_key(sizes: Iterable[int | torch.SymInt]) -> tuple[Hashable, ...]:
    """Sizes in a form that compares without adding guards."""
    return tuple(s if isinstance(s, int) else s.node.expr for s in sizes)


def same_layout(a: torch.Tensor, b: torch.Tensor) -> bool:
    return all(
        statically_known_true(size == 1) or statically_known_true(x == y)
        for size, x, y in zip(a.shape, a.stride(), b.stride())
    )


def is_contiguous(tensor: torch.Tensor) -> bool:
    return all(
        statically_known_true(size == 1)
        or statically_known_true(stride == math.prod(tensor.shape[dim + 1 :]))
        for dim, (size, stride) in enumerate(zip(tensor.shape, tensor.stride()))
    )


def can_flatten(tensor: torch.Tensor, dim: int) -> bool:
    """Whether merging `dim` with the dim after it is a view."""
    inner = tensor.shape[dim + 1]
    return statically_known_true(inner == 1) or statically_known_true(
        tensor.stride(dim) == inner * tensor.stride(dim + 1)
    )


def cat_args(cat: Node) -> tuple[list[Node], int] | None:
    """The inputs and canonical dim of a cat, unless it has empty inputs."""
    inputs, dim = get_arg_value(cat, 0, "tensors"), get_arg_value(cat, 1, "dim") or 0
    if not all(map(is_plain_tensor, [cat, *inputs])) or not isinstance(dim, int):
        return None
    if any(statically_known_true(val(node).numel() == 0) for node in inputs):
        return None
    return list(inputs), dim % val(cat).ndim


class Piece(NamedTuple):
    """`base[start:stop]` along `dim`; `squeezed` if that dim is then dropped."""

    base: Node
    dim: int
    start: int
    stop: int
    squeezed: bool

    @property
    def length(self) -> int:
        return self.stop - self.start

    def is_sibling(self, other: "Piece") -> bool:
        return (
            self.base is other.base
            and self.dim == other.dim
            and self.squeezed == other.squeezed
        )


class PieceFinder:
    """Reads split, unbind, slice and select with static bounds as a `Piece`."""

    def __init__(self) -> None:
        self._offsets: dict[Node, list[int]] = {}
        self._pieces: dict[Node, Piece | None] = {}

    def __call__(self, node: Node) -> Piece | None:
        chain = []
        while node not in self._pieces:
            piece = self._pieces[node] = self._direct(node)
            if piece is None:
                break
            chain.append((node, piece))
            node = piece.base
        for node, piece in reversed(chain):
            outer = self._pieces[piece.base]
            if outer is not None and outer.dim == piece.dim and not outer.squeezed:
                self._pieces[node] = piece._replace(
                    base=outer.base,
                    start=outer.start + piece.start,
                    stop=outer.start + piece.stop,
                )
        return self._pieces[node]

    def _direct(self, node: Node) -> Piece | None:
        op: Any = node.args[0] if node.target is operator.getitem else node
        known = (aten.slice.Tensor, aten.select.int) if op is node else SPLIT_OPS
        if not isinstance(op, Node) or op.target not in known or val(op) is None:
            return None
        base = get_arg_value(op, 0, "self")
        is_split = op.target in (aten.split.Tensor, aten.split_with_sizes.default)
        dim = get_arg_value(op, 2 if is_split else 1, "dim") or 0
        if not is_plain_tensor(base) or not is_plain_tensor(node):
            return None
        dim %= val(base).ndim
        size = val(base).shape[dim]
        if not isinstance(size, int):
            return None

        if op.target is aten.slice.Tensor:
            bounds = [
                get_arg_value(op, i, name)
                for i, name in enumerate(("start", "end", "step"), 2)
            ]
            if not all(b is None or isinstance(b, int) for b in bounds):
                return None
            start, stop, step = slice(*bounds).indices(size)
            if step != 1 or start > stop:
                return None
            return Piece(base, dim, start, stop, False)

        index: Any = get_arg_value(op, 2, "index") if op is node else node.args[1]
        if not isinstance(index, int):
            return None
        if not is_split:
            return Piece(base, dim, index % size, index % size + 1, True)
        if op not in self._offsets:
            sizes = [t.shape[dim] for t in val(op)]
            static = all(isinstance(s, int) for s in sizes)
            self._offsets[op] = [0, *itertools.accumulate(sizes)] if static else []
        if not (offsets := self._offsets[op]):
            return None
        index %= len(offsets) - 1
        return Piece(base, dim, offsets[index], offsets[index + 1], False)


class Emitter:
    """Inserts ATen calls, each with its `val`, in front of `anchor`."""

    def __init__(self, anchor: Node) -> None:
        self.anchor = anchor
        self.origin = anchor
        self.fake_mode = detect_fake_mode(val(anchor))

    def call(self, target: Callable[..., Any], *args: Any, **kwargs: Any) -> Node:
        graph = self.anchor.graph
        with graph.inserting_before(self.anchor):
            node = graph.call_function(target, args, kwargs)
        meta = self.origin.meta
        node.meta.update({key: meta[key] for key in _INHERITED_META if key in meta})
        with self.fake_mode, torch.no_grad():
            node.meta["val"] = target(*map_arg(args, val), **map_arg(kwargs, val))
        return node

    def sizes(self, node: Node) -> list[int | Node]:
        return [
            size if isinstance(size, int) else self.call(aten.sym_size.int, node, dim)
            for dim, size in enumerate(val(node).shape)
        ]

    def reshape(self, node: Node, sizes: Sequence[int | Node]) -> Node:
        return self.call(aten.reshape.default, node, list(sizes))

    def flatten(self, node: Node, dim: int) -> Node:
        """Merge `dim` with the dim after it."""
        sizes = self.sizes(node)
        a, b = sizes[dim : dim + 2]
        is_static = isinstance(a, int) and isinstance(b, int)
        merged = operator.mul(a, b) if is_static else self.call(operator.mul, a, b)
        return self.reshape(node, [*sizes[:dim], merged, *sizes[dim + 2 :]])

    def unflatten(self, node: Node, dim: int, count: int) -> Node:
        """Cut the static `dim` into `count` equal parts."""
        sizes = self.sizes(node)
        sizes[dim : dim + 1] = [count, val(node).shape[dim] // count]
        return self.reshape(node, sizes)

    def movedim(self, node: Node, source: int, destination: int) -> Node:
        if source == destination:
            return node
        order = [dim for dim in range(val(node).ndim) if dim != source]
        order.insert(destination, source)
        return self.call(aten.permute.default, node, order)

    def slice(self, node: Node, dim: int, start: int, stop: int) -> Node:
        if start == 0 and statically_known_true(val(node).shape[dim] == stop):
            return node
        return self.call(aten.slice.Tensor, node, dim, start, stop)

    def write_out(self, node: Node) -> Node:
        """A contiguous copy that the C++ backend does not inline into its users."""
        node = self.call(
            aten.clone.default, node, memory_format=torch.contiguous_format
        )
        strides = list(val(node).stride())
        if val(node).is_cpu and all(isinstance(stride, int) for stride in strides):
            node = self.call(inductor_prims.force_stride_order, node, strides)
        return node

    def copy_like(self, node: Node, like: Node) -> Node:
        """Copy `node` into new storage with the memory format of the cat `like`."""
        return self.call(
            aten.clone.default, node, memory_format=suggest_memory_format(val(like))
        )

    def cat_like(self, inputs: Sequence[Node], dim: int, like: Node) -> Node:
        """A cat with the strides of `like`, whatever strides the inputs suggest."""
        cat = self.call(aten.cat.default, list(inputs), dim)
        return cat if same_layout(val(cat), val(like)) else self.copy_like(cat, like)


def replace_and_erase(old: Node, new: Node) -> list[Node]:
    """Replace `old`, erase all that only it needed, and return the erased nodes."""
    old.replace_all_uses_with(new)
    erased, pending = [], [old]
    while pending:
        node = pending.pop()
        if node.users or node._erased or node.op != "call_function":
            continue
        # Attention counts as random, even without dropout.
        if node.is_impure(impure_random=False) or "unbacked_bindings" in node.meta:
            continue
        pending.extend(node.all_input_nodes)
        node.graph.erase_node(node)
        erased.append(node)
    return erased
