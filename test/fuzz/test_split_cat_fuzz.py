# Owner(s): ["module: inductor"]
"""
Compares generated split/cat and sibling programs with eager, under each set of passes.

Most programs go through Dynamo or export, AOTAutograd and all FX passes, and the
final graph is then interpreted. FUZZ_EXAMPLES sets the number for each pass set.
"""

import contextlib
import copy
import functools
import itertools
import os
import tempfile
from unittest import mock

import pytest
from hypothesis import assume, given, HealthCheck, Phase, settings, strategies as st
from sibling_programs import sibling_programs
from split_cat_programs import BATCH, programs

import torch
from torch._dynamo.utils import counters
from torch._inductor import compile_fx, config, inductor_prims, small_op_tuning
from torch._inductor.virtualized import V
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.testing._internal.common_utils import run_tests, TestCase


pytestmark = pytest.mark.slow


EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", "50"))

PRE_GRAD_PASSES = [
    "remove_split_with_size_one_pass",
    "merge_getitem_cat_pass",
    "merge_splits_pass",
    "mutate_cat_pass",
    "split_cat_pass",
    "unbind_stack_pass",
    "split_cat_to_slices_pass",
    "unbind_cat_to_view_pass",
    "split_stack_to_cats_pass",
    "unbind_stack_to_slices_pass",
    "move_reshape_out_of_split_stack_pass",
]
ATEN_PASSES = [
    "split_cat_aten_pass",
    "select_cat_aten_pass",
    "unbind_stack_aten_pass",
    "move_view_after_cat_aten_pass",
]


def fuzz(examples, *strategies):
    return lambda test: settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )(given(*strategies)(test))


@st.composite
def options(draw, normalization, passes):
    """The passes in any order, as the first to fire hides a program from the rest."""
    random = draw(st.randoms(use_true_random=True))
    names = random.sample(passes, len(passes))
    if random.random() < 0.85:
        names = [normalization, *names]
    return {name: {"threshold_to_cat": 2} for name in names}


PRE_GRAD_OPTIONS = options("normalization_pass", PRE_GRAD_PASSES)
PER_PIECE_PROGRAMS = programs(per_piece_ops=(1, 2, 3), grad=False)


class GraphRunner(torch.fx.Interpreter):
    def call_function(self, target, args, kwargs):
        if getattr(target, "__name__", None) == "cat_slice_cat":
            # This lowering pattern only takes Inductor's IR.
            joined = torch.cat(args[0], 1)
            return torch.cat([joined, joined[:, : kwargs["size"]]], 1)
        if target is inductor_prims.force_stride_order and args[0].is_contiguous():
            return args[0]  # as its lowering does
        return super().call_function(target, args, kwargs)


class PostGrad:
    """
    Stands in for compile_fx_inner: runs its FX passes, but generates no code.
    Tracing takes most of the time, so one trace serves all of `pass_sets`.
    """

    def __init__(self, *pass_sets):
        self.pass_sets = pass_sets
        self.active = 0

    def __call__(self, gm, example_inputs, is_inference=False, **kwargs):
        with unset_fake_temporarily():
            graphs = [gm, *(copy.deepcopy(gm) for _ in self.pass_sets[1:])]
        for graph, passes in zip(graphs, self.pass_sets):
            compile_fx.view_to_reshape(graph)
            with torch.no_grad():
                fake_mode = compile_fx.fake_tensor_prop(graph, example_inputs)
            with (
                V.set_fake_mode(fake_mode),
                config.patch(post_grad_fusion_options=passes),
            ):
                compile_fx._recursive_post_grad_passes(graph, is_inference)

        def run(args):
            runner = GraphRunner(graphs[self.active])
            return runner.run(*args, enable_io_processing=False)

        run._boxed_call = True
        return run


