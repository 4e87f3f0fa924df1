"""Ways to pool a graph's regions: DG-Pool, and those that its paper compares it with.

Each maps states `(B, N, d)` and the graph `Â` `(B, N, N)` to pooled states `(B, size, d)`, a mask `(B, size)`
of the places in use, and a loss `(B,)`. A pool that selects leaves every region in its place, with zeros for
those that it drops.

With a `prior`, each region's score has a learned offset that starts with that spread. People then keep much
the same regions, and which ones a person keeps is no longer noise to the layer that follows.
"""

import torch
from torch import Tensor, nn

Pooled = tuple[Tensor, Tensor, Tensor]


def _offsets(prior: float, *shape: int) -> Tensor | int:
    return nn.Parameter(prior * torch.randn(shape)) if prior else 0


class TopRegions(nn.Module):
    """Keep the regions that score best, each scaled by a gate on its score."""

    def __init__(self, regions: int, hidden: int, keep: float, prior: float) -> None:
        super().__init__()
        self.size, self.kept = regions, max(1, round(keep * regions))
        self.direction = nn.Parameter(torch.randn(hidden) / hidden**0.5)
        self.offsets = _offsets(prior, regions)

    def scores(self, nodes: Tensor, graph: Tensor) -> Tensor:
        raise NotImplementedError

    def gates(self, scores: Tensor) -> Tensor:
        raise NotImplementedError

    def loss(self, scores: Tensor, mask: Tensor) -> Tensor:
        return scores.new_zeros(len(scores))

    def forward(self, nodes: Tensor, graph: Tensor) -> Pooled:
        scores = self.scores(nodes.float(), graph)
        mask = torch.zeros_like(scores).scatter_(-1, scores.topk(self.kept, sorted=False).indices, 1.0)
        return nodes * (self.gates(scores) * mask).unsqueeze(-1), mask, self.loss(scores, mask)


class DGPool(TopRegions):
    """Tang et al. (2025), Eqs. 15-20. Its loss pushes the scores of the kept regions and the rest apart."""

    def scores(self, nodes: Tensor, graph: Tensor) -> Tensor:
        scores = (nodes * nn.functional.normalize(self.direction, dim=0)).sum(-1) + self.offsets
        return nn.functional.layer_norm(scores, scores.shape[-1:], eps=1e-10)

    def gates(self, scores: Tensor) -> Tensor:
        return scores.sigmoid()

    def loss(self, scores: Tensor, mask: Tensor) -> Tensor:
        return nn.functional.binary_cross_entropy_with_logits(scores, mask, reduction="none").mean(-1)


class SagPool(TopRegions):
    """Lee, Lee and Kang (2019): a graph convolution scores the regions."""

    def scores(self, nodes: Tensor, graph: Tensor) -> Tensor:
        return (graph * (nodes * self.direction).sum(-1).unsqueeze(-2)).sum(-1) + self.offsets

    def gates(self, scores: Tensor) -> Tensor:
        return scores.tanh()


class AttentionPool(TopRegions):
    """Global attention, after Huang et al. (2019): a softmax over the regions, scaled to a mean of one."""

    def scores(self, nodes: Tensor, graph: Tensor) -> Tensor:
        return (nodes * self.direction).sum(-1) + self.offsets

    def gates(self, scores: Tensor) -> Tensor:
        return scores.softmax(-1) * self.size


class DiffPool(nn.Module):
    """Ying et al. (2018): a graph convolution assigns regions softly to clusters, which take their place."""

    def __init__(self, regions: int, hidden: int, keep: float, prior: float) -> None:
        super().__init__()
        self.size = max(1, round(keep * regions))
        self.assign = nn.Linear(hidden, self.size)
        self.offsets = _offsets(prior, regions, self.size)

    def forward(self, nodes: Tensor, graph: Tensor) -> Pooled:
        log_shares = (self.assign(graph @ nodes) + self.offsets).float().log_softmax(-1)
        shares = log_shares.exp()
        link_loss = torch.linalg.matrix_norm(graph.float() - shares @ shares.mT) / graph[0].numel()
        entropy = -(shares * log_shares).sum(-1).mean(-1)
        return shares.mT @ nodes, torch.ones_like(shares[:, 0]), link_loss + entropy


class NoPool(nn.Module):
    def __init__(self, regions: int, hidden: int, keep: float, prior: float) -> None:
        super().__init__()
        self.size = regions

    def forward(self, nodes: Tensor, graph: Tensor) -> Pooled:
        return nodes, torch.ones_like(nodes[..., 0]), nodes.new_zeros(len(nodes))


POOLS: dict[str, type[TopRegions | DiffPool | NoPool]] = {
    "dg": DGPool,
    "none": NoPool,
    "diff": DiffPool,
    "sag": SagPool,
    "attention": AttentionPool,
}
