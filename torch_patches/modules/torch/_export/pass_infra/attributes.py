import torch
from torch._library.fake_class_registry import FakeScriptObject
from torch.fx import GraphModule
from torch.nn import Module


def copy_attributes(source: GraphModule, destination: Module) -> None:
    """Give ``destination`` the state of ``source``, under the same names.

    Parameters, buffers and constants each stay what they are, which the constructor
    of GraphModule does not see to. Tensors are shared; their containers are not.
    Of the modules that the graph uses whole, none is copied.
    """
    targets = {
        node.target
        for op in ("get_attr", "call_module")
        for node in source.graph.find_nodes(op=op)
    }

    def forget(module: Module, name: str) -> None:
        for store in (module._parameters, module._buffers, module.__dict__):
            store.pop(name, None)

    def copy(old: Module, new: Module, prefix: str) -> None:
        new.training = old.training
        for name, parameter in old._parameters.items():
            forget(new, name)
            new._parameters[name] = parameter
        for name, buffer in old._buffers.items():
            forget(new, name)
            new._buffers[name] = buffer
        new._non_persistent_buffers_set |= old._non_persistent_buffers_set
        for name, value in old.__dict__.items():
            if prefix + name in targets or isinstance(
                value, (torch.Tensor, torch.ScriptObject, FakeScriptObject)
            ):
                forget(new, name)
                new.__dict__[name] = value
        for name, child in old._modules.items():
            if child is None or isinstance(child, GraphModule):
                continue
            if prefix + name not in targets:
                new._modules[name] = new._modules.pop(name, None) or Module()
                copy(child, new._modules[name], f"{prefix}{name}.")

    copy(source, destination, "")


def set_submodule(root: Module, target: str, module: Module) -> None:
    *path, name = target.split(".")
    for step in path:
        root = root._modules.setdefault(step, Module())
    root._modules[name] = module
