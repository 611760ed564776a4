"""Image models of timm, each with one block in a stage."""

from typing import Any

from architectures.example import Architecture, Example, on_images


def model(
    name: str, variant: str, side: int = 16, any_size: bool = False, **settings: Any
) -> Architecture:
    def build() -> Example:
        import timm

        built = timm.create_model(variant, num_classes=4, **settings)
        return on_images(built, side, any_size)

    return Architecture(name, "timm", "vision", build)


TRANSFORMER: dict[str, Any] = {"img_size": 16, "patch_size": 4, "embed_dim": 16}

ARCHITECTURES = [
    model(
        "convnext",
        "convnext_atto",
        32,
        True,
        depths=(1,) * 4,
        dims=(8,) * 4,
        patch_size=2,
    ),
    model(
        "naflexvit",
        "naflexvit_base_patch16_gap",
        16,
        True,
        patch_size=4,
        embed_dim=16,
        depth=1,
        num_heads=2,
    ),
    model("eva02", "eva02_tiny_patch14_224", depth=1, num_heads=2, **TRANSFORMER),
    model(
        "xcit",
        "xcit_nano_12_p8_224",
        32,
        True,
        depth=1,
        embed_dim=16,
        num_heads=2,
        cls_attn_layers=1,
    ),
    model(
        "swin",
        "swin_tiny_patch4_window7_224",
        depths=(2,),
        num_heads=(2,),
        window_size=2,
        **TRANSFORMER,
    ),
    model(
        "levit",
        "levit_128s",
        64,
        img_size=64,
        embed_dim=(16,),
        key_dim=4,
        depth=(1,),
        num_heads=(2,),
    ),
    model(
        "efficientformer",
        "efficientformer_l1",
        224,
        depths=(1, 1, 1, 1),
        embed_dims=(4, 8, 12, 16),
    ),
]
