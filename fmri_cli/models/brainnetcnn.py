"""BrainNetCNN (Kawahara et al. 2017): edge-to-edge, edge-to-node and node-to-graph filters.

Shapes: B scans, N regions, C channels. An edge map is `(B, N, C, N)`: with the channels in the middle,
both a row filter and a column filter are one matrix product, and neither needs a copy.
"""

from itertools import pairwise

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from fmri_cli.core.settings import Rate
from fmri_cli.models.base import Shapes
from fmri_cli.models.layers import Dropout
from fmri_cli.models.pieces import in_pieces
from fmri_cli.models.whole_scan import count_regions

SLOPE = 0.33
_HEAD = (128, 30)


class EdgeToEdge(nn.Module):
    """Entry (i, j) of the new map is row i's response plus column j's."""

    def __init__(self, regions: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.row, self.column = nn.Linear(inputs * regions, outputs), nn.Linear(regions * inputs, outputs)

    def forward(self, edges: Tensor) -> tuple[Tensor, Tensor]:
        """The responses of the rows, `(B, N, C)`, and of the columns, `(B, C, N)`."""
        weight = self.column.weight.expand(len(edges), -1, -1)
        columns = torch.baddbmm(self.column.bias.unsqueeze(1), weight, edges.flatten(1, 2))
        return self.row(edges.flatten(2)), columns


def edge_map(rows: Tensor, columns: Tensor) -> Tensor:
    return nn.functional.leaky_relu_(rows.unsqueeze(3) + columns.unsqueeze(1), SLOPE)


def filter_by_sorting(rows: Tensor, columns: Tensor, weight: Tensor) -> Tensor:
    """`edge_map(rows, columns).flatten(2) @ weight`, in N log N steps a channel, without making the map.

    The activation is `SLOPE * x` plus `(1 - SLOPE) * x` where x is positive. In row i those are the
    columns above `-rows[i]`, so with the columns in falling order their sums are running sums.
    """
    rows, weight = rows.float().mT.contiguous(), weight.view(columns.shape[1:])
    negated, order = columns.float().neg().sort()
    weights = weight.expand_as(order).gather(2, order)
    positive = torch.searchsorted(negated, rows)

    def sums(terms: Tensor) -> Tensor:
        running = nn.functional.pad(terms.cumsum(2), (1, 0))
        return running.gather(2, positive).lerp(running[..., -1:], SLOPE)

    return (rows * sums(weights) - sums(weights * negated)).sum(1)


class BrainNetCnn(nn.Module):
    inputs = ("connectivity",)

    def __init__(
        self, shapes: Shapes, channels: tuple[PositiveInt, PositiveInt], hidden: PositiveInt, dropout: Rate
    ) -> None:
        super().__init__()
        regions = count_regions(shapes)
        self.first, self.second = EdgeToEdge(regions, 1, channels[0]), EdgeToEdge(regions, *channels)
        self.values_per_scan = channels[0] * regions**2
        self.edge_to_node = nn.Linear(channels[1] * regions, 1)
        self.classify = nn.Sequential()  # its first layer is the node-to-graph filter
        for widths in pairwise((regions, hidden, *_HEAD)):
            self.classify.extend([nn.Linear(*widths), nn.LeakyReLU(SLOPE), Dropout(dropout)])
        self.classify.append(nn.Linear(_HEAD[-1], shapes.classes))

    def forward(self, connectivity: Tensor) -> Tensor:
        nodes = in_pieces(self.filter_edges, connectivity, values_per_row=self.values_per_scan)
        return self.classify(nn.functional.leaky_relu(nodes, SLOPE))

    def filter_edges(self, connectivity: Tensor) -> Tensor:
        """From `(B, N, N)` to `(B, N)`."""
        rows, columns = self.second(edge_map(*self.first(connectivity.unsqueeze(2))))
        if rows.is_cpu:
            return filter_by_sorting(rows, columns, self.edge_to_node.weight) + self.edge_to_node.bias
        # On a GPU, running sums and the gradient of `gather` differ from run to run.
        return self.edge_to_node(edge_map(rows, columns).flatten(2)).squeeze(2)
