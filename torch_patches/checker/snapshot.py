"""Records the state of a model, tells what has changed, and puts it back.

This works in place. A deep copy would fail on locks and on tensors that are not
leaves, and its closures would go on using the original.
"""

import functools
import pickle
import random
import sys
import types
from collections import deque
from collections.abc import Iterator
from typing import Any

import torch


# How far to follow objects that hang on a module, such as a cache or a trainer.
_DEPTH = 4
_REGISTRIES = ("_parameters", "_buffers", "_modules")
_SCALARS = (type(None), bool, int, float, complex, str, bytes)
_MISSING = object()


class _Container:
    def __init__(self, container: Any) -> None:
        self.container, self.saved = container, self._items(container)

    @staticmethod
    def _items(container: Any) -> dict[Any, Any]:
        # A subclass's own items() may load things lazily.
        is_dict = isinstance(container, dict)
        return dict(dict.items(container) if is_dict else enumerate(container))

    def changed_keys(self) -> list[Any]:
        now = self._items(self.container)
        return [
            key
            for key in {**self.saved, **now}
            if not _same(self.saved.get(key, _MISSING), now.get(key, _MISSING))
        ]

    def restore(self) -> None:
        if not self.changed_keys():
            return
        self.container.clear()
        if isinstance(self.container, dict):
            for key, value in self.saved.items():
                self.container[key] = value
        elif isinstance(self.container, set):
            self.container.update(self.saved.values())
        else:
            self.container.extend(self.saved.values())


class _Value:
    """State that is read and written through a pair of functions."""

    def __init__(self, read: Any, write: Any, same: Any) -> None:
        self.read, self.write, self.same, self.saved = read, write, same, read()

    def changed(self) -> bool:
        return not self.same(self.saved, self.read())

    def restore(self) -> None:
        if self.changed():
            self.write(self.saved)


class _Memory:
    def __init__(self, storage: torch.UntypedStorage) -> None:
        self.storage, self.saved = storage, storage.clone()

    def changed(self) -> bool:
        # Version counters miss writes through .data and NumPy.
        return not torch.equal(_words(self.storage), _words(self.saved))

    def restore(self) -> None:
        if self.changed():
            if self.storage.nbytes() != self.saved.nbytes():
                self.storage.resize_(self.saved.nbytes())
            self.storage.copy_(self.saved)


class _Tensor:
    def __init__(self, tensor: torch.Tensor, memory: _Memory) -> None:
        self.tensor, self.alias, self.memory = tensor, tensor.detach(), memory
        self.requires_grad = tensor.requires_grad
        self.grad = tensor.grad if tensor.is_leaf else None

    def _moved(self) -> bool:
        return _place(self.tensor) != _place(self.alias)

    def changed(self) -> bool:
        return self._moved() or self.memory.changed()

    def restore(self) -> None:
        tensor = self.tensor
        if self._moved():
            tensor.data = self.alias
        if tensor.grad_fn and not self.requires_grad and not tensor._is_view():
            tensor.detach_()
        if tensor.is_leaf:
            tensor.grad = self.grad
            if tensor.requires_grad != self.requires_grad:
                tensor.requires_grad = self.requires_grad


