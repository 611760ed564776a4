"""What a retracing pass and FakeTensorProp owe to any exported program."""

import math
import os
import re

from helpers import save_and_load

import torch
from torch._export.pass_base import _ExportPassBaseDeprecatedDoNotUse as Pass
from torch._subclasses.fake_tensor import FakeTensorMode, maybe_get_fake_mode
from torch.fx.experimental.symbolic_shapes import resolve_unbacked_bindings, ShapeEnv
from torch.fx.passes.fake_tensor_prop import FakeTensorProp
from torch.utils import _pytree as pytree


aten = torch.ops.aten

LONG_RUN = int(os.environ.get("FUZZ_EXAMPLES", "0"))
STAGES = ("exported", "decomposed", "loaded", "decomposed_and_loaded")


def at_stage(ep, stage):
    if "decomposed" in stage:
        ep = ep.run_decompositions()
    return save_and_load(ep) if "loaded" in stage else ep


def all_nodes(gm):
    for path, module in gm.named_modules():
        if isinstance(module, torch.fx.GraphModule):
            for node in module.graph.nodes:
                yield f"{path}:{node.name}", node


def fake_modes(gm):
    values = pytree.tree_leaves([node.meta.get("val") for _, node in all_nodes(gm)])
    return {maybe_get_fake_mode(value) for value in values} - {None}


def describe_stride(stride):
    # Equal strides have several spellings, such as 8 and Min(8, 8 * s0).
    hint = stride.node.hint if isinstance(stride, torch.SymInt) else None
    return str(stride if hint is None else hint)


def describe_value(value):
    def describe(leaf):
        if not isinstance(leaf, torch.Tensor):
            return str(leaf)
        # The stride of a dimension of size 1 means nothing.
        dims = zip(map(str, leaf.shape), map(describe_stride, leaf.stride()))
        return f"{leaf.dtype} {[d[0] if d[0] == '1' else d for d in dims]}"

    return [describe(leaf) for leaf in pytree.tree_leaves(value) if leaf is not None]


def describe_values(gm):
    return {
        name: describe_value(node.meta.get("val"))
        for name, node in all_nodes(gm)
        if node.op in ("placeholder", "call_function")
        and node.meta.get("val") is not None
    }


def describe_module(gm):
    description = {"state": list(gm.state_dict())}
    for name, node in all_nodes(gm):
        description[name] = node.format_node()
        for key, value in node.meta.items():
            if key == "unbacked_bindings" and value:
                shape_env = next(iter(fake_modes(gm))).shape_env
                value = resolve_unbacked_bindings(shape_env, value)
            elif key == "val" and re.search("_nesting|_dual_level", node.name):
                continue  # The level of a transform, which export does not always record.
            elif key in ("val", "example_value", "eager_input_vals"):
                value = describe_value(value)
            if value and node.op != "output":
                description[f"{name} {key}"] = str(value)
        if node.op == "placeholder":
            value = node.meta.get("val")
            description[f"{name} grad"] = getattr(value, "requires_grad", None)
    return description


def describe_program(ep):
    tensors = {**ep.state_dict, **ep.constants}
    return {
        **describe_module(ep.graph_module),
        "signature": str(ep.graph_signature),
        "module calls": str(ep.module_call_graph),
        "ranges": {str(k): str(v) for k, v in ep.range_constraints.items()},
        "guards": list(ep._guards_code),
        "tensors": {
            k: str(v.tolist()) for k, v in tensors.items() if torch.is_tensor(v)
        },
    }


def assert_same(got, want, what):
    keys = {**want, **got}
    changes = [(k, want.get(k), got.get(k)) for k in keys if want.get(k) != got.get(k)]
    assert not changes, f"{what} (key, before, after): {changes[:4]}"


