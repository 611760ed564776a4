"""Ordinary programs near the fixes to Inductor's operators."""

from parity_programs import Function, program, run_compiled, run_exported

import torch
import torch.nn.functional as F
from torch import nn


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

    return run_compiled(Function(forward), torch.arange(256.0).view(4, 64))


@program("export", "mixed_decompositions_keep_dtypes")
def decompose_norms_and_margin_loss():
    def forward(self, x):
        return F.soft_margin_loss(self.norms(x), x.sign())

    norms = nn.Sequential(nn.LayerNorm(4), nn.GroupNorm(2, 4), nn.BatchNorm1d(4).eval())
    return run_exported(
        Function(forward, norms=norms), lambda ep: ep.run_decompositions()
    )