def with_dynamo(program, module, backend):
    torch._dynamo.reset()
    dynamic = {"static": False, "batch": None, "all": True}[program.sizes]
    compiled = torch.compile(module, backend=backend, fullgraph=True, dynamic=dynamic)

    def run(*args):
        for arg in args:
            if program.sizes == "batch" and arg.ndim and arg.shape[0] == BATCH:
                torch._dynamo.maybe_mark_dynamic(arg, 0)
        return compiled(*args)

    return run


def export(program, module):
    args = program.arguments()
    batch = torch.export.Dim.AUTO(max=16)  # a bound lets matmuls be batched
    shapes = [
        [batch if size == BATCH else torch.export.Dim.STATIC for size in arg.shape]
        for arg in args
    ]
    dynamic = shapes if program.sizes == "batch" else None
    return torch.export.export(module, args, dynamic_shapes=dynamic)


class Rewritten(BaseException):
    """Leaves AOTInductor with the rewritten graph, before it generates code."""


def with_export(program, module):
    def inner_compile(gm, example_inputs, **kwargs):
        raise Rewritten(PostGrad({})(gm, example_inputs, **kwargs))

    exported = export(program, module).module()
    inputs = [node.meta["val"] for node in exported.graph.find_nodes(op="placeholder")]
    exported.graph.set_codegen(torch.fx.CodeGen())
    exported.recompile()
    try:
        compile_fx.compile_fx_aot(exported, inputs, inner_compile=inner_compile)
    except Rewritten as stop:
        (run,) = stop.args
    return lambda *args: run(args)


def with_aotinductor(program, module):
    with tempfile.TemporaryDirectory() as folder:
        path = torch._inductor.aoti_compile_and_package(
            export(program, module), package_path=f"{folder}/model.pt2"
        )
        return torch._inductor.aoti_load_package(path)


class Together(torch.nn.Module):
    """Several programs in one package, as most of a compile is a fixed cost."""

    def __init__(self, programs):
        super().__init__()
        self.members = torch.nn.ModuleList(program.module() for program in programs)

    def forward(self, arguments):
        return [member(*args) for member, args in zip(self.members, arguments)]


def sharing(tensors):
    return [
        a.numel() > 0
        and b.numel() > 0
        and a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()
        for a, b in itertools.combinations(tensors, 2)
    ]


def gradients(outputs, leaves):
    terms = [
        (out * torch.linspace(-1, 1, out.numel()).view(out.shape)).sum()
        for out in outputs
        if out.requires_grad
    ]
    leaves = [leaf for leaf in leaves if leaf.requires_grad]
    return terms and torch.autograd.grad(sum(terms), leaves, materialize_grads=True)


def batches(program):
    return [BATCH, 3] if program.sizes == "batch" else [BATCH]


def runs_in_eager(program):
    """The generator has run it forward, at one batch size."""
    module = program.module()
    try:
        for batch in batches(program):
            args = program.arguments(batch)
            gradients(module(*args), [*args, *module.parameters()])
    except RuntimeError:
        return False
    return True