def run(module, args, kwargs):
    """The outputs, inputs and buffers after one call, which is then undone."""
    args, kwargs = pytree.tree_map_only(torch.Tensor, torch.clone, (args, kwargs))
    state = [
        tensor
        for child in module.modules()
        for tensor in (*child._buffers.values(), *vars(child).values())
        if torch.is_tensor(tensor)
    ]
    saved = [tensor.clone() for tensor in state]
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        outputs = module(*args, **kwargs)
        buffers = [buffer for _, buffer in sorted(module.named_buffers())]
        results = [
            leaf.clone() if torch.is_tensor(leaf) else leaf
            for leaf in pytree.tree_leaves((outputs, args, buffers))
            if isinstance(leaf, (torch.Tensor, int, float))
        ]
        for tensor, value in zip(state, saved):
            tensor.copy_(value)
    return results


class SinToCos(Pass):
    """Replaces every sin with other operators, and drops every ``* 1``."""

    def call_operator(self, op, args, kwargs, meta):
        if op is aten.mul.Tensor and isinstance(args[1], int) and args[1] == 1:
            return args[0]
        if op is not aten.sin.default:
            return super().call_operator(op, args, kwargs, meta)
        shifted = super().call_operator(
            aten.sub.Tensor, (args[0], math.pi / 2), {}, meta
        )
        return super().call_operator(aten.cos.default, (shifted,), {}, meta)


def check_identity_pass(ep, args, kwargs, want):
    before, modes = describe_program(ep), fake_modes(ep.graph_module)
    rng = torch.get_rng_state()
    new = ep._transform_do_not_use(Pass())
    module = ep.module()
    module_before = describe_module(module)
    new_module = Pass()(module).graph_module

    assert torch.equal(rng, torch.get_rng_state()), "a real kernel drew numbers"
    assert_same(describe_program(ep), before, "the input program changed")
    assert_same(describe_program(new), before, "the new program differs")
    assert_same(describe_module(module), module_before, "the input module changed")
    new_description = describe_module(new_module)
    kept = {key: new_description.get(key) for key in module_before}
    assert_same(kept, module_before, "the new module differs")
    if modes:
        assert fake_modes(new.graph_module) == fake_modes(new_module) == modes
    for result in (new.module(), new_module):
        torch.testing.assert_close(run(result, args, kwargs), want, equal_nan=True)
    return new


def check_rewriting_pass(ep, args, kwargs, want, tolerance):
    before = describe_program(ep)
    new = ep._transform_do_not_use(SinToCos())
    assert_same(describe_program(ep), before, "the input program changed")
    left = [
        n for n, node in all_nodes(new.graph_module) if node.target is aten.sin.default
    ]
    assert not left, f"the pass never reached {left}"
    got = run(new.module(), args, kwargs)
    torch.testing.assert_close(
        got, want, equal_nan=True, atol=tolerance, rtol=tolerance
    )
    return new


def check_propagation(ep):
    gm = ep.graph_module
    inputs = [node.meta["val"] for node in gm.graph.find_nodes(op="placeholder")]
    modes, before = fake_modes(gm), describe_values(gm)
    tensors, inputs_before = describe_program(ep)["tensors"], describe_value(inputs)
    for mode in modes:
        with torch._dispatch.python.enable_python_dispatcher():
            FakeTensorProp(gm, mode).propagate_dont_convert_inputs(*inputs)
        after = describe_values(gm)
        assert_same({k: after[k] for k in before}, before, "values changed")
    assert describe_value(inputs) == inputs_before
    assert describe_program(ep)["tensors"] == tensors


def check_propagation_in_new_mode(ep, args, kwargs):
    module = ep.module()
    tensors = describe_program(ep)["tensors"]
    mode = FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True)
    flat_args = pytree.tree_leaves(ep._get_flat_args_with_check(args, kwargs)[0])
    FakeTensorProp(module, mode).propagate(*flat_args)
    assert fake_modes(module) <= {mode}, "stale values are left"
    assert describe_program(ep)["tensors"] == tensors


def check_contract(ep, args, kwargs=None, tolerance=1e-4):
    kwargs = kwargs or {}
    want = run(ep.module(), args, kwargs)
    same = check_identity_pass(ep, args, kwargs, want)
    rewritten = check_rewriting_pass(same, args, kwargs, want, tolerance)
    check_propagation(ep)
    check_propagation_in_new_mode(ep, args, kwargs)
    return rewritten
