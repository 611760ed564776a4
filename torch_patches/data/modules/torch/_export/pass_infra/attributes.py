from collections.abc import Collection

import torch
from torch._library.fake_class_registry import FakeScriptObject
from torch.fx import GraphModule
from torch.nn import Module


_STORES = ("_parameters", "_buffers", "__dict__")
_CONSTANTS = (torch.Tensor, torch.ScriptObject, FakeScriptObject)


def copy_attributes(
    source: GraphModule, destination: Module, skip_ids: Collection[int] = ()
) -> None:
    """Give ``destination`` the state of ``source``, under the same names.

    Parameters, buffers and constants each stay what they are, which the constructor
    of GraphModule does not see to. Tensors are shared; their containers are not.
    Of the modules that the graph uses whole, none is copied.
    """
    targets = {
        n.target for n in source.graph.nodes if n.op in ("get_attr", "call_module")
    }

    def copy(old: Module, new: Module, prefix: str) -> None:
        new.training = old.training
        new._non_persistent_buffers_set |= old._non_persistent_buffers_set
        for store in _STORES:
            for name, value in getattr(old, store).items():
                is_state = store != "__dict__" or isinstance(value, _CONSTANTS)
                if (is_state or prefix + name in targets) and id(value) not in skip_ids:
                    for other in _STORES:
                        getattr(new, other).pop(name, None)
                    getattr(new, store)[name] = value
        for name, child in old._modules.items():
            if child is None or isinstance(child, GraphModule):
                continue
            if prefix + name not in targets:
                new._modules[name] = new._modules.pop(name, None) or Module()
                copy(child, new._modules[name], f"{prefix}{name}.")

    copy(source, destination, "")
