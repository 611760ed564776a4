from harness import (
    large,
    Model,
    OTHER,
    program,
    run_exported,
    saved_and_loaded,
    X,
)

import torch
from torch import nn
from torch.export import export, unflatten


@program(
    "export", "export_skips_idle_module_conversion", "strict_export_traces_autograd"
)
def strict_export_of_methods_and_flags():
    def forward(self, x):
        return self.linear.forward(x.requires_grad_(False).to(torch.float32))

    return run_exported(Model(forward, linear=nn.Linear(4, 4)), strict=True)


@program("export", "export_skips_idle_module_conversion")
def export_conversion_of_buffers():
    def forward(self, x):
        return self.norm.to(x.dtype)(x)

    norm = nn.BatchNorm1d(4, affine=False).eval()
    return run_exported(Model(forward, norm=norm))


@program("tracer", "keep_instance_norm_statistics", "no_grad_regions_keep_node_meta")
def decompose_norms_and_regions():
    def forward(self, x):
        with torch.no_grad():
            scale = x.abs().amax()
        return self.norm(x[None] / scale)

    norm = nn.InstanceNorm1d(3, track_running_stats=True).eval()
    return run_exported(Model(forward, norm=norm), lambda ep: ep.run_decompositions({}))


def with_buffers(forward, **buffers):
    model = Model(forward)
    for name, value in buffers.items():
        model.register_buffer(name, value, persistent=name != "scratch")
    return model


def run_twice(make, lower, to_module=lambda ep: ep.module(), **options):
    def step():
        ep = lower(export(make(), (X,), **options))
        module = to_module(ep)
        with torch.no_grad():
            return [module(OTHER), module(X), module.state_dict()], ep.graph_module

    return step


def running_mean():
    def forward(self, x):
        self.mean = 0.9 * self.mean + 0.1 * x
        self.scratch.copy_(x * 2)
        return x - self.mean + self.scratch

    return with_buffers(forward, mean=torch.zeros(3, 4), scratch=torch.zeros(3, 4))


@program(
    "export",
    "export_keeps_state_assignments",
    "export_forgets_lazy_buffers",
    "written_buffers_keep_requires_grad",
)
def export_running_mean():
    return run_twice(running_mean, lambda ep: ep)


def decomposed(ep):
    return ep.run_decompositions({})


@program(
    "export",
    "decomposition_keeps_needed_copies",
    "unflatten_writes_state_after_reads",
    "unflatten_keeps_buffers_tied",
    "functional_programs_detach_buffers",
)
def unflatten_decomposed_running_mean():
    return run_twice(running_mean, decomposed, unflatten)


@program(
    "export", "export_keeps_state_assignments", "strict_export_keeps_state_assignments"
)
def strict_export_of_table_that_follows_the_input():
    def forward(self, x):
        self.table = self.table.to(x.dtype)
        self.calls += 1
        return x + self.table[:3] * self.calls

    def make():
        table = torch.arange(32.0, dtype=torch.float64).view(8, 4)
        return nn.Sequential(with_buffers(forward, table=table, calls=torch.zeros(())))

    def step():
        ep = export(make(), (X,), strict=True)
        return [ep.module()(OTHER), ep.module()(X)], ep.graph_module

    return step


@program("export", "functional_programs_update_parameters")
def decompose_clamped_parameter():
    def forward(self, x):
        with torch.no_grad():
            self.gain.clamp_(max=1)
        return x * self.gain

    make = lambda: Model(forward, gain=nn.Parameter(torch.arange(4.0)))
    return run_twice(make, decomposed)


@program(
    "export",
    "decompose_mutated_shared_state",
    "load_keeps_buffers_tied",
    "state_in_containers_stays_state",
    "views_of_state_follow_their_base",
)
def decompose_and_load_tied_weights():
    weight = nn.Parameter(large())
    forward = lambda m, x: x * m.first[:3] + m.second[3:6] + m.offsets[0]
    model = Model(forward, first=weight, second=weight, offsets=[torch.ones(4)])
    return run_exported(model, lambda ep: saved_and_loaded(decomposed(ep)))


@program("export", "dead_code_keeps_mutating_regions")
def unflatten_no_grad_block():
    def forward(self, x):
        with torch.no_grad():
            peak = self.peak.copy_(torch.maximum(self.peak, x.max()))
        return x / peak

    make = lambda: with_buffers(forward, peak=torch.ones(()))
    return run_twice(make, lambda ep: ep, unflatten)


@program("export", "dead_code_keeps_norm_statistics")
def unflatten_batch_norm_in_training():
    make = lambda: Model(lambda m, x: m.norm(x), norm=nn.BatchNorm1d(4))
    return run_twice(make, lambda ep: ep, unflatten)


@program("export", "export_keeps_state_assignments")
def export_mask_built_on_first_use():
    def forward(self, x):
        if self.mask is None:
            self.mask = torch.ones(4, 4).tril()
            self.mask = self.mask.unsqueeze(0)
        return x @ self.mask

    make = lambda: nn.Sequential(with_buffers(forward, mask=None))
    return run_twice(make, lambda ep: ep)
