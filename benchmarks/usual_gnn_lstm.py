"""GNN-LSTM as a competent PyTorch Geometric user would write it: the peer in benchmarks, and a test oracle.

Graphs are edge lists, normalised once before training. A `DataLoader` collates them, the layers are sparse,
and the loop is eager fp32, one fold at a time.
"""

import torch
from torch import nn
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import dense_to_sparse


def to_sample(connectivity, graph, series, frames, label):
    """One scan: a graph per window, from un-normalised adjacency matrices."""
    windows = []
    for nodes, adjacency in zip(connectivity, graph, strict=True):
        edge_index, edge_weight = gcn_norm(*dense_to_sparse(adjacency), num_nodes=len(nodes))
        windows.append(Data(x=nodes, edge_index=edge_index, edge_weight=edge_weight))
    return windows, series, frames, label


class Convolution(nn.Module):
    def __init__(self, inputs, outputs, self_term):
        super().__init__()
        self.neighbours = GCNConv(inputs, outputs, normalize=False, bias=False)
        self.own = nn.Linear(inputs, outputs, bias=False) if self_term else None

    def forward(self, nodes, graph):
        mixed = self.neighbours(nodes, graph.edge_index, graph.edge_weight)
        return (mixed + self.own(nodes) if self.own else mixed).relu()


class Cell(nn.Module):
    def __init__(self, hidden, dropout, self_term):
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.convolution = Convolution(hidden, hidden, self_term)
        self.gates = nn.Linear(2 * hidden, 4 * hidden)

    def forward(self, convolved, graph, state, memory):
        both = torch.cat([convolved, self.convolution(self.dropout(state), graph)], dim=1)
        i, f, o, u = self.gates(both).chunk(4, dim=1)
        memory = torch.tanh(i.sigmoid() * u.relu() + f.sigmoid() * memory)
        return o.sigmoid() * memory.tanh(), memory


class Recurrence(nn.Module):
    def __init__(self, skip, regions, hidden, dropout, self_term):
        super().__init__()
        self.skip = skip
        self.convolution = Convolution(regions, hidden, self_term)
        self.cell = Cell(hidden, dropout, self_term)

    def forward(self, windows):
        steps = []
        for graph in windows:
            convolved = self.convolution(graph.x, graph)
            before = steps[-self.skip] if len(steps) >= self.skip else [torch.zeros_like(convolved)] * 2
            steps.append(self.cell(convolved, graph, *before))
        return [state for state, _ in steps[-self.skip :]]


class UsualGnnLstm(nn.Module):
    """With DG-Pool only."""

    def __init__(self, regions, classes, hidden, skip, keep, region_prior, dropout, self_term, readout, **_):
        super().__init__()
        self.regions, self.kept, self.readout = regions, max(1, round(keep * regions)), readout
        skips = range(1, skip + 1)
        self.recurrences = nn.ModuleList(Recurrence(p, regions, hidden, dropout, self_term) for p in skips)
        self.merge = nn.Linear(sum(skips) * hidden, hidden)
        self.direction = nn.Parameter(torch.randn(hidden))
        self.offsets = nn.Parameter(region_prior * torch.randn(regions)) if region_prior else 0
        self.dropout = nn.Dropout(dropout)
        self.lstm = nn.LSTM(regions, hidden, batch_first=True)
        self.head = nn.Linear((regions if readout == "region" else 2) * hidden + hidden, classes)

    def rename(self, ours):
        """Tensors named as in `fmri_cli`'s model, which joins some matrices, under their names here."""
        renamed = {
            name.removeprefix("pool.").removeprefix("series."): values for name, values in ours.items()
        }
        parts = ["neighbours.lin", "own"][: 1 + bool(self.recurrences[0].convolution.own)]
        of_inputs = renamed.pop("convolution.project.weight").chunk(len(parts))
        for index in range(len(self.recurrences)):
            here = f"recurrences.{index}"
            of_state = renamed.pop(f"cells.{index}.convolution.project.weight").chunk(len(parts))
            for part, inputs, state in zip(parts, of_inputs, of_state, strict=True):
                renamed[f"{here}.convolution.{part}.weight"] = inputs.chunk(len(self.recurrences))[index]
                renamed[f"{here}.cell.convolution.{part}.weight"] = state
            for name in ("weight", "bias"):
                renamed[f"{here}.cell.gates.{name}"] = renamed.pop(f"cells.{index}.gates.{name}")
        return renamed

    def forward(self, windows, series, frames):
        states = [state for recurrence in self.recurrences for state in recurrence(windows)]
        nodes = self.merge(torch.cat(states, dim=1)).view(len(series), self.regions, -1)
        scores = nodes @ self.direction / self.direction.norm() + self.offsets
        z = (scores - scores.mean(1, keepdim=True)) / (scores.std(1, keepdim=True, correction=0) + 1e-8)
        q, order = z.sigmoid().sort(dim=1, descending=True)
        pool_loss = -(q[:, : self.kept].log().sum(1) + (1 - q[:, self.kept :]).log().sum(1)) / self.regions
        index = order[:, : self.kept, None].expand(-1, -1, nodes.shape[2])
        kept = nodes.gather(1, index) * q[:, : self.kept, None]
        if self.readout == "region":
            summary = torch.zeros_like(nodes).scatter(1, index, kept).flatten(1)
        else:
            summary = torch.cat([kept.mean(1), kept.amax(1)], dim=1)
        last = self.lstm(series)[0][torch.arange(len(series), device=series.device), frames - 1]
        return self.head(self.dropout(torch.cat([summary, last], dim=1))), pool_loss


def loss_of(model, batch, device):
    windows, series, frames, labels = batch
    logits, pool_loss = model([graph.to(device) for graph in windows], series.to(device), frames.to(device))
    return nn.functional.cross_entropy(logits, labels.to(device)) + pool_loss.mean()
