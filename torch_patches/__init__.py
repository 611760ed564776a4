"""A patch series for PyTorch's export and Inductor, applied when torch is imported.

Python imports this file at start-up, so each name is loaded on first use.
"""

__all__ = ["activate", "active", "check", "require"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from torch_patches.checker.api import check
    from torch_patches.runtime.activation import activate
    from torch_patches.runtime.imported import active, require


def __getattr__(name: str) -> object:
    from importlib import import_module

    if name == "activate":
        return import_module("torch_patches.activate")
    if name in ("active", "require"):
        return getattr(import_module("torch_patches.runtime.imported"), name)
    if name == "check":
        return import_module("torch_patches.checker.api").check
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
