from harness import Model, perceptron, program, run_exported

import torch
import torch.nn.functional as F
from torch import nn


@program("export", "composite_ops_keep_autocast")
def decompose_autocast_region():
    def forward(self, x):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            hidden = self.body(x).flatten().view(3, 4)
            return torch.vstack([hidden.softmax(1), x]).float()

    model = Model(forward, body=perceptron())
    return run_exported(model, lambda ep: ep.run_decompositions({}))


@program("export", "mixed_decompositions_keep_dtypes")
def decompose_norms_and_margin_loss():
    def forward(self, x):
        return F.soft_margin_loss(self.norms(x), x.sign())

    norms = nn.Sequential(nn.LayerNorm(4), nn.GroupNorm(2, 4), nn.BatchNorm1d(4).eval())
    return run_exported(Model(forward, norms=norms), lambda ep: ep.run_decompositions())


@program("tracer", "cpu_attention_decomposition_keeps_layout")
def decompose_attention():
    def forward(self, x):
        heads = x[None, None]
        return nn.functional.scaled_dot_product_attention(heads, heads, heads).sum(1)

    return run_exported(Model(forward), lambda ep: ep.run_decompositions())


def decomposed(ep):
    return ep.run_decompositions()


@program("export", "idle_dropout_returns_new_tensor")
def dropout_of_everything():
    model = Model(lambda self, x: x + torch.native_dropout(x, 1.0, True)[0])
    return run_exported(model, decomposed)


@program("export", "unfolded_writes_keep_the_gaps", "as_strided_refuses_lost_strides")
def windows_of_a_written_tensor():
    def windows(self, x):
        y = x.clone()
        y.unfold(1, 2, 2).mul_(2)
        return y.unfold(1, 1, 3).sum() + y.as_strided((2,), (5,))

    return run_exported(Model(windows), decomposed)


@program("export", "interpolation_copies_unscaled_dims")
def interpolation_of_one_dimension_of_three():
    def resize(self, x):
        volume = x.view(1, 1, 3, 2, 2)
        return F.interpolate(volume, scale_factor=(1.0, 1.0, 1.7), mode="trilinear")

    return run_exported(Model(resize), decomposed)