class Snapshot:
    """The state that `roots` lead to. It shares unchanged memory with `base`."""

    def __init__(self, roots: dict[str, Any], base: "Snapshot | None" = None) -> None:
        self._containers: list[tuple[str, bool, _Container]] = []
        self._values: list[tuple[str, _Value | _Tensor]] = []
        self._memory: dict[int, _Memory] = {}
        self._known = base._memory if base else {}
        seen: dict[int, Any] = {}
        queue = deque((path, root, _DEPTH) for path, root in roots.items())
        while queue:
            path, value, depth = queue.popleft()
            if not isinstance(value, _SCALARS) and id(value) not in seen:
                seen[id(value)] = value
                queue.extend(self._record(path, value, depth))

    def rebound(self) -> list[str]:
        """The Python attributes and items that have other values now."""
        paths = [
            _child(path, key, is_object)
            for path, is_object, saved in self._containers
            for key in saved.changed_keys()
        ]
        return paths + [
            path
            for path, saved in self._values
            if isinstance(saved, _Value) and saved.changed()
        ]

    def written(self) -> dict[str, torch.Tensor]:
        """The tensors that have other contents now."""
        return {
            path: saved.tensor
            for path, saved in self._values
            if isinstance(saved, _Tensor) and saved.changed()
        }

    def restore(self) -> None:
        for memory in self._memory.values():
            memory.restore()
        for _, _, container in self._containers:
            container.restore()
        for _, value in self._values:
            value.restore()
        # It may hold casts of other weights.
        torch.clear_autocast_cache()

    def _record(self, path: str, value: Any, depth: int) -> Iterator[Any]:
        """Record `value` itself, and yield what it holds."""
        if isinstance(value, torch.Tensor):
            if has_memory(value):
                self._values.append((path, _Tensor(value, self._memory_of(value))))
            else:
                yield from self._record_items(path, vars(value), depth, True)
        elif isinstance(value, torch.nn.Module):
            for registry in _REGISTRIES:
                if isinstance(items := vars(value).get(registry), dict):
                    yield from self._record_items(path, items, _DEPTH, True)
            for item in self._record_items(path, vars(value), _DEPTH, True):
                if not item[0].endswith(_REGISTRIES):
                    yield item
            yield from ((cls.__name__, cls, _DEPTH) for cls in type(value).__mro__)
        elif isinstance(value, type):
            if depth == _DEPTH and not _is_library(value.__module__):
                yield from self._record_class(value)
        elif isinstance(value, dict | list | set | deque):
            yield from self._record_items(path, value, depth, False)
        elif isinstance(value, tuple):
            yield from ((f"{path}[{i}]", item, depth) for i, item in enumerate(value))
        elif isinstance(value, types.FunctionType):
            if depth and not _is_library(value.__module__):
                yield from self._record_variables(value, depth - 1)
        elif isinstance(value, types.MethodType):
            yield path, value.__self__, depth
        elif isinstance(value, functools.partial):
            yield path, (value.func, *value.args, *value.keywords.values()), depth
        elif opaque := _opaque_state(value):
            self._values.append((path, opaque))
        elif depth and _is_plain_object(value):
            yield from self._record_items(path, vars(value), depth - 1, True)

    def _record_items(
        self, path: str, container: Any, depth: int, is_object: bool
    ) -> Iterator[Any]:
        saved = _Container(container)
        self._containers.append((path, is_object, saved))
        for key, item in saved.saved.items():
            if not isinstance(item, _SCALARS):
                yield _child(path, key, is_object), item, depth

    def _record_class(self, cls: type) -> Iterator[Any]:
        for name, item in vars(cls).items():
            path = f"{cls.__name__}.{name}"
            if name == "forward":
                yield path, item, _DEPTH
            elif not name.startswith("__") and not hasattr(type(item), "__get__"):
                read = functools.partial(vars(cls).get, name)
                write = functools.partial(setattr, cls, name)
                self._values.append((path, _Value(read, write, _same)))
                yield path, item, _DEPTH - 1

    def _record_variables(self, function: Any, depth: int) -> Iterator[Any]:
        """The globals that a function names, and the variables that it closes over."""
        code, scope = function.__code__, function.__globals__
        variables = [
            (
                name,
                functools.partial(scope.get, name),
                functools.partial(scope.__setitem__, name),
            )
            for name in code.co_names
            if name in scope
        ] + [
            (
                name,
                functools.partial(getattr, cell, "cell_contents"),
                functools.partial(setattr, cell, "cell_contents"),
            )
            for name, cell in zip(code.co_freevars, function.__closure__ or ())
            if cell != types.CellType()
        ]
        for name, read, write in variables:
            self._values.append((name, _Value(read, write, _same)))
            yield name, read(), depth

    def _memory_of(self, tensor: torch.Tensor) -> _Memory:
        storage = tensor.untyped_storage()
        key = storage._cdata
        if key not in self._memory:
            known = self._known.get(key)
            self._memory[key] = (
                known if known and not known.changed() else _Memory(storage)
            )
        return self._memory[key]


def has_memory(tensor: torch.Tensor) -> bool:
    return (
        type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and tensor.layout == torch.strided
        and not (tensor.is_meta or tensor.is_nested)
    )


def _opaque_state(value: Any) -> _Value | None:
    if isinstance(value, torch.Generator):
        return _Value(value.get_state, value.set_state, torch.equal)
    if type(value) is random.Random:
        return _Value(value.getstate, value.setstate, tuple.__eq__)
    numpy = sys.modules.get("numpy")
    if numpy and type(value) is numpy.ndarray and value.flags.writeable:
        write = functools.partial(numpy.copyto, value)
        return _Value(value.copy, write, lambda a, b: a.tobytes() == b.tobytes())
    if numpy and isinstance(value, numpy.random.RandomState):
        return _Value(value.get_state, value.set_state, _same_pickle)
    if numpy and isinstance(value, numpy.random.Generator):
        bits = value.bit_generator
        write = functools.partial(setattr, bits, "state")
        return _Value(lambda: bits.state, write, _same_pickle)
    return None


def _is_library(module: str | None) -> bool:
    package = (module or "").partition(".")[0]
    return package in ("torch", "sympy") or package in sys.stdlib_module_names


def _is_plain_object(value: Any) -> bool:
    return isinstance(value, types.SimpleNamespace) or (
        not isinstance(value, type | types.ModuleType)
        and not _is_library(type(value).__module__)
        and type(value).__dictoffset__ != 0
    )


def _child(path: str, key: Any, is_object: bool) -> str:
    return f"{path}.{key}" if is_object else f"{path}[{key!r}]"


def _same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and isinstance(a, _SCALARS) and a == b)


def _same_pickle(a: Any, b: Any) -> bool:
    return pickle.dumps(a) == pickle.dumps(b)


def _place(tensor: torch.Tensor) -> tuple[Any, ...]:
    storage = tensor.untyped_storage()._cdata
    return storage, tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype


def _words(storage: torch.UntypedStorage) -> torch.Tensor:
    dtype = torch.uint8 if storage.nbytes() % 8 else torch.int64
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage)
