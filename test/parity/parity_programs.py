"""Ordinary programs that pass through the lines that the patches change.

Each is right on stock torch. A program sets up, and returns the step to measure, which
gives a result and the module whose graphs are counted.
"""

import copy
import io
import tempfile
from typing import NamedTuple

import numpy as np

import torch
from torch import nn
from torch._export.pass_base import _ExportPassBaseDeprecatedDoNotUse as Pass
from torch._higher_order_ops.out_dtype import out_dtype
from torch._higher_order_ops.scan import scan
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export import Dim, export, unflatten
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.passes.fake_tensor_prop import FakeTensorProp


class Program(NamedTuple):
    set_up: object
    group: str
    near: tuple


PROGRAMS = {}
X, OTHER = torch.linspace(-1, 2, 12).view(3, 4), torch.linspace(3, -2, 12).view(3, 4)


def program(group, *near):
    def register(set_up):
        PROGRAMS[set_up.__name__] = Program(set_up, group, near)
        return set_up

    return register


class Function(nn.Module):
    def __init__(self, function, **attributes):
        super().__init__()
        self.function = function
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x):
        return self.function(self, x)


def large():
    """64 MiB, so that one copy stands out."""
    return torch.rand(1 << 22, 4)


def run_exported(model, then=lambda ep: ep, **options):
    def step():
        ep = then(export(model, (X,), **options))
        return ep.module()(OTHER), ep.graph_module

    return step


def run_traced(function, **options):
    def step():
        gm = make_fx(function, **options)(X)
        return [gm(OTHER), gm(OTHER)], gm

    return step


def saved_and_loaded(ep):
    with tempfile.TemporaryDirectory() as folder:
        torch.export.save(ep, f"{folder}/program.pt2")
        return torch.export.load(f"{folder}/program.pt2")


def tagged(ep, tag):
    for index, node in enumerate(ep.graph.nodes):
        if node.op == "call_function":
            node.meta["custom"] = tag(index)
    return ep


def perceptron():
    return nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.LayerNorm(8), nn.Linear(8, 4))


def with_table():
    def forward(self, x):
        return self.layers(x) + self.table[:3] + self.weight[:3]

    weight = nn.Parameter(large())
    return Function(forward, layers=perceptron(), table=large(), weight=weight)


@program("tracer", "fake_mode_leaves_real_tensors_alone", "trace_shared_memory")
def export_loaded_table():
    with tempfile.NamedTemporaryFile() as file:
        torch.save(large(), file.name)
        table = torch.load(file.name, mmap=True)
    return run_exported(Function(lambda m, x: x + m.table[:3], table=table))


@program("tracer", "trace_shared_memory")
def trace_read_only_array():
    with tempfile.NamedTemporaryFile(suffix=".npy") as file:
        np.save(file.name, large().numpy())
        table = torch.from_numpy(np.load(file.name, mmap_mode="r"))
    return run_traced(lambda x: x + table[:3] * float(table.numpy()[0, 0]))


@program("tracer", "strict_export_lifts_arrays")
def compile_with_an_array():
    weights, graphs = np.arange(4, dtype=np.float32), []

    @torch.compile(backend=lambda gm, inputs: graphs.append(gm) or gm, fullgraph=True)
    def weigh(x):
        return x * torch.from_numpy(weights)

    return lambda: (weigh(X), graphs[-1])


@program("tracer", "constants_follow_writes")
def strict_export_of_literals():
    def forward(self, x):
        mean = torch.tensor([0.4, 0.5, 0.6, 0.7])
        return (x - mean) * float(np.sqrt(4.0)) + torch.as_tensor([1, 2, 3, 4])

    return run_exported(Function(forward), strict=True)


@program("tracer", "constants_follow_writes")
def branch_on_folded_constant():
    def function(x):
        count = torch.tensor([1.0])
        count[0] += 2
        return x.sin() if count.item() == 3 else x.cos()

    return run_traced(function)


@program("tracer", "tracing_restores_captured_state")
def trace_training_step():
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
    trace = run_traced(model)
    return lambda: ([(r := trace())[0], model.state_dict()], r[1])


@program("tracer", "tracing_restores_captured_state")
def trace_resumed_optimizer():
    weight = torch.zeros(3, 4)
    optimizer = torch.optim.SGD([weight], lr=0.1, momentum=0.9)
    weight.grad = X
    optimizer.step()
    torch.save(optimizer.state_dict(), file := io.BytesIO())
    optimizer.load_state_dict(torch.load(io.BytesIO(file.getvalue())))

    def function(gradient):
        weight.grad = gradient
        optimizer.step()
        return weight.clone()

    return run_traced(function)


