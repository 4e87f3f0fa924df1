"""Sparse weighted graphs from connectivity, held as dense `(..., regions, regions)` matrices."""

from typing import Literal

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor

from fmri_cli.core.settings import Settings, Share
from fmri_cli.features import spd
from fmri_cli.features.connectivity import upper_triangle


class Graph(Settings):
    """Keep the strongest `share` of all edges (`top`), or each region's `k` strongest (`knn`)."""

    rule: Literal["top", "knn"]
    share: Share
    k: PositiveInt

    def build(self, connectivity: Tensor) -> Tensor:
        """Symmetric, weighted by absolute connectivity, without self-loops."""
        strength = spd.symmetric(connectivity).abs_()
        strength.diagonal(dim1=-2, dim2=-1).zero_()
        if self.rule == "top":
            edges = upper_triangle(strength)
            weakest = _kth_largest(edges, max(1, round(self.share * edges.shape[-1])))
            return strength * (strength >= weakest[..., None, None])
        weights, neighbours = strength.topk(min(self.k, strength.shape[-1] - 1))
        directed = torch.zeros_like(strength).scatter_(-1, neighbours, weights)
        return torch.maximum(directed, directed.mT)


def _kth_largest(values: Tensor, k: int) -> Tensor:
    if values.is_cpu:  # numpy's selection is vectorised, and torch's is not
        return torch.from_numpy(np.partition(values.numpy(force=True), -k))[..., -k]
    return values.topk(k, sorted=False).values.amin(-1)


def gcn_normalise(graph: Tensor) -> Tensor:
    """`D^(-1/2) (A + I) D^(-1/2)` (Kipf and Welling 2017)."""
    looped = graph + spd.identity_like(graph)
    scale = looped.sum(-1).rsqrt()
    return looped * scale.unsqueeze(-1) * scale.unsqueeze(-2)
