"""What several tests share. `torch-patches export` copies each into the tests that use it.

So a helper is a function or a class, needs only torch, and uses only those above it.
"""

import collections
import io
import tempfile
from pathlib import Path

import torch


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Variadic(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


class Chunked(torch.nn.Module):
    """Branches on its input's size, which leaves a guard."""

    def forward(self, x):
        return x * 2 if x.shape[0] % 4 == 0 else x * 3


class Holder(torch.nn.Module):
    """Holds the tensors as buffers, parameters or plain attributes."""

    def __init__(self, kind, tensors):
        super().__init__()
        self.names = [f"t{index}" for index in range(len(tensors))]
        for name, tensor in zip(self.names, tensors):
            if kind == "parameter":
                tensor = torch.nn.Parameter(tensor, requires_grad=False)
            setattr(self, name, torch.nn.Buffer(tensor) if kind == "buffer" else tensor)

    def forward(self, x):
        return [x * getattr(self, name) for name in self.names]


class ImaginaryPart(Holder):
    def forward(self, x):
        return x * self.t0.imag


class Accumulator(torch.nn.Module):
    def __init__(self, total, persistent):
        super().__init__()
        self.register_buffer("total", total, persistent=persistent)

    def forward(self, x):
        return self.total.add_(x) * 2


class Stateful(torch.nn.Module):
    def __init__(self, step, dtype=torch.float32):
        super().__init__()
        self.step = step
        self.register_buffer("a", torch.ones(2, 2, dtype=dtype))
        self.register_buffer("b", torch.full((2, 2), 2, dtype=dtype))

    def forward(self, x):
        return self.step(self, x)


def three_calls(module):
    x = torch.tensor([[0.5, 1.25], [2.75, -4.5]])
    return [module(x * call) for call in (1, 2, 3)], dict(module.named_buffers())


def all_nodes(gm):
    modules = (m for m in gm.modules() if isinstance(m, torch.fx.GraphModule))
    return [node for module in modules for node in module.graph.nodes]


def call_on_number(target, **kwargs):
    graph = torch.fx.Graph()
    number = graph.placeholder("number")
    number.meta["val"] = 2.718
    graph.output(graph.call_function(target, (number,), kwargs))
    return torch.fx.GraphModule({}, graph)


def save_and_load(ep):
    file = io.BytesIO()
    torch.export.save(ep, file)
    file.seek(0)
    return torch.export.load(file)


class SizeChecks:
    """Exports from the first inputs, and compares with eager on all of them."""

    def check(self, function, dims, *calls, strict=False, dim=None):
        """`dims` has the dynamic axes of each input. A tuple in a call is a shape."""
        calls = [
            tuple(torch.randn(x) if isinstance(x, tuple) else x for x in call)
            for call in calls
        ]
        dim = dim or torch.export.Dim.DYNAMIC
        shapes = (tuple(dict.fromkeys(axes, dim) for axes in dims),)
        model = Variadic(function)
        ep = torch.export.export(model, calls[0], dynamic_shapes=shapes, strict=strict)
        for module in (ep.module(), ep.run_decompositions().module()):
            for call in calls:
                self.assertEqual(module(*call), function(*call), atol=1e-4, rtol=1e-4)
        return ep


def package(program):
    with tempfile.TemporaryDirectory() as folder:
        path = torch._inductor.aoti_compile_and_package(
            program, package_path=f"{folder}/model.pt2"
        )
        return torch._inductor.aoti_load_package(path)


def sources(name, model, *args):
    """The C++ wrapper of a model that is compiled under a name."""
    options = {
        "aot_inductor.package": True,
        "aot_inductor.package_cpp_only": True,
        "aot_inductor.precompile_headers": False,
        "aot_inductor.model_name_for_generated_files": name,
    }
    module = torch.export.export(model, args).module()
    files = map(str, torch._inductor.aot_compile(module, args, options=options))
    return "".join(Path(f).read_text() for f in files if f.endswith("wrapper.cpp"))


def final_graph_backend(gm, inputs, seen=lambda gm: None):
    """A backend that runs the graph that Inductor's passes leave, and compiles no C++."""
    from torch._functorch.aot_autograd import make_boxed_func
    from torch._inductor import compile_fx
    from torch._inductor.virtualized import V

    def inner_compile(gm, inputs, is_inference=False, **kwargs):
        compile_fx.view_to_reshape(gm)
        with V.set_fake_mode(compile_fx.fake_tensor_prop(gm, inputs)):
            compile_fx._recursive_post_grad_passes(gm, is_inference)
        seen(gm)
        return make_boxed_func(gm)

    return compile_fx.compile_fx(gm, inputs, inner_compile=inner_compile)


def rewritten(f, *args, dynamic=False):
    """Returns the result of `f` from its final FX graph, and that graph's op counts."""
    ops = collections.Counter()

    def count(gm):
        targets = (node.target for node in all_nodes(gm))
        overloads = (t for t in targets if isinstance(t, torch._ops.OpOverload))
        ops.update(str(overload).split(".")[-2] for overload in overloads)

    def backend(gm, inputs):
        return final_graph_backend(gm, inputs, count)

    torch._dynamo.reset()
    with torch.no_grad(), torch._inductor.config.patch(fx_graph_cache=False):
        with torch._functorch.config.patch(enable_autograd_cache=False):
            compiled = torch.compile(
                f, backend=backend, fullgraph=True, dynamic=dynamic
            )
            return compiled(*args), ops


def scmerge(*names):
    counters = torch._dynamo.utils.counters["inductor"]
    return [counters[f"scmerge_{name}"] for name in names]


class PreGradChecks:
    """Compares an opt-in pre-grad pass with eager, and counts how often it fired."""

    def check(self, which, f, *args, fires=1, normalize=True):
        from torch._inductor.fx_passes.pre_grad import pre_grad_passes

        name, counter = which
        options = {name: {"threshold_to_cat": 2}}
        if normalize:
            options["normalization_pass"] = {}
        args = [torch.randn(a) if isinstance(a, tuple) else a for a in args]
        copies = [a.clone() for a in args]
        counters = torch._dynamo.utils.counters
        counters.clear()
        torch._dynamo.reset()
        with torch._inductor.config.patch(pre_grad_fusion_options=options):
            got = torch.compile(f, backend=pre_grad_passes, fullgraph=True)(*args)
        want = f(*copies)
        for arg in args:
            arg.zero_()
        self.assertEqual(got, want, exact_dtype=True)
        self.assertEqual(got.stride(), want.stride())
        self.assertEqual(counters["inductor"][counter], fires, msg=name)


class PostGradChecks:
    """Compares an opt-in post-grad pass with eager, and counts how often it fired."""

    def check(self, name, f, *shapes, fires=1, dynamic=False):
        args = [torch.randn(shape) for shape in shapes]
        options = {"normalization_aten_pass": {}, name: {"threshold_to_cat": 3}}
        counters = torch._dynamo.utils.counters
        counters.clear()
        torch._dynamo.reset()
        with torch._inductor.config.patch(
            post_grad_fusion_options=options, fx_graph_cache=False
        ):
            with torch._functorch.config.patch(enable_autograd_cache=False):
                got = torch.compile(f, backend=final_graph_backend, dynamic=dynamic)(
                    *args
                )
        want = f(*args)
        for arg in args:
            arg.zero_()
        self.assertEqual(got, want)
        self.assertEqual(counters["inductor"][name], fires)
