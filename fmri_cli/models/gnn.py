"""Three standard graph networks on one graph per scan. They stand alone, and are `gnn_ensemble`'s branches.

GCN: Kipf and Welling (2017). GAT: Veličković et al. (2018). GraphSAGE: Hamilton, Ying and Leskovec (2017).

B scans, N regions, d hidden units. A layer maps `(B, N, inputs)` to `(B, N, d)`.
"""

from collections.abc import Callable
from functools import partial
from typing import Literal

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from fmri_cli.core.errors import UserError
from fmri_cli.core.settings import Rate
from fmri_cli.models.base import Shapes
from fmri_cli.models.layers import Dropout, zero_head
from fmri_cli.models.neighbours import Neighbours, neighbours_in
from fmri_cli.models.whole_scan import count_regions

Readout = Literal["region", "mean", "mean_max"]


class GcnLayer(nn.Module):
    """`relu(Â H W + b)`."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.project = _glorot(inputs, outputs)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, nodes: Tensor, neighbours: Neighbours) -> Tensor:
        return (neighbours.convolve(self.project(nodes)) + self.bias).relu_()


class GatLayer(nn.Module):
    """`elu(sum_j softmax_j(e_ij) W h_j + b)` per head; `e_ij = leaky_relu(a_1 W h_i + a_2 W h_j)`."""

    def __init__(self, inputs: int, outputs: int, heads: int) -> None:
        super().__init__()
        self.project = _glorot(inputs, outputs)
        self.own, self.other = (
            nn.Parameter(nn.init.xavier_uniform_(torch.empty(heads, outputs // heads))) for _ in range(2)
        )
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, nodes: Tensor, neighbours: Neighbours) -> Tensor:
        values = self.project(nodes)
        # All heads' dot products as one matrix product, which is quicker than many short sums.
        blocks = torch.eye(len(self.own), device=nodes.device).unsqueeze(-1)
        vectors = torch.stack([self.own, self.other]).unsqueeze(1) * blocks
        own, other = nn.functional.linear(values, vectors.view(-1, len(self.bias))).chunk(2, dim=-1)
        mixed = neighbours.attend(values.unflatten(-1, self.own.shape), own, other)
        return nn.functional.elu_(mixed.flatten(-2) + self.bias)


class SageLayer(nn.Module):
    """`relu(W_1 h_i + W_2 mean_j h_j + b)`. The mean is taken after `W_2`, where rows are shorter."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.own = nn.Linear(inputs, outputs)
        self.project = nn.Linear(inputs, outputs, bias=False)

    def forward(self, nodes: Tensor, neighbours: Neighbours) -> Tensor:
        return (neighbours.average(self.project(nodes)) + self.own(nodes)).relu_()


def _glorot(inputs: int, outputs: int) -> nn.Linear:
    linear = nn.Linear(inputs, outputs, bias=False)
    nn.init.xavier_uniform_(linear.weight)
    return linear


class GraphNetwork(nn.Module):
    """Layers of one kind, a readout over regions, and a linear layer."""

    inputs = ("connectivity", "graph")

    def __init__(
        self,
        shapes: Shapes,
        layer: Callable[[int, int], nn.Module],
        hidden: int,
        layers: int,
        readout: Readout,
        layer_dropout: float = 0,
        readout_dropout: float = 0,
    ) -> None:
        super().__init__()
        regions = count_regions(shapes)
        self.readout = readout
        self.layers = nn.ModuleList(layer(hidden if depth else regions, hidden) for depth in range(layers))
        self.layer_dropout, self.readout_dropout = Dropout(layer_dropout), Dropout(readout_dropout)
        self.head = zero_head({"region": regions, "mean": 1, "mean_max": 2}[readout] * hidden, shapes.classes)

    def embed(self, nodes: Tensor, neighbours: Neighbours) -> Tensor:
        """What the linear layer reads: `(B, N d)`, `(B, d)` or `(B, 2 d)`."""
        for layer in self.layers:
            nodes = self.layer_dropout(layer(nodes, neighbours))
        if self.readout == "region":
            summary = nodes.flatten(1)
        else:
            summary = (
                nodes.mean(1) if self.readout == "mean" else torch.cat([nodes.mean(1), nodes.amax(1)], -1)
            )
        return self.readout_dropout(summary)

    def forward(self, connectivity: Tensor, graph: Tensor) -> Tensor:
        return self.head(self.embed(connectivity, neighbours_in(graph)))


class Gcn(GraphNetwork):
    def __init__(
        self, shapes: Shapes, hidden: PositiveInt, layers: PositiveInt, dropout: Rate, readout: Readout
    ) -> None:
        super().__init__(shapes, GcnLayer, hidden, layers, readout, layer_dropout=dropout)


class Gat(GraphNetwork):
    def __init__(
        self,
        shapes: Shapes,
        hidden: PositiveInt,
        layers: PositiveInt,
        heads: PositiveInt,
        dropout: Rate,
        readout: Readout,
    ) -> None:
        if hidden % heads:
            raise UserError(f"model.heads={heads} must divide model.hidden={hidden}, which the heads share.")
        layer = partial(GatLayer, heads=heads)
        super().__init__(shapes, layer, hidden, layers, readout, readout_dropout=dropout)


class Sage(GraphNetwork):
    def __init__(
        self, shapes: Shapes, hidden: PositiveInt, layers: PositiveInt, dropout: Rate, readout: Readout
    ) -> None:
        super().__init__(shapes, SageLayer, hidden, layers, readout, layer_dropout=dropout)
