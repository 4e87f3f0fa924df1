"""The CPU's faster forms of some layers, with their gradients written out.

A model's own file defines it. Each function here gives the same values and gradients, and drops the same
values for the same seed. They read shapes and positions from the data, which a CUDA graph could not.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def applies(values: Tensor, *, also_in_bf16: bool = False) -> bool:
    """Whether this is eager float32 arithmetic on the CPU."""
    if torch.compiler.is_compiling() or not (values.is_cpu and values.dtype == torch.float32):
        return False
    return also_in_bf16 or not torch.is_autocast_enabled("cpu")


def weighted_sums(table: Tensor, rows: Tensor, bounds: Tensor, weights: Tensor) -> Tensor:
    """A sparse matrix product: the sum of `weights[k] * table[rows[k]]` between each pair of `bounds`."""
    return torch.embedding_bag(table.detach(), rows, bounds, False, 0, False, weights, True)[0]


def without_padding(
    function: Callable[[Tensor, Tensor], Tensor], series: Tensor, frames: Tensor, groups: Sequence[Tensor]
) -> Tensor:
    """`function(series, frames)`, one group of scans at a time, each cut to its longest scan."""
    if len(groups) == 1:
        return function(series[:, : int(frames.max())], frames)
    results = [
        function(series[:, : int(frames[rows].max())].index_select(0, rows), frames[rows]) for rows in groups
    ]
    return torch.cat(results)[torch.cat(list(groups)).argsort()]
