"""Visit the subgraphs of a higher-order operator, with the inputs it gives them.

Only an operator knows how it calls its subgraphs, and its fake kernel shows it:
the kernel is given stand-ins that hand each call to a visitor. ``_DECLARED_INPUTS``
covers the kernels that skip a subgraph or run it on specialized inputs.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import torch
from torch._C._functorch import is_functorch_wrapped_tensor
from torch._higher_order_ops.utils import first_slice_copy
from torch._ops import HigherOrderOperator
from torch._subclasses.fake_tensor import is_fake
from torch.fx import GraphModule, Interpreter, traceback as fx_traceback
from torch.fx.node import map_aggregate
from torch.fx.passes._fake_values import FakeInterpreter, recorded_copy, snapshot_fake
from torch.fx.passes._unbacked_symbols import NewSymbols, shape_env_of, unbacked_symbol
from torch.utils import _pytree as pytree


class Visited(NamedTuple):
    """The graph that takes a subgraph's place, and what it returned (or None)."""

    subgraph: GraphModule
    outputs: Any


Visitor = Callable[[GraphModule, Sequence[Any]], Visited]
_Calls = list[tuple[Any, Sequence[Any]]]


def _subgraphs(*args: Any) -> list[GraphModule]:
    return [leaf for leaf in pytree.tree_leaves(args) if isinstance(leaf, GraphModule)]


def _recorded_inputs(subgraph: GraphModule) -> list[Any]:
    return [n.meta.get("val") for n in subgraph.graph.find_nodes(op="placeholder")]


def _while_loop_inputs(
    mode: Any, cond_fn: Any, body_fn: Any, carried: Any, additional: Any, *_: Any
) -> _Calls:
    def any_iteration(first: Any, recorded: Any) -> Any:
        if isinstance(first, torch.Tensor):
            return first.clone()
        if not isinstance(first, (int, torch.SymInt)) or mode.shape_env is None:
            return first
        if unbacked_symbol(recorded) is not None:
            if shape_env_of(recorded) is mode.shape_env:
                return recorded
        with mode.shape_env.ignore_fresh_unbacked_symbols():
            return mode.shape_env.create_unbacked_symint()

    return [
        (fn, [*map(any_iteration, carried, _recorded_inputs(fn)), *additional])
        for fn in (cond_fn, body_fn)
        if isinstance(fn, GraphModule)
    ]


def _associative_scan_inputs(
    mode: Any, combine_fn: Any, xs: Any, additional: Any
) -> _Calls:
    return [(combine_fn, [*map(first_slice_copy, [*xs, *xs]), *additional])]


def _flex_attention_inputs(mode: Any, query: torch.Tensor, *args: Any) -> _Calls:
    score_mod, block_mask = args[2:4]
    score_buffers, mask_buffers, *_ = *args[6:], (), ()
    indices = [query.new_zeros((), dtype=torch.int) for _ in range(4)]
    return [
        (score_mod, [query.new_zeros(()), *indices, *score_buffers]),
        (block_mask[-1], [*indices, *mask_buffers]),
    ]


def _operand_inputs(mode: Any, subgraph: Any, *operands: Any) -> _Calls:
    return [(subgraph, operands)]


_DECLARED_INPUTS: dict[str, Callable[..., _Calls]] = {
    "associative_scan": _associative_scan_inputs,
    "flex_attention": _flex_attention_inputs,
    "tag_activation_checkpoint": _operand_inputs,
    "while_loop": _while_loop_inputs,
    "while_loop_stack_output": _while_loop_inputs,
}

# Their graph only describes code that is already compiled.
_DELEGATES = ("aoti_call_delegate", "executorch_call_delegate")


class _StandIn(GraphModule):
    """Looks like ``subgraph`` to an operator, but runs ``call``."""

    def __init__(self, subgraph: GraphModule, call: Callable[..., Any]) -> None:
        self.__dict__.update(subgraph.__dict__, forward=call, _boxed_call=False)


def _isolated(value: Any) -> Any:
    # A body may run for any iteration or not at all, so it shares no known value
    # and no memoized symbol with its caller.
    if is_fake(value) and not is_functorch_wrapped_tensor(value):
        return snapshot_fake(value)
    return value


