"""Carries ``meta["custom"]`` from a graph to the one that retracing it produces."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
import torch.fx.traceback as fx_traceback
from torch.export.graph_signature import ExportGraphSignature, InputKind
from torch.fx import GraphModule, Node
from torch.fx._custom_meta import copy_tag, has_tag, same_tag
from torch.fx._traced_meta import traced_meta, tracing_with_meta
from torch.fx.graph_module import _get_attr
from torch.fx.proxy import _COPY_META_FIELDS

from .node_origins import NodeOrigins


__all__ = [
    "CustomMetaCarrier",
    "decomposition_carries_custom_meta",
    "export_carries_custom_meta",
]

_MARK = "_retraced_node"
_DISABLED = "_torchdynamo_disable"
_RECORDED_AFRESH = {*_COPY_META_FIELDS, "stack_trace"} - {"from_node"}


def _graph_modules(root: torch.nn.Module) -> Iterator[tuple[str, Any]]:
    from torch.export.unflatten import (
        InterpreterModule,
        InterpreterModuleDispatcher,
        UnflattenedModule,
    )

    for path, module in root.named_modules(remove_duplicate=False):
        if isinstance(module, InterpreterModuleDispatcher):
            yield from ((path, call) for call in module.call_modules())
        elif isinstance(module, (GraphModule, InterpreterModule, UnflattenedModule)):
            yield path, module


def _placeholders(
    module: Any, signature: ExportGraphSignature | None
) -> tuple[list[Node], dict[str, Node]]:
    """The user inputs in order, and the lifted inputs by their qualified name."""
    nodes = module.graph.find_nodes(op="placeholder")
    if signature is None:
        return nodes, {}
    pairs = list(zip(signature.input_specs, nodes))
    user_inputs = [node for spec, node in pairs if spec.kind == InputKind.USER_INPUT]
    lifted = {
        spec.target or f"<{node.name}>": node  # An effect token has no target.
        for spec, node in pairs
        if spec.kind != InputKind.USER_INPUT
    }
    return user_inputs, lifted


def _calls_user_code(module: Any) -> bool:
    targets = (node.target for node in module.graph.nodes if node.op == "call_module")
    callees = (_get_attr(module, t) for t in targets if t != "_guards_fn")
    return not all(hasattr(m, "graph") or hasattr(m, "call_modules") for m in callees)


def _drop_internal_annotations(modules: Iterable[GraphModule]) -> None:
    """Drop the marks left by torch's own uses of ``torch._dynamo.disable``."""
    for module in modules:
        for node in module.graph.nodes:
            tag = node.meta.get("custom")
            if isinstance(tag, dict) and _DISABLED in tag:
                kept = {
                    k: v for k, v in tag.items() if not str(k).startswith(_DISABLED)
                }
                node.meta["custom"] = kept


