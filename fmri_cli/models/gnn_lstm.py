"""GNN-LSTM with DG-Pool.

Tang, Chen, Hu, Hu, Zhang and Xiao (2025). Diagnosis of Autism Spectrum Disorder (ASD) by Dynamic Functional
Connectivity Using GNN-LSTM. Sensors 25(1):156. doi:10.3390/s25010156.

B scans, W windows, N regions, T frames, d hidden units.
"""

from typing import Literal

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from fmri_cli.core.errors import UserError
from fmri_cli.core.settings import Rate, Share
from fmri_cli.models.base import Shapes
from fmri_cli.models.layers import Dropout, GraphConv, tanh


class GraphCell(nn.Module):
    """Eqs. 7-12: an LSTM cell whose input and state pass through graph convolutions."""

    def __init__(self, hidden: int, dropout: float, self_term: bool, forget_bias: float) -> None:
        super().__init__()
        self.dropout = Dropout(dropout)
        self.convolution = GraphConv(hidden, hidden, self_term)
        self.gates = nn.Linear(2 * hidden, 4 * hidden)  # W and V of the gates I, F, O and U
        # Start by averaging over many windows, not by recalling the last two (Tallec and Ollivier 2018).
        self.gates.bias.data[:hidden] -= forget_bias
        self.gates.bias.data[hidden : 2 * hidden] += forget_bias

    def forward(
        self, convolved: Tensor, graph: Tensor, state: Tensor, memory: Tensor
    ) -> tuple[Tensor, Tensor]:
        """From `G(X_t)`, `Â_t`, `H_(t-p)` and `C_(t-p)` to `H_t` and `C_t`, each `(..., N, d)`."""
        both = torch.cat([convolved, self.convolution(self.dropout(state), graph)], dim=-1)
        i, f, o, u = self.gates(both).chunk(4, dim=-1)
        memory = tanh(torch.addcmul(i.sigmoid() * u.relu(), f.sigmoid(), memory))
        return o.sigmoid() * tanh(memory), memory


def last_states(cell: nn.Module, skip: int, convolved: Tensor, graph: Tensor) -> Tensor:
    """The skip recurrence, from `G(X)` `(W, B, N, d)` and `Â` `(W, B, N, N)` to the last p states.

    Step t reads step t - p. That makes p independent chains, which advance together.
    """
    state = memory = convolved.new_zeros(skip, *convolved.shape[1:])
    for inputs, graphs in zip(convolved.split(skip), graph.split(skip), strict=True):
        if (chains := len(inputs)) == skip:
            state, memory = cell(inputs, graphs, state, memory)
        else:  # the windows ran out for the other chains
            state = torch.cat([state[chains:], cell(inputs, graphs, state[:chains], memory[:chains])[0]])
    return state


class DGPool(nn.Module):
    """Eqs. 15-20: keep the regions that score best, and push the scores of the kept and the rest apart.

    With a `prior`, each region's score has a learned offset that starts with that spread. People then keep
    much the same regions, and which ones a person keeps is no longer noise to the layer that follows.
    """

    def __init__(self, regions: int, hidden: int, keep: float, prior: float) -> None:
        super().__init__()
        self.kept = max(1, round(keep * regions))
        self.direction = nn.Parameter(torch.randn(hidden) / hidden**0.5)
        self.offsets = nn.Parameter(prior * torch.randn(regions)) if prior else 0

    def forward(self, nodes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The gated states `(B, N, d)` with zeros for dropped regions, the mask `(B, N)`, the loss `(B,)`."""
        scores = (nodes.float() * nn.functional.normalize(self.direction, dim=0)).sum(-1) + self.offsets
        z = nn.functional.layer_norm(scores, scores.shape[-1:], eps=1e-10)
        mask = torch.zeros_like(z).scatter_(-1, z.topk(self.kept, sorted=False).indices, 1.0)
        loss = nn.functional.binary_cross_entropy_with_logits(z, mask, reduction="none").mean(-1)
        return nodes * (z.sigmoid() * mask).unsqueeze(-1), mask, loss


class SeriesLstm(nn.Module):
    """The second branch: a plain LSTM over the region series."""

    def __init__(self, regions: int, hidden: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(regions, hidden, batch_first=True)

    def forward(self, series: Tensor, frames: Tensor) -> Tensor:
        """The state `(B, d)` at each scan's own last frame, which the padding after it cannot reach."""
        with torch.autocast(series.device.type, enabled=False):  # hundreds of steps add up rounding errors
            states, _ = self.lstm(series)
        return states.take_along_dim((frames - 1).view(-1, 1, 1), dim=1).squeeze(1)


class GnnLstm(nn.Module):
    inputs = ("connectivity", "gcn_graph", "series", "frames")
    repeated = (GraphCell,)

    def __init__(
        self,
        shapes: Shapes,
        hidden: PositiveInt,
        skip: PositiveInt,
        keep: Share,
        region_prior: NonNegativeFloat,
        dropout: Rate,
        self_term: bool,
        forget_bias: float,
        readout: Literal["region", "mean_max"],
    ) -> None:
        super().__init__()
        *windows, regions, _ = shapes.inputs["connectivity"]
        if not windows or windows[0] < skip:
            raise UserError(f"model.skip={skip} needs at least as many windows. Set features.windows.")
        self.readout = readout
        self.convolution = GraphConv(regions, skip * hidden, self_term)  # G(X) of every recurrence at once
        self.cells = nn.ModuleList(GraphCell(hidden, dropout, self_term, forget_bias) for _ in range(skip))
        self.merge = nn.Linear(sum(range(skip + 1)) * hidden, hidden)  # Eq. 14: a matrix for each last state
        self.pool = DGPool(regions, hidden, keep, region_prior)
        self.series = SeriesLstm(regions, hidden)
        self.dropout = Dropout(dropout)
        self.head = nn.Linear((regions if readout == "region" else 2) * hidden + hidden, shapes.classes)
        nn.init.zeros_(self.head.weight)  # a few hundred people could not train random weights away

    def forward(
        self, connectivity: Tensor, gcn_graph: Tensor, series: Tensor, frames: Tensor
    ) -> tuple[Tensor, Tensor]:
        nodes, graph = windows_first(connectivity), windows_first(gcn_graph)
        convolved = self.convolution(nodes, graph).chunk(len(self.cells), dim=-1)
        states = [last_states(cell, p + 1, convolved[p], graph) for p, cell in enumerate(self.cells)]
        pooled, mask, pool_loss = self.pool(self.merge(torch.cat([s for last in states for s in last], -1)))
        if self.readout == "region":
            summary = pooled.flatten(1)
        else:
            largest = pooled.masked_fill(mask.unsqueeze(-1) == 0, -torch.inf).amax(1)
            summary = torch.cat([pooled.sum(1) / self.pool.kept, largest], dim=-1)
        return self.head(self.dropout(torch.cat([summary, self.series(series, frames)], dim=-1))), pool_loss


def windows_first(values: Tensor) -> Tensor:
    """`(B, W, ...)` to a contiguous `(W, B, ...)`, cast once here and not by autocast at every use."""
    device = values.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else values.dtype
    return values.transpose(0, 1).to(dtype, memory_format=torch.contiguous_format, copy=True)
