"""What one process keeps between steps and between runs."""

import ctypes
import sys
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """Stop glibc from returning each step's tensors to the system, only to fault them in again."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        libc.mallopt(_M_MMAP_THRESHOLD, 2**25)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)


class Memory:
    """The value made last, and as many of those used before it as fit in `limit_bytes`."""

    def __init__(self, limit_bytes: float = 0) -> None:
        self.limit_bytes = limit_bytes
        self._kept: dict[Hashable, tuple[Any, int]] = {}

    def get(self, key: Hashable, make: Callable[[], T], size: Callable[[T], int]) -> T:
        if key in self._kept:
            self._kept[key] = self._kept.pop(key)
        else:
            # Before making: the peak is then the limit and one value, however large that is.
            while self._kept and sum(taken for _, taken in self._kept.values()) > self.limit_bytes:
                del self._kept[next(iter(self._kept))]
            value = make()
            self._kept[key] = value, size(value)
        return self._kept[key][0]