@contextmanager
def _tracking_new_symbols(shape_env: Any) -> Iterator[None]:
    # Kernels discard the symbols that a subgraph allocates, but its nodes bind them.
    # Those that are pending already are the operator's to bind.
    if shape_env is None:
        yield
        return
    ignoring = shape_env._ignore_fresh_unbacked_symbols_set(False)
    pending = shape_env.pending_fresh_unbacked_symbols[:]
    try:
        yield
    finally:
        shape_env.pending_fresh_unbacked_symbols[:] = pending
        shape_env._ignore_fresh_unbacked_symbols_set(ignoring)


class SubgraphCalls:
    """Runs higher-order operators in ``mode``, visiting each of their subgraphs once."""

    def __init__(self, mode: Any, visitor: Visitor) -> None:
        self._mode = mode
        self._shape_env = mode.shape_env if mode else None
        self._visitor = visitor
        self.visited: dict[GraphModule, GraphModule] = {}

    def run(self, op: HigherOrderOperator, args: Any, kwargs: dict[str, Any]) -> Any:
        subgraphs = _subgraphs(args, kwargs)
        if not subgraphs or op.name() in _DELEGATES:
            return op(*args, **kwargs)

        if declared_inputs := _DECLARED_INPUTS.get(op.name()):
            for subgraph, inputs in declared_inputs(self._mode, *args):
                if subgraph in subgraphs and subgraph not in self.visited:
                    self._visit(subgraph, [_isolated(x) for x in inputs])

        # An operator without kernels, such as wrap_with_autocast, just calls its body.
        inline = not op.py_kernels and not op.python_key_table
        args, kwargs = map_aggregate((args, kwargs), partial(self._stand_in, inline))
        # Autograd kernels trace their subgraphs, and add nothing to the metadata.
        # While metadata is preserved, some operators interpret a graph and never
        # call it.
        with (
            nullcontext() if inline else torch._C._AutoDispatchBelowAutograd(),
            fx_traceback.preserve_node_meta(False),
        ):
            result = op(*args, **kwargs)

        self.visit_as_recorded(subgraphs)
        return result

    def visit_as_recorded(self, args: Any) -> None:
        """Visit the subgraphs in ``args`` that no kernel ran, on their own inputs."""
        for subgraph in _subgraphs(args):
            placeholders = subgraph.graph.find_nodes(op="placeholder")
            if subgraph not in self.visited and all(
                "val" in node.meta or not node.users for node in placeholders
            ):
                inputs = recorded_copy(self._mode, _recorded_inputs(subgraph))
                self._visit(subgraph, inputs)

    def _stand_in(self, inline: bool, arg: Any) -> Any:
        if not isinstance(arg, GraphModule):
            return arg
        if arg in self.visited:
            return self.visited[arg]
        return _StandIn(arg, partial(self._call, arg, inline))

    def _visit(self, subgraph: GraphModule, inputs: Sequence[Any]) -> Any:
        with _tracking_new_symbols(self._shape_env):
            self.visited[subgraph], outputs = self._visitor(subgraph, inputs)
        return outputs

    def _call(
        self, subgraph: GraphModule, inline: bool, /, *args: Any, **kwargs: Any
    ) -> Any:
        names = [node.target for node in subgraph.graph.find_nodes(op="placeholder")]
        inputs = [*args, *(kwargs[n] for n in names[len(args) :] if n in kwargs)]
        if subgraph not in self.visited:
            new_symbols = NewSymbols(self._shape_env)
            outputs = self._visit(
                subgraph, inputs if inline else [_isolated(x) for x in inputs]
            )
            # Symbols that are bound in the subgraph must not leave it, unless it is
            # inline, so the kernel gets a run of its own.
            if outputs is not None and (inline or not new_symbols.allocated()):
                return outputs
        return Interpreter(self.visited[subgraph]).run(*inputs)


class SubgraphInterpreter(FakeInterpreter):
    """Runs the subgraphs of higher-order operators node by node too."""

    _subgraph_calls: SubgraphCalls | None = None

    def run(self, *args: Any, **kwargs: Any) -> Any:
        self._subgraph_calls = SubgraphCalls(self._mode, self._run_subgraph)
        return super().run(*args, **kwargs)

    def call_function(self, target: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if self._subgraph_calls and isinstance(target, HigherOrderOperator):
            return self._subgraph_calls.run(target, args, kwargs)
        return super().call_function(target, args, kwargs)

    def _run_subgraph(self, subgraph: GraphModule, inputs: Sequence[Any]) -> Visited:
        # A subgraph is part of this run: a new interpreter would start a new epoch.
        nested = copy.copy(self)
        Interpreter.__init__(nested, subgraph)
        return Visited(subgraph, Interpreter.run(nested, *inputs))
