"""Three ways to gather values from a region's neighbours: those of a GCN, of GraphSAGE and of a GAT.

A GPU is fastest on whole matrices, whose shapes never change. A CPU is fastest on the edges alone, which are
about a tenth of the entries. Both take `(B, N, N)` symmetric graphs without self-loops, as the input `graph`
is, and give the same results.

B scans, N regions, E edges in the batch, H heads, d values per region (and head).
"""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fmri_cli.features import spd
from fmri_cli.features.graphs import gcn_normalise
from fmri_cli.models.fused import weighted_sums

SLOPE = 0.2  # of the attention scores' leaky ReLU


class Matrices:
    def __init__(self, graph: Tensor) -> None:
        links = (graph != 0).to(graph.dtype)
        self._gcn_weights = gcn_normalise(graph)
        self._mean_weights = links / links.sum(-1, keepdim=True).clamp_min(1)
        self._apart = (links + spd.identity_like(graph) == 0).unsqueeze(1)

    def convolve(self, values: Tensor) -> Tensor:
        """`Â Z`, for `Z` `(B, N, d)`."""
        return self._gcn_weights @ values

    def average(self, values: Tensor) -> Tensor:
        """The unweighted mean over neighbours, and zero where there are none."""
        return self._mean_weights @ values

    def attend(self, values: Tensor, own: Tensor, other: Tensor) -> Tensor:
        """The mean of `values` `(B, N, H, d)` over region i and its neighbours j, for each head.

        The weights are the softmax of `leaky_relu(own_i + other_j)`; both are `(B, N, H)`.
        """
        scores = functional.leaky_relu(own.mT.unsqueeze(-1) + other.mT.unsqueeze(-2), SLOPE)
        weights = scores.masked_fill(self._apart, -torch.inf).softmax(-1)
        return (weights @ values.transpose(1, 2)).transpose(1, 2)


