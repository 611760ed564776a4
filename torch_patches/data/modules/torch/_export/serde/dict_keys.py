"""Find the dict keys of a call that a file could not give back."""

import json
from collections import defaultdict, OrderedDict
from collections.abc import Iterator
from typing import Any

import torch.utils._pytree as pytree


__all__ = ["keys_lost_in_json"]


def _survives(key: Any) -> bool:
    try:
        text = json.dumps(key, cls=pytree.EnumEncoder)
        return pytree._json_to_key(json.loads(text)) == key
    except (TypeError, ImportError, AttributeError, KeyError):
        # JSON has no such type, or an enum cannot be found by its name.
        return False


def keys_lost_in_json(spec: pytree.TreeSpec) -> Iterator[Any]:
    if spec.type in (dict, OrderedDict, defaultdict):
        keys = spec.context[1] if spec.type is defaultdict else spec.context
        yield from (key for key in keys if not _survives(key))
    for child in spec.children():
        yield from keys_lost_in_json(child)
