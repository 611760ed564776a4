"""
Check the numbers and strings that a compiled model is called with.

They were fixed at export, and only tensors reach the package. So it records them in
its metadata, and the Python runner compares.
"""

import json
import os
from typing import Any

import torch.utils._pytree as pytree


_KEY = "AOTI_CONSTANT_ARGUMENTS"


def metadata_of(inputs: list[tuple[pytree.KeyPath, Any]]) -> dict[str, str]:
    """``inputs`` are the leaves of ``(args, kwargs)``."""
    constants = [
        (index, ("args", "kwargs")[path[0].idx] + pytree.keystr(path[1:]), value)  # type: ignore[attr-defined]
        for index, (path, value) in enumerate(inputs)
        if isinstance(value, (int, float, str))
    ]
    return {_KEY: json.dumps([len(inputs), constants])} if constants else {}


class ConstantArguments:
    def __init__(self, metadata: dict[str, str]) -> None:
        self._count, self._constants = None, []
        is_off = os.environ.get("AOTI_RUNTIME_CHECK_INPUTS", "").startswith("0")
        if _KEY in metadata and not is_off:
            self._count, self._constants = json.loads(metadata[_KEY])

    def check(self, inputs: list[Any]) -> None:
        """A call may leave them out, as one from C++ does."""
        if len(inputs) != self._count:
            return
        for index, name, expected in self._constants:
            given = inputs[index]
            both_nan = given != given and expected != expected
            if given is not None and given != expected and not both_nan:
                raise RuntimeError(
                    f"Input {name} is {given!r}, but the model was exported for "
                    f"{expected!r}. Only tensors can vary between calls."
                )
