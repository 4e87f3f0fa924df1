"""The second half of `volume_ecc`: from region signals, through their connectivity, to a diagnosis.

B rows, K clips a row, T frames a clip, N regions.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn

from fmri_cli.features.connectivity import upper_triangle
from fmri_cli.features.graphs import gcn_normalise
from fmri_cli.features.spd import identity_like
from fmri_cli.models.layers import Dropout, GraphConv, zero_head

Measure = Literal["correlation", "partial", "covariance"]
Nodes = Literal["signals", "connectivity"]
LABELS = 4
_EPSILON = 1e-8
_RIDGE = 1.0  # a clip has fewer frames than regions, so its correlation matrix has no inverse


def connectivity(signals: Tensor, shares: Tensor, measure: Measure) -> Tensor:
    """Eqs. 6-7: `C`, `(B, N, N)`, from `R` `(B, K, T, N)` and each clip's share of its row, `(B, K)`."""
    with torch.autocast(signals.device.type, enabled=False):
        weights = shares[..., None, None] / signals.shape[2]
        centred = ((signals - (signals * weights).sum((1, 2), keepdim=True)) * weights.sqrt()).flatten(1, 2)
        matrix = centred.mT @ centred
        if measure != "covariance":
            matrix = _unit_diagonal(matrix)
        if measure == "partial":
            identity = identity_like(matrix)
            root = torch.linalg.cholesky_ex(matrix + _RIDGE * identity).L
            inverse_root = torch.linalg.solve_triangular(root, identity, upper=False)
            matrix = 2 * identity - _unit_diagonal(inverse_root.mT @ inverse_root)
        return (matrix + matrix.mT) / 2


def _unit_diagonal(matrix: Tensor) -> Tensor:
    scale = (matrix.diagonal(dim1=-2, dim2=-1) + _EPSILON).rsqrt()
    return matrix * scale.unsqueeze(-1) * scale.unsqueeze(-2)


def edge_labels(matrix: Tensor) -> Tensor:
    """Eq. 8: how many of its own matrix's quartiles each edge exceeds, `(B, N, N)`. The diagonal gets 4."""
    edges = upper_triangle(matrix.detach())
    # No edge lies between an interpolated quartile and the edge just below it.
    quartiles = [edges.kthvalue(1 + (edges.shape[-1] - 1) * q // LABELS).values for q in range(1, LABELS)]
    labels = torch.stack([matrix > quartile[:, None, None] for quartile in quartiles]).sum(
        0, dtype=torch.uint8
    )
    labels.diagonal(dim1=-2, dim2=-1).fill_(LABELS)
    return labels


class EdgeConv(nn.Module):
    """Eqs. 9-10: `relu(mean_u(Θ_uv X(u)) + W_0 X(v) + b)`, over all other nodes u.

    Four labels make only four matrices `Θ`, so these are the parameters, and none is made for an edge.
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.filters = nn.Linear(inputs, LABELS * outputs, bias=False)
        self.own = nn.Linear(inputs, outputs)

    @staticmethod
    def graph(labels: Tensor) -> Tensor:
        """Entry `(v, 4u + q)` is 1 if the edge from u to v has the label q."""
        return (labels.unsqueeze(-1) == torch.arange(LABELS, device=labels.device)).flatten(-2).float()

    def forward(self, nodes: Tensor, graph: Tensor) -> Tensor:
        """From `(..., N, inputs)` and `(..., N, 4N)` to `(..., N, outputs)`."""
        messages = self.filters(nodes).unflatten(-1, (LABELS, -1)).flatten(-3, -2)
        return self.own(nodes).add(graph @ messages, alpha=1 / (nodes.shape[-2] - 1)).relu_()


class PlainConv(GraphConv):
    """The comparators' GCN layer. Its graph is the top quartile of the edges."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, self_term=False)

    @staticmethod
    def graph(labels: Tensor) -> Tensor:
        return gcn_normalise((labels == LABELS - 1).float())


class Standardise(nn.Module):
    """Takes the mean of the training rows so far from each entry, and divides all by one deviation.

    What differs between people is small beside what they share. Unlike in batch normalisation, a row's result
    barely depends on its batch, and in eval mode not at all.
    """

    mean: Tensor
    variance: Tensor
    batches: Tensor

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("variance", torch.ones(()))
        self.register_buffer("batches", torch.zeros(()))

    def forward(self, values: Tensor) -> Tensor:
        if self.training:
            with torch.no_grad():
                rate = self.batches.add_(1).reciprocal().clamp_min(0.01)
                self.mean.lerp_(values.mean(0), rate)
                self.variance.lerp_((values - self.mean).square().mean(), rate)
        return (values - self.mean) * (self.variance + _EPSILON).rsqrt()


class GraphHead(nn.Module):
    """The graph layers, then Eq. 11. The regions come in a fixed order, so they are flattened, not pooled."""

    def __init__(
        self,
        layer: type[EdgeConv | PlainConv],
        nodes: Nodes,
        regions: int,
        clip: int,
        widths: Sequence[int],
        dense: int,
        dropout: float,
        classes: int,
    ) -> None:
        super().__init__()
        self.graph, self.nodes = layer.graph, nodes
        self.standardise = Standardise(regions, regions) if nodes == "connectivity" else nn.Identity()
        sizes = (regions if nodes == "connectivity" else clip, *widths)
        self.layers = nn.ModuleList(layer(*pair) for pair in pairwise(sizes))
        hidden = [nn.Linear(regions * sizes[-1], dense), nn.ReLU()] if dense else []
        self.head = nn.Sequential(*hidden, Dropout(dropout), _zeroed(dense or regions * sizes[-1], classes))

    def forward(self, nodes: Tensor, labels: Tensor, shares: Tensor) -> Tensor:
        """`nodes` is `C` or `R`. With `R`, each clip has its own nodes, and all have their row's edges."""
        nodes = self.standardise(nodes).unsqueeze(1) if self.nodes == "connectivity" else nodes.mT
        graph = self.graph(labels).unsqueeze(1).expand(-1, nodes.shape[1], -1, -1)
        for layer in self.layers:
            nodes = layer(nodes, graph)
        return _over_clips(self.head(nodes.flatten(2)), shares)


class LinearHead(nn.Module):
    """What the encoder is pre-trained with: one linear layer on `C` or `R`."""

    def __init__(self, nodes: Nodes, regions: int, clip: int, dropout: float, classes: int) -> None:
        super().__init__()
        self.nodes, edges = nodes, regions * (regions - 1) // 2
        self.standardise = Standardise(edges) if nodes == "connectivity" else nn.Identity()
        size = edges if nodes == "connectivity" else regions * clip
        self.head = nn.Sequential(Dropout(dropout), _zeroed(size, classes))

    def forward(self, nodes: Tensor, shares: Tensor) -> Tensor:
        if self.nodes == "signals":
            return _over_clips(self.head(nodes.flatten(2)), shares)
        # Adam moves every weight by about its rate, and thousands of edges together would overshoot.
        edges = self.standardise(upper_triangle(nodes))
        return self.head(edges * (nodes.shape[-1] ** -0.5))


def _zeroed(inputs: int, outputs: int) -> nn.Linear:
    layer = zero_head(inputs, outputs)
    nn.init.zeros_(layer.bias)
    return layer


def _over_clips(logits: Tensor, shares: Tensor) -> Tensor:
    """The mean of `(B, K or 1, classes)`, without the clips that only pad a row."""
    return (logits * shares.unsqueeze(-1)).sum(1)
