"""Content hashes."""

import json
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from fmri_cli.core.mistakes import PACKAGE


def digest(*values: Any) -> str:
    """Hash bytes, arrays and anything that JSON can hold. The order of a dict's keys does not count."""
    state = xxhash.xxh3_128()
    for value in values:
        if isinstance(value, np.ndarray):
            state.update(f"{value.dtype}{value.shape}".encode())
            content: Any = value.ravel().view(np.uint8)  # not copied
        else:
            content = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
        state.update(len(content).to_bytes(8))
        state.update(content)
    return state.hexdigest()


def source_digest(path: Path) -> str:
    """A hash of a source file, whichever line ends its checkout has."""
    return digest(path.read_bytes().replace(b"\r\n", b"\n"))


@cache
def code_version(*patterns: str) -> str:
    """A hash of this package's files, such as "features/*.py", as they were when it was first asked for."""
    found = {pattern: sorted(PACKAGE.glob(pattern)) for pattern in patterns}
    assert all(found.values()), f"A pattern names no file: {found}"
    return digest([source_digest(path) for paths in found.values() for path in paths])
