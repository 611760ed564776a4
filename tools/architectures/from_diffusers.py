"""Denoisers and autoencoders of diffusers."""

import torch
from architectures.example import Architecture, BATCH, by_keyword, dynamic, Example


def timesteps() -> tuple[torch.Tensor, object]:
    return torch.randint(1, 50, (BATCH,)), dynamic(0)


def conditional_unet() -> Example:
    from diffusers import UNet2DConditionModel

    model = UNet2DConditionModel(
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        mid_block_type=None,
        up_block_types=("UpBlock2D", "UpBlock2D"),
        block_out_channels=(8, 8),
        layers_per_block=1,
        norm_num_groups=2,
        cross_attention_dim=8,
        attention_head_dim=2,
    )
    return by_keyword(
        model,
        sample=(torch.randn(BATCH, 4, 8, 8), dynamic(0)),
        timestep=timesteps(),
        encoder_hidden_states=(torch.randn(BATCH, 5, 8), dynamic(0, 1)),
        return_dict=(False, None),
    )


def autoencoder_kl() -> Example:
    from diffusers import AutoencoderKL

    model = AutoencoderKL(block_out_channels=(8,), norm_num_groups=2)
    return by_keyword(
        model,
        sample=(torch.randn(BATCH, 3, 8, 8), dynamic(0, 2, 3)),
        return_dict=(False, None),
    )


def dit() -> Example:
    from diffusers import DiTTransformer2DModel

    model = DiTTransformer2DModel(
        num_attention_heads=2, attention_head_dim=8, num_layers=1, sample_size=8
    )
    return by_keyword(
        model,
        hidden_states=(torch.randn(BATCH, 4, 8, 8), dynamic(0)),
        timestep=timesteps(),
        class_labels=(torch.randint(10, (BATCH,)), dynamic(0)),
        return_dict=(False, None),
    )


def flux() -> Example:
    from diffusers import FluxTransformer2DModel

    model = FluxTransformer2DModel(
        in_channels=4,
        num_layers=1,
        num_single_layers=1,
        attention_head_dim=8,
        num_attention_heads=2,
        joint_attention_dim=8,
        pooled_projection_dim=8,
        axes_dims_rope=(2, 2, 4),
    )
    return by_keyword(
        model,
        hidden_states=(torch.randn(BATCH, 6, 4), dynamic(0, 1)),
        encoder_hidden_states=(torch.randn(BATCH, 5, 8), dynamic(0, 1)),
        pooled_projections=(torch.randn(BATCH, 8), dynamic(0)),
        timestep=(torch.rand(BATCH), dynamic(0)),
        img_ids=(torch.rand(6, 3), dynamic(0)),
        txt_ids=(torch.rand(5, 3), dynamic(0)),
        return_dict=(False, None),
    )


ARCHITECTURES = [
    Architecture(build.__name__, "diffusers", "diffusion", build)
    for build in (conditional_unet, autoencoder_kl, dit, flux)
]
