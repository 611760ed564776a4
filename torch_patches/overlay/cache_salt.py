"""Keep compile caches apart where the patched files alone would not."""

import hashlib
from pathlib import PurePosixPath

from torch_patches.diff.matching import Read
from torch_patches.diff.text import encode
from torch_patches.stack.plan import layered, Texts


def cache_salt(files: Texts, read_stock: Read) -> Texts:
    """A module with a digest of the changes that Inductor's cache key would miss.

    The key covers only modules in regular packages, so not a template, or a
    module in a folder without ``__init__.py``.
    """
    read = layered(files, read_stock)

    def is_keyed(path: PurePosixPath) -> bool:
        return path.suffix == ".py" and all(
            read(f"{folder}/__init__.py") is not None for folder in path.parents[:-1]
        )

    missed = [
        item for item in sorted(files.items()) if not is_keyed(PurePosixPath(item[0]))
    ]
    if not missed:
        return {}
    digest = hashlib.sha256(encode(repr(missed))).hexdigest()
    return {"torch/_patched_files_digest.py": f'DIGEST = "{digest}"\n'}