@program("tracer", "trace_data_assignment")
def trace_data_idioms():
    linear = nn.Linear(4, 4)

    def function(x):
        linear.weight.data = linear.weight.data.to(x.dtype)
        return linear(x) + linear.bias.data.clamp(-0.1, 0.1)

    return run_traced(function)


@program("tracer", "trace_tensor_constructors")
def export_static_sizes_in_tensors():
    def forward(self, x):
        rows, size = torch.as_tensor(x.shape[0]), x.new_tensor(x.shape)
        return x[: int(rows) - 1, [0, x.shape[1] - 1]] / size

    return run_exported(Function(forward))


@program("tracer", "trace_tensor_constructors")
def export_dynamic_size_in_tensor():
    def forward(self, x):
        return x.new_ones(torch.tensor(x.shape[0]).item()) * torch.tensor([x.shape[0]])

    return run_exported(Function(forward), dynamic_shapes=({0: Dim.AUTO},))


@program("tracer", "control_flow_hides_constants", "lift_subgraph_constants")
def export_control_flow():
    def forward(self, x):
        y = torch.cond(x.sum() > 0, self.linear, torch.sin, (x,))
        return scan(lambda carry, row: (carry + row, carry * row), x[0] * 0, y)

    return run_exported(Function(forward, linear=nn.Linear(4, 4).requires_grad_(False)))


@program("tracer", "keep_instance_norm_statistics", "no_grad_regions_keep_node_meta")
def decompose_norms_and_regions():
    def forward(self, x):
        with torch.no_grad():
            scale = x.abs().amax()
        return self.norm(x[None] / scale)

    norm = nn.InstanceNorm1d(3, track_running_stats=True).eval()
    return run_exported(
        Function(forward, norm=norm), lambda ep: ep.run_decompositions({})
    )


@program("tracer", "cpu_attention_decomposition_keeps_layout")
def decompose_attention():
    def forward(self, x):
        heads = x[None, None]
        return nn.functional.scaled_dot_product_attention(heads, heads, heads).sum(1)

    return run_exported(Function(forward), lambda ep: ep.run_decompositions())


@program("tracer", "out_dtype_traces_with_promotion", "out_dtype_ignores_autocast")
def export_out_dtype():
    def forward(self, x):
        q = (x * 20).to(torch.int8)
        return out_dtype(torch.ops.aten.mm.default, torch.int32, q, q.t())

    return run_exported(Function(forward))


@program("steps", "copies_own_custom_meta", "graph_copy_keeps_placeholder_names")
def copy_with_objects_in_tags():
    owner = nn.Linear(4, 4)
    gm = tagged(export(perceptron(), (X,)), lambda i: {"owner": owner}).graph_module

    def step():
        graph = torch.fx.Graph()
        graph.output(graph.graph_copy(gm.graph, {}))
        copied = copy.deepcopy(gm)
        tags = [n.meta.get("custom", {}) for n in (*graph.nodes, *copied.graph.nodes)]
        return [tag.get("owner") is owner for tag in tags], copied

    return step


@program("steps", "retrace_keeps_custom_meta", "copies_own_custom_meta")
def decompose_with_tensor_in_tags():
    statistics = large()
    ep = tagged(export(perceptron(), (X,)), lambda i: {"statistics": statistics})

    def step():
        decomposed = ep.run_decompositions()
        return decomposed.module()(OTHER), decomposed.graph_module

    return step


@program(
    "steps",
    "save_keeps_custom_meta",
    "save_overlapping_tensors",
    "save_takes_verified_operators",
    "save_takes_compound_arguments",
    "save_takes_symbolic_subgraph_inputs",
    "load_takes_string_outputs",
    "load_returns_leaf_tensors",
)
def save_and_load():
    def tag_and_save(ep):
        next(iter(ep.graph.nodes)).meta["custom"] = {"quantize_to": torch.int8}
        return saved_and_loaded(tagged(ep, lambda i: {"handle": i}))

    return run_exported(with_table(), tag_and_save)


@program(
    "steps",
    "unflatten_and_module_copy_the_program",
    "unflatten_keeps_custom_meta",
    "unflatten_places_generated_nodes",
)
def unflatten_shared_module():
    model = Function(lambda m, x: m.act(m.act(m.inner(x)) + 1), inner=with_table())
    model.act = nn.Sigmoid()
    ep = tagged(export(model, (X,)), lambda i: {"handle": i})

    def step():
        module = unflatten(ep)
        return [module(OTHER), [name for name, _ in module.named_modules()]], module

    return step


