"""Content hashes."""

import json
from typing import Any

import numpy as np
import xxhash


def digest(*values: Any) -> str:
    """Hash bytes, arrays and anything that JSON can hold. The order of a dict's keys does not count."""
    state = xxhash.xxh3_128()
    for value in values:
        if isinstance(value, np.ndarray):
            state.update(f"{value.dtype}{value.shape}".encode())
            content = value.tobytes()
        else:
            content = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
        state.update(len(content).to_bytes(8))
        state.update(content)
    return state.hexdigest()
