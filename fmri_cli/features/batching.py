"""Spreading tensor work over the machine."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from threading import current_thread, main_thread
from typing import TypeVar

import numpy as np
import torch

from fmri_cli.core.parallel import cores, thread_map

T = TypeVar("T")
R = TypeVar("R")
_FEW = 4  # pieces that a fit's own thread does sooner than it starts others


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def spread(
    function: Callable[[T], R],
    items: Sequence[T],
    device: torch.device,
    *,
    ordered: bool = True,
    most: int | None = None,
) -> Iterator[R]:
    """Map over pieces of work: in turn on a GPU, one piece per core (but at `most` so many) on the CPU.

    Each piece runs on one thread. That is faster than threads inside each small operation, and makes the
    result the same to the last bit on any number of cores.
    """
    if device.type != "cpu":
        yield from map(function, items)
        return
    with torch_threads(1):
        if len(items) <= (1 if current_thread() is main_thread() else _FEW):
            yield from map(function, items)
            return
        yield from thread_map(
            function,
            items,
            threads=min(cores(), most or cores()),
            ordered=ordered,
            initializer=lambda: torch.set_num_threads(1),
        )


def piece_size(values_per_item: int, device: torch.device) -> int:
    """How many items make a piece: small enough for a core's cache, or large enough to fill a GPU."""
    return max(1, (2**19 if device.type == "cpu" else 2**25) // values_per_item)


def large_empty(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """Unlike torch, numpy asks the system for huge pages, which are five times as quick to fill."""
    if device.type != "cpu" or not math.prod(shape):
        return torch.empty(shape, dtype=dtype, device=device)
    return torch.from_numpy(np.empty(math.prod(shape) * dtype.itemsize, np.uint8)).view(dtype).view(shape)


def home_for(size: int, device: torch.device) -> torch.device:
    """Where an input of `size` bytes is kept: on a GPU, only if half its free memory is left for the fits."""
    if device.type == "cpu":
        return device
    unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return device if size < (torch.cuda.mem_get_info(device)[0] + unused) / 2 else torch.device("cpu")
