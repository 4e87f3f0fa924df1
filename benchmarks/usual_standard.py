"""A GCN, a GAT, GraphSAGE and an LSTM as a competent user would write them: the benchmarks' peers.

Graphs are edge lists, built (and normalised, or given their loops) once before training. Series are padded
to the longest in their batch, which on a CPU is faster than packing them. All have the default readouts.
"""

from functools import partial

import torch
from torch import nn
from torch.nn.functional import cross_entropy, elu
from torch.nn.utils.rnn import pad_sequence
from torch_geometric.nn import GATConv, GCNConv, SAGEConv
from torch_geometric.transforms import AddSelfLoops, Compose, GCNNorm

PREPARE = {"gcn": GCNNorm(), "gat": AddSelfLoops(), "sage": Compose([])}


class UsualGnn(nn.Module):
    def __init__(self, kind, regions, classes, hidden, layers, dropout, heads=1, **_):
        super().__init__()
        layer = {
            "gcn": partial(GCNConv, normalize=False),
            "gat": partial(GATConv, heads=heads, add_self_loops=False),
            "sage": SAGEConv,
        }[kind]
        widths = [regions] + [hidden] * (layers - 1)
        self.kind, self.layers = kind, nn.ModuleList(layer(width, hidden // heads) for width in widths)
        self.dropout, self.head = nn.Dropout(dropout), nn.Linear(regions * hidden, classes)

    def forward(self, batch):
        nodes, weights = batch.x, [batch.edge_weight] * (self.kind == "gcn")
        for layer in self.layers:
            nodes = layer(nodes, batch.edge_index, *weights)
            nodes = elu(nodes) if self.kind == "gat" else self.dropout(nodes.relu())
        summary = nodes.view(batch.num_graphs, -1)
        return self.head(self.dropout(summary) if self.kind == "gat" else summary)


class UsualLstm(nn.Module):
    def __init__(self, regions, classes, hidden, dropout, **_):
        super().__init__()
        self.lstm = nn.LSTM(regions, hidden, batch_first=True)
        self.dropout, self.head = nn.Dropout(dropout), nn.Linear(hidden, classes)

    def forward(self, series, frames):
        real = torch.arange(series.shape[1], device=series.device) < frames.unsqueeze(1)
        mean = (self.lstm(series)[0] * real.unsqueeze(2)).sum(1) / frames.unsqueeze(1)
        return self.head(self.dropout(mean))


def pad(samples):
    series, labels = zip(*samples, strict=True)
    return pad_sequence(series, batch_first=True), torch.tensor(list(map(len, series))), torch.tensor(labels)


def loss_of_series(model, batch, device):
    series, frames, labels = (part.to(device) for part in batch)
    return cross_entropy(model(series, frames), labels)
