"""A patch series for PyTorch's export and Inductor, applied when torch is imported.

Python imports this file at start-up, so each name is loaded on first use.
"""

__all__ = ["activate", "active", "check", "require"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from torch_patches.checker.api import check
    from torch_patches.runtime import activate, active, require


def __getattr__(name: str) -> object:
    from importlib import import_module

    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "checker.api" if name == "check" else "runtime"
    return getattr(import_module(f"torch_patches.{module}"), name)
