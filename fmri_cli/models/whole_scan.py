"""For models that read one connectivity matrix per scan."""

from collections.abc import Callable

import torch
from torch import Tensor

from fmri_cli.core.errors import UserError
from fmri_cli.models.base import Shapes

_VALUES_IN_CACHE = 2**22


def count_regions(shapes: Shapes) -> int:
    """The size of `connectivity`, which must not be cut into windows."""
    if len(shapes.inputs["connectivity"]) != 2:
        raise UserError("This model reads one matrix per scan, not windows. Set features.windows=null.")
    return shapes.inputs["connectivity"][0]


def in_pieces(function: Callable[[Tensor], Tensor], scans: Tensor, values_per_scan: int) -> Tensor:
    """`function(scans)`. The CPU takes a few scans at a time, so that what it makes of them stays cached."""
    if not scans.is_cpu:
        return function(scans)
    return torch.cat([function(piece) for piece in scans.split(max(1, _VALUES_IN_CACHE // values_per_scan))])
