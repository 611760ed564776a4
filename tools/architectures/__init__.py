"""Public architectures, shrunk and with random weights.

A library is imported only when one of its models is built.
"""

from architectures import (
    cached_decoders,
    from_diffusers,
    from_timm,
    from_torchvision,
    from_transformers,
)
from architectures.example import Architecture


ARCHITECTURES: dict[str, Architecture] = {
    architecture.name: architecture
    for module in (
        from_transformers,
        cached_decoders,
        from_timm,
        from_torchvision,
        from_diffusers,
    )
    for architecture in module.ARCHITECTURES
}
