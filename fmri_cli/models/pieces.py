"""Running a layer on a few rows at a time."""

from collections.abc import Callable

import torch
from torch import Tensor

_VALUES_IN_CACHE = 2**22


def in_pieces(
    function: Callable[..., Tensor], *batches: Tensor, values_per_row: int, at_once: int | None = None
) -> Tensor:
    """`function(*batches)`, which treats every row by itself.

    The CPU takes so few rows at a time that what it makes of them stays cached.
    """
    if not batches[0].is_cpu:
        return function(*batches)
    rows = max(1, (at_once or _VALUES_IN_CACHE) // values_per_row)
    return torch.cat([function(*piece) for piece in zip(*(b.split(rows) for b in batches), strict=True)])