class TestSplitCatFuzz(TestCase):
    def setUp(self):
        super().setUp()
        counters.clear()
        stack = contextlib.ExitStack()
        self.addCleanup(stack.close)
        stack.enter_context(config.patch(fx_graph_cache=False))
        stack.enter_context(torch._functorch.config.patch(enable_autograd_cache=False))
        stack.enter_context(torch._dynamo.config.patch(capture_scalar_outputs=True))
        stack.enter_context(torch._dynamo.config.patch(run_gc_after_compile=False))
        # The programs are too small for this to pay off.
        stack.enter_context(mock.patch.object(small_op_tuning, "MIN_BYPASSED_NUMEL", 0))

    def check(self, program, module, compiled):
        eager = program.module()
        for batch in batches(program):
            want_args, got_args = program.arguments(batch), program.arguments(batch)
            want, got = eager(*want_args), compiled(*got_args)
            close = {"atol": 1e-4, "rtol": 1e-4, "equal_nan": True}
            torch.testing.assert_close([*got, *got_args], [*want, *want_args], **close)
            self.assertEqual(sharing([*got, *got_args]), sharing([*want, *want_args]))
            if program.grad:
                torch.testing.assert_close(
                    gradients(got, [*got_args, *module.parameters()]),
                    gradients(want, [*want_args, *eager.parameters()]),
                    **close,
                )

    def check_post_grad(self, program, passes):
        assume(runs_in_eager(program))
        module, inner = program.module(), PostGrad({}, passes)
        backend = functools.partial(compile_fx.compile_fx, inner_compile=inner)
        compiled = with_dynamo(program, module, backend)
        for inner.active in (0, 1):
            self.check(program, module, compiled)

    def check_pre_grad(self, program, passes):
        assume(runs_in_eager(program))
        module = program.module()
        compiled = with_dynamo(program, module, compile_fx._recursive_pre_grad_passes)
        with config.patch(pre_grad_fusion_options=passes):
            self.check(program, module, compiled)

    def check_exported(self, program, passes, compiler=with_export):
        assume(runs_in_eager(program))
        module = program.module()
        with config.patch(pre_grad_fusion_options=passes):
            self.check(program, module, compiler(program, module))

    def assertFired(self, *names):
        self.assertEqual([name for name in names if not counters["inductor"][name]], [])

    def test_default_and_aten_passes(self):
        @fuzz(
            EXAMPLES,
            programs(sees_offsets=True),
            options("normalization_aten_pass", ATEN_PASSES),
        )
        def run(program, passes):
            self.check_post_grad(program, passes)

        run()
        self.assertFired("scmerge_cat_removed", "split_cat_aten_pass")

    def test_pre_grad_passes(self):
        @fuzz(EXAMPLES, programs(per_piece_ops=(0, 0, 0, 0, 1)), PRE_GRAD_OPTIONS)
        def run(program, passes):
            self.check_pre_grad(program, passes)

        run()
        self.assertFired("normalization_pass", "unbind_stack_pass")

    def test_after_export(self):
        @fuzz(10 + EXAMPLES // 6, PER_PIECE_PROGRAMS, PRE_GRAD_OPTIONS)
        def run(program, passes):
            self.check_exported(program, passes)

        run()
        self.assertFired("scmerge_cat_removed")

    def test_siblings_under_torch_compile(self):
        @fuzz(EXAMPLES // 2, sibling_programs())
        def run(program):
            self.check_post_grad(program, {})

        run()
        self.assertFired("batch_siblings", "scmerge_matmuls_batched")

    def test_siblings_after_export(self):
        @fuzz(EXAMPLES // 2, sibling_programs(grad=False))
        def run(program):
            self.check_exported(program, {})

        run()
        self.assertFired("batch_siblings", "scmerge_matmuls_batched")

    def test_siblings_in_aotinductor(self):
        static = sibling_programs(grad=False).filter(lambda p: p.sizes == "static")

        @fuzz(1 + EXAMPLES // 60, st.tuples(*[static] * 6))
        def run(programs):
            got_args, want_args = ([p.arguments() for p in programs] for _ in range(2))
            exported = torch.export.export(Together(programs), (got_args,))
            with tempfile.TemporaryDirectory() as folder:
                path = torch._inductor.aoti_compile_and_package(
                    exported, package_path=f"{folder}/model.pt2"
                )
                got_args = [program.arguments() for program in programs]
                got = torch._inductor.aoti_load_package(path)(got_args)
            want = Together(programs)(want_args)
            self.assertEqual((got, got_args), (want, want_args), atol=1e-3, rtol=1e-3)

        run()
        self.assertFired("batch_siblings")

    def test_aotinductor(self):
        @fuzz(1 + EXAMPLES // 500, PER_PIECE_PROGRAMS, PRE_GRAD_OPTIONS)
        def run(program, passes):
            self.check_exported(program, passes, with_aotinductor)

        run()


if __name__ == "__main__":
    run_tests()
