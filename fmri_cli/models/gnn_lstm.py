"""GNN-LSTM with DG-Pool.

Tang, Chen, Hu, Hu, Zhang and Xiao (2025). Diagnosis of Autism Spectrum Disorder (ASD) by Dynamic Functional
Connectivity Using GNN-LSTM. Sensors 25(1):156. doi:10.3390/s25010156.

B scans, W windows, N regions, T frames, d hidden units.
"""

from collections.abc import Mapping
from typing import Any, Literal

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from fmri_cli.core.errors import UserError
from fmri_cli.core.settings import Rate, Share
from fmri_cli.models import fused
from fmri_cli.models.base import Shapes
from fmri_cli.models.fused import graph_lstm
from fmri_cli.models.layers import Dropout, GraphConv, zero_head
from fmri_cli.models.lstm import SeriesLstm
from fmri_cli.models.pooling import POOLS, TopRegions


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
        memory = torch.addcmul(i.sigmoid() * u.relu(), f.sigmoid(), memory).tanh()
        return o.sigmoid() * memory.tanh(), memory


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
        pool: Literal["dg", "none", "diff", "sag", "attention"],
    ) -> None:
        super().__init__()
        *windows, regions, _ = shapes.inputs["connectivity"]
        if not windows or windows[0] < skip:
            raise UserError(f"model.skip={skip} needs at least as many windows. Set features.windows.")
        self.readout = readout
        self.convolution = GraphConv(regions, skip * hidden, self_term)  # G(X) of every recurrence at once
        self.cells = nn.ModuleList(GraphCell(hidden, dropout, self_term, forget_bias) for _ in range(skip))
        self.merge = nn.Linear(sum(range(skip + 1)) * hidden, hidden)  # Eq. 14: a matrix for each last state
        self.pool = POOLS[pool](regions, hidden, keep, region_prior)
        self.series = SeriesLstm(regions, hidden, "last")
        self.dropout = Dropout(dropout)
        self.head = zero_head(
            (self.pool.size if readout == "region" else 2) * hidden + hidden, shapes.classes
        )

    @staticmethod
    def unused(keys: Mapping[str, Any]) -> list[str]:
        return ["keep", "region_prior"] * (keys["pool"] == "none")

    def forward(
        self, connectivity: Tensor, gcn_graph: Tensor, series: Tensor, frames: Tensor
    ) -> tuple[Tensor, Tensor]:
        pooled, mask, pool_loss = self.pool(*self._merged(connectivity, gcn_graph))
        if self.readout == "region":
            summary = pooled.flatten(1)
        else:
            largest = pooled.masked_fill(mask.unsqueeze(-1) == 0, -torch.inf).amax(1)
            summary = torch.cat([pooled.sum(1) / mask.sum(1, keepdim=True), largest], dim=-1)
        return self.head(self.dropout(torch.cat([summary, self.series(series, frames)], dim=-1))), pool_loss

    def region_scores(self, connectivity: Tensor, gcn_graph: Tensor, **_: Tensor) -> Tensor | None:
        """The pool's gate `(B, N)` on every region, kept or not. None if the pool does not score regions."""
        if not isinstance(self.pool, TopRegions):
            return None
        nodes, graph = self._merged(connectivity, gcn_graph)
        return self.pool.gates(self.pool.scores(nodes.float(), graph))

    def window_states(self, connectivity: Tensor, gcn_graph: Tensor, **_: Tensor) -> Tensor:
        """`H_t` of the recurrence without skips, `(B, W, N, d)`."""
        convolved, graph = self._convolved(connectivity, gcn_graph)
        state = memory = torch.zeros_like(convolved[0][0])
        states = []
        for inputs, graphs in zip(convolved[0], graph, strict=True):
            state, memory = self.cells[0](inputs, graphs, state, memory)
            states.append(state)
        return torch.stack(states, dim=1)

    def _convolved(self, connectivity: Tensor, gcn_graph: Tensor) -> tuple[tuple[Tensor, ...], Tensor]:
        """Each recurrence's `G(X)` `(W, B, N, d)`, and `Â` `(W, B, N, N)`."""
        graph = windows_first(gcn_graph)
        return self.convolution(windows_first(connectivity), graph).chunk(len(self.cells), dim=-1), graph

    def _merged(self, connectivity: Tensor, gcn_graph: Tensor) -> tuple[Tensor, Tensor]:
        """`Hc` `(B, N, d)`, and the last window's `Â`."""
        if fused.applies(connectivity) and not gcn_graph.requires_grad:
            finals = graph_lstm.last_states(self.convolution, list(self.cells), connectivity, gcn_graph)
            return self.merge(torch.cat(finals, dim=-1)), gcn_graph[:, -1]
        convolved, graph = self._convolved(connectivity, gcn_graph)
        states = [last_states(cell, p + 1, convolved[p], graph) for p, cell in enumerate(self.cells)]
        return self.merge(torch.cat([state for last in states for state in last], dim=-1)), graph[-1]


def windows_first(values: Tensor) -> Tensor:
    """`(B, W, ...)` to a contiguous `(W, B, ...)`, cast once here and not by autocast at every use."""
    device = values.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else values.dtype
    return values.transpose(0, 1).to(dtype, memory_format=torch.contiguous_format, copy=True)