class Edges:
    """A batch as one sparse graph, with a loop on every region. Edges are sorted by their targets."""

    def __init__(self, graph: Tensor) -> None:
        # NumPy finds entries and divides integers several times as fast as torch.
        regions, entries = graph.shape[-1], graph.detach().float().contiguous().numpy()
        linked = entries != 0
        linked.reshape(len(graph), -1)[:, :: regions + 1] = True
        found = np.flatnonzero(linked)
        self.weights = torch.from_numpy(entries.take(found))  # zero on the loops that were added
        found = found.astype(np.int32 if linked.size < 2**31 else np.int64)
        targets = found // regions
        sources = found + (targets // regions - targets) * regions
        offsets = targets.searchsorted(np.arange(len(graph) * regions + 1, dtype=found.dtype))
        self.targets, self.sources, self.offsets = (
            torch.from_numpy(array).int() for array in (targets, sources, offsets)
        )
        self._bags = {1: (self.sources, self.offsets)}

    def weigh(self, values: Tensor) -> Tensor:
        """`graph @ values` as `(B N, d)`, without a gradient."""
        return weighted_sums(values, self.sources, self.offsets, self.weights)

    def weigh_halves(self, values: Tensor) -> Tensor:
        """`graph @ Z + Z'` from `[Z, Z']` `(B N, 2 d)`. Each half of a row is read where it lies."""
        halves = values.view(2 * len(values), -1)
        return weighted_sums(halves, self._first_halves, self.offsets, self.weights).add_(halves[1::2])

    def convolve(self, values: Tensor) -> Tensor:
        return _FixedSum.apply(values, self, self._gcn_weights, self._gcn_weights)

    def average(self, values: Tensor) -> Tensor:
        return _FixedSum.apply(values, self, *self._mean_weights)

    def attend(self, values: Tensor, own: Tensor, other: Tensor) -> Tensor:
        by_head = (scores.flatten(0, 1).T.float().contiguous() for scores in (own, other))
        return _Attention.apply(values.flatten(0, 1), self, *by_head).view_as(values)

    def total(self, weights: Tensor, values: Tensor) -> Tensor:
        """Each region's weighted sum over its edges: `(H, E)` and `(H, B N, d)` to `(H, B N, d)`."""
        if (heads := len(weights)) not in self._bags:
            head = torch.arange(heads, dtype=torch.int32)[:, None]
            ends = self.offsets[1:] + head * len(self.sources)
            sources = self.sources + head * ends.shape[1]
            self._bags[heads] = sources.flatten(), functional.pad(ends.flatten(), (1, 0))
        table = values.flatten(0, 1).float().contiguous()
        return weighted_sums(table, *self._bags[heads], weights.flatten()).view(values.shape)

    @cached_property
    def reverse(self) -> Tensor:
        """For each edge, the position of the edge that runs the other way."""
        return self.sources.argsort(stable=True)

    @cached_property
    def _first_halves(self) -> Tensor:
        return self.sources + self.sources

    @cached_property
    def _gcn_weights(self) -> Tensor:
        looped = self.weights + (self.sources == self.targets)
        scale = self.targets.bincount(looped).rsqrt()
        return looped * scale.index_select(0, self.targets) * scale.index_select(0, self.sources)

    @cached_property
    def _mean_weights(self) -> tuple[Tensor, Tensor]:
        share, links = 1 / (self.offsets.diff() - 1).clamp_min(1), self.sources != self.targets
        return share.index_select(0, self.targets) * links, share.index_select(0, self.sources) * links


Neighbours = Matrices | Edges


def neighbours_in(graph: Tensor) -> Neighbours:
    return Edges(graph) if graph.is_cpu and not torch.compiler.is_compiling() else Matrices(graph)


class _FixedSum(torch.autograd.Function):
    """A sum with given weights. Its gradient is the same sum with the weights of the reversed edges."""

    @staticmethod
    def forward(context: Any, values: Tensor, edges: Edges, weights: Tensor, reverse: Tensor) -> Tensor:
        context.edges, context.reverse = edges, reverse
        return edges.total(weights[None], values.flatten(0, 1)[None]).view_as(values)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        sums = context.edges.total(context.reverse[None], gradient.flatten(0, 1)[None])
        return sums.view_as(gradient), None, None, None


class _Attention(torch.autograd.Function):
    """Autograd would keep a message of `d` values for every edge and head. This keeps one weight."""

    @staticmethod
    def forward(context: Any, values: Tensor, edges: Edges, own: Tensor, other: Tensor) -> Tensor:
        scores = own.index_select(1, edges.targets).add_(other.index_select(1, edges.sources))
        functional.leaky_relu_(scores, SLOPE)
        offsets = edges.offsets.expand(len(scores), -1).contiguous()
        largest = torch.segment_reduce(scores, "max", offsets=offsets, axis=1, unsafe=True)
        weights = torch.sub(scores, largest.index_select(1, edges.targets)).exp_()
        # A last column of ones sums the weights, which is the softmax's denominator.
        values = functional.pad(values.transpose(0, 1).float(), (0, 1), value=1)
        sums = edges.total(weights, values)
        means = sums[..., :-1] / sums[..., -1:]
        context.edges = edges
        context.save_for_backward(scores, weights, values, means, sums[..., -1:])
        return means.transpose(0, 1).contiguous()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        edges, (scores, weights, values, means, denominators) = context.edges, context.saved_tensors
        gradient = gradient.transpose(0, 1)
        of_sums = torch.cat([gradient, -(gradient * means).sum(-1, keepdim=True)], -1).div_(denominators)
        # A score's gradient is `slopes_ij * (of_sums_i . values_j)`. Only its sums over i and j count.
        slopes = torch.ops.aten.leaky_relu_backward(weights, scores, SLOPE, True)
        of_own = edges.total(slopes, values).mul_(of_sums).sum(-1)
        of_other = edges.total(slopes.index_select(1, edges.reverse), of_sums).mul_(values).sum(-1)
        of_values = edges.total(weights.index_select(1, edges.reverse), of_sums)[..., :-1]
        return of_values.transpose(0, 1), None, of_own, of_other
