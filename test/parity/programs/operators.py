from harness import (
    Model,
    program,
    run_compiled,
    X,
)

import torch


@program(
    "inductor",
    "aoti_checks_guards",
    "assertion_messages_compile",
    "noop_arithmetic_returns_new_tensor",
    "reinplacing_returns_new_tensor",
)
def compile_cache_update_with_unit_gain():
    def forward(self, x):
        torch._assert_async(x.isfinite().all(), "not finite")
        self.cache.index_copy_(0, self.rows, x * 1.0)
        return [self.cache.sum(0) * torch.ones(4), self.cache[:3] + 1]

    model = Model(forward, rows=torch.arange(3))
    model.register_buffer("cache", torch.zeros(1 << 22, 4))
    return run_compiled(model, X)


@program(
    "inductor",
    "any_keeps_uint8",
    "aoti_pooling_keeps_sizes_dynamic",
    "as_strided_reads_base_storage",
    "as_strided_scatter_follows_layout",
    "byte_reductions_skip_unused_lanes",
    "clamp_takes_wide_bounds",
    "floor_division_is_exact",
    "ldexp_promotes_dtypes",
    "narrow_aranges_wrap",
    "narrow_integers_wrap_in_cpp",
    "vector_remainder_is_exact",
)
def compile_image_statistics():
    def forward(self, x):
        pixels = x.clamp(0, 255).byte()
        windows = (x + 1).view(-1).as_strided((3, 8), (4, 1))
        return [
            pixels.clamp(16, 235).amax(1),
            (pixels > 100).any(1),
            (pixels.short() - torch.arange(64).short()).abs(),
            torch.ldexp(x // 16, x % 4),
            x[:3, :32] % 4,
            torch.nn.functional.adaptive_avg_pool2d(x[None], (2, 8)),
            windows * 2,
            x.as_strided_scatter(windows, (3, 8), (64, 1)),
        ]

    return run_compiled(Model(forward), torch.arange(256.0).view(4, 64))