class CustomMetaCarrier:
    """
    Puts the tag of each node of ``source`` on the nodes that stand for it after a
    retrace, and on no others::

        carrier = CustomMetaCarrier(source)
        with carrier.tracing():
            gm, signature, constants = trace(source)
        carrier.deliver(gm, signature, constants)

    Every tracer hands the tag of the running node to whatever nodes it makes. So
    the tracer is shown tags that also say which node they are on, and afterwards
    :class:`NodeOrigins` works out where the tags belong. A source without tags
    is traced as it is. Pass ``signature`` if its state is lifted.
    """

    def __init__(
        self, source: torch.nn.Module, signature: ExportGraphSignature | None = None
    ) -> None:
        self._source = source
        self._signature = signature
        self._modules = list(_graph_modules(source))
        self._nodes = list(
            dict.fromkeys(node for _, m in self._modules for node in m.graph.nodes)
        )
        owners = (*self._nodes, *(module for _, module in self._modules))
        self._tagged = any(has_tag(getattr(o, "meta", {})) for o in owners)

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        if not self._tagged:
            yield
            return
        # An unflattened module interprets its graphs. Its hierarchy and stack
        # traces are recorded afresh, so the trace must not copy those.
        unflattened = isinstance(self._source, torch.export.UnflattenedModule)
        hidden = _RECORDED_AFRESH if unflattened else ()
        metas = {}
        for index, node in enumerate(self._nodes):
            meta = {k: v for k, v in traced_meta(node).items() if k not in hidden}
            tag = meta.get("custom")
            meta["custom"] = {**(tag if isinstance(tag, dict) else {}), _MARK: index}
            metas[node] = meta
        with tracing_with_meta(metas), contextlib.ExitStack() as stack:
            if unflattened:
                stack.enter_context(fx_traceback.preserve_node_meta())
            yield

    def deliver(
        self,
        gm: GraphModule,
        signature: ExportGraphSignature,
        constants: Mapping[str, Any],
    ) -> None:
        modules = [module for _, module in _graph_modules(gm)]
        old_modules = {module.graph: module for _, module in self._modules}
        root = next((module for path, module in self._modules if not path), None)
        if root is not None and not any(map(_calls_user_code, old_modules.values())):
            _drop_internal_annotations(m for m in modules if m.graph not in old_modules)
        if not self._tagged:
            return
        running = {
            node: self._nodes[tag[_MARK]]
            for module in modules
            for node in module.graph.nodes
            if isinstance(tag := node.meta.get("custom"), dict) and _MARK in tag
        }
        origins = NodeOrigins(old_modules.values(), running)
        origins.match(
            gm.graph,
            None if root is None else root.graph,
            self._match_inputs(root, gm, signature, constants),
        )

        old_nodes = set(self._nodes)
        for node in {**running, **origins.nodes}:
            origin = origins.nodes.get(node)
            # A module that merely contains the source has annotations of its own.
            foreign = root is None and origin is None and node not in running
            if node in old_nodes or foreign:
                continue
            node.meta = dict(node.meta)
            traced = node.meta.pop("custom", None)
            if origin is None:
                continue
            tag = self._tag(node, origin, origins)
            if running.get(node) is origin and isinstance(tag, dict | None):
                # What the trace itself annotated, as a decomposition may.
                own = tag or {}
                added = {
                    k: v
                    for k, v in traced.items()
                    if k != _MARK and not (k in own and same_tag(own[k], v))
                }
                tag = {**own, **added} if added else tag
            if tag is not None:
                node.meta["custom"] = copy_tag(tag)

        for graph, old_graph in origins.graphs.items():
            meta = getattr(old_modules.get(old_graph), "meta", {})
            if "custom" in meta and graph is not old_graph:
                graph.owning_module.meta["custom"] = copy_tag(meta["custom"])

    @staticmethod
    def _tag(node: Node, origin: Node, origins: NodeOrigins) -> Any:
        """The tag of ``origin``, or else that of the call it was inlined from."""
        here = origins.graphs.get(node.graph)
        while node.op == "call_function" and not has_tag(origin.meta):
            callers = origins.callers(origin.graph)
            tags = [caller.meta.get("custom") for caller in callers]
            if here in (None, origin.graph) or not tags:
                break
            if not all(same_tag(tag, tags[0]) for tag in tags):
                break
            origin = callers[0]
        return traced_meta(origin).get("custom")

    def _state(self, name: str, constants: Mapping[str, Any]) -> Any:
        value: Any = self._source
        for attribute in name.split("."):
            value = getattr(value, attribute, None)
        return constants.get(name) if value is None else value

    def _match_inputs(
        self,
        root: Any,
        gm: GraphModule,
        signature: ExportGraphSignature,
        constants: Mapping[str, Any],
    ) -> dict[Node, Node]:
        old_inputs, by_name = (
            ([], {}) if root is None else _placeholders(root, self._signature)
        )
        by_value: dict[int, Node] = {}
        for path, module in self._modules:
            for node in module.graph.find_nodes(op="get_attr"):
                if has_tag(node.meta):
                    by_name.setdefault(f"{path}.{node.target}".lstrip("."), node)
                    by_value.setdefault(id(_get_attr(module, node.target)), node)

        inputs, lifted = _placeholders(gm, signature)
        matches = {name: by_name[name] for name in lifted if name in by_name}
        for name in lifted:
            # A tensor with several names may be lifted once, under any of them.
            if name not in matches and by_value:
                old = by_value.get(id(self._state(name, constants)))
                if old is not None and old not in matches.values():
                    matches[name] = old
        result = {lifted[name]: old for name, old in matches.items()}

        # Keyword arguments may come in another order, but keep their names.
        named = {str(old.target).lower(): old for old in old_inputs}
        if len(inputs) == len(old_inputs) and any(n.name not in named for n in inputs):
            return result | dict(zip(inputs, old_inputs))
        return result | {n: named[n.name] for n in inputs if n.name in named}


def export_carries_custom_meta(trace: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a function that traces ``mod`` to an ``ExportArtifact``."""

    @functools.wraps(trace)
    def wrapper(mod: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
        carrier = CustomMetaCarrier(mod)
        with carrier.tracing():
            artifact = trace(mod, *args, **kwargs)
        carrier.deliver(artifact.aten.gm, artifact.aten.sig, artifact.aten.constants)
        return artifact

    return wrapper


def decomposition_carries_custom_meta(trace: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a function that traces an ``ExportedProgram`` to another."""

    @functools.wraps(trace)
    def wrapper(ep: Any, *args: Any, **kwargs: Any) -> Any:
        carrier = CustomMetaCarrier(ep.graph_module, ep.graph_signature)
        with carrier.tracing():
            result = trace(ep, *args, **kwargs)
        carrier.deliver(result.graph_module, result.graph_signature, result.constants)
        return result

    return wrapper