@program("steps", "save_keeps_lazy_views")
def save_a_view_of_a_weight():
    linear = nn.Linear(4, 4)
    linear.bias = nn.Parameter(linear.weight.detach()[0])
    return run_exported(linear, saved_and_loaded)


@program("steps", "pass_keeps_builtin_kwargs")
def pass_over_sizes():
    model = Function(lambda self, x: x.reshape(x.shape[0] * 2, 2))
    return run_exported(
        model,
        lambda ep: ep._transform_do_not_use(Pass()),
        dynamic_shapes=({0: Dim.DYNAMIC},),
    )


@program("steps", "pass_keeps_input_guards")
def pass_refuses_a_call_of_a_module():
    gm = torch.fx.symbolic_trace(nn.Sequential(nn.ReLU()))
    next(iter(gm.graph.nodes)).meta["val"] = FakeTensorMode().from_tensor(X)

    def step():
        try:
            return Pass()(gm)
        except RuntimeError as error:
            return str(error).partition("\n")[0], gm

    return step


@program(
    "steps",
    "unflatten_tells_views_apart",
    "unflatten_copies_views_as_views",
)
def unflatten_views_of_flat_buffer():
    flat, linear = large(), nn.Linear(4, 4)
    linear.weight, linear.bias = nn.Parameter(flat[:4]), nn.Parameter(flat[4])
    ep = export(linear, (X,))
    return lambda: ((module := unflatten(ep))(OTHER), module)


@program(
    "steps",
    "pass_leaves_input_alone",
    "pass_keeps_names",
    "pass_keeps_metadata",
    "pass_visits_subgraphs",
    "pass_accepts_exported_targets",
    "pass_keeps_custom_object_calls",
)
def identity_pass():
    ep = export(with_table(), (X,))

    def step():
        transformed = ep._transform_do_not_use(Pass())
        return transformed.module()(OTHER), transformed.graph_module

    return step


@program(
    "steps",
    "fake_tensor_prop_leaves_state_alone",
    "fake_tensor_prop_rebinds_unbacked",
    "fake_tensor_prop_visits_subgraphs",
)
def propagate_fake_tensors():
    def forward(self, x):
        return self.inner(x)[: (self.rows + 1).item()]

    rows = nn.Parameter(torch.tensor(1), requires_grad=False)
    gm = torch.fx.symbolic_trace(Function(forward, inner=with_table(), rows=rows))
    mode = FakeTensorMode(allow_non_fake_inputs=True)
    return lambda: (list(FakeTensorProp(gm, mode).propagate(X).shape), gm)


def run_compiled(model, x):
    """Only the calls are measured, and the graph is the one that Inductor lowers."""
    graphs = []
    options = {"post_grad_custom_post_pass": graphs.append}
    ep = export(model.requires_grad_(False), (x,))
    package = torch._inductor.aoti_compile_and_package(ep, inductor_configs=options)

    def step():
        compiled = torch._inductor.aoti_load_package(package)
        result = compiled(x)
        strides = [list(tensor.stride()) for tensor in result]
        names = sorted(compiled.get_constant_fqns())
        return [result, strides, names], graphs[-1].owning_module

    return step


@program(
    "inductor",
    "aoti_example_values",
    "aoti_checks_constant_arguments",
    "aoti_keeps_small_weights",
    "aoti_named_model_writes_its_source",
    "aoti_named_models_link_together",
    "batch_siblings",
    "cat_consumer_bypass",
    "cat_keeps_dtype_and_layout",
    "cat_returns_new_storage",
    "cpu_small_kernels",
    "cpu_stack_temporaries",
    "load_serves_stacked_weights",
    "split_cat_simplification",
)
def compile_towers_and_skip_connection():
    def forward(self, x):
        pieces = [f(piece) for f, piece in zip(self.towers, x.split(2048, 1))]
        first, second = pieces[0].chunk(2, 1)
        return torch.cat(pieces, 1), self.head(torch.cat([second.relu(), first], 1))

    towers = nn.ModuleList(nn.Linear(2048, 2048) for _ in range(4))
    model = Function(forward, towers=towers, head=nn.Linear(2048, 4, bias=False))
    return run_compiled(model, torch.randn(2, 8192))
