from harness import Model, OTHER, program, run_exported, X

import torch
from torch import nn
from torch.export import Dim, export


@program("export", "transformer_follows_any_mask")
def export_encoder_with_padding():
    def forward(self, x):
        padding = torch.arange(3).unsqueeze(0) == 2
        return self.encoder(x.unsqueeze(0), src_key_padding_mask=padding)

    layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    return run_exported(Model(forward, encoder=nn.TransformerEncoder(layer, 2).eval()))


@program(
    "export",
    "related_sizes_keep_their_ranges",
    "strict_export_takes_copying_containers",
)
def strict_export_of_related_sizes():
    def forward(self, x):
        return torch.cat([x["past"], x["new"]]) * x["mask"]

    def inputs(new):
        return {"past": X, "new": new, "mask": torch.cat([new, X])}

    shapes = (dict.fromkeys(inputs(X), {0: Dim.DYNAMIC}),)

    def step():
        args = (inputs(X[:2].clone()),)
        ep = export(Model(forward), args, dynamic_shapes=shapes, strict=True)
        return ep.module()(inputs(OTHER)), ep.graph_module

    return step
