"""The volume model as it is usually written: torch's layers, PyG's NNConv, a DataLoader and an eager loop.

It is the yardstick for speed, and the oracle in tests. Only the paper's variant is here.
"""

from itertools import pairwise

import torch
from torch import nn
from torch_geometric.data import Data
from torch_geometric.nn import NNConv


def convolution(inputs, outputs, kernel=3, stride=1):
    return nn.Sequential(
        nn.Conv3d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.GroupNorm(1, outputs)
    )


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.first, self.second = convolution(inputs, outputs, stride=2), convolution(outputs, outputs)
        self.shortcut = convolution(inputs, outputs, 1, stride=2)

    def forward(self, x):
        return torch.relu(self.second(torch.relu(self.first(x))) + self.shortcut(x))


class UsualEncoder(nn.Module):
    """Takes its sizes and weights from one of our models."""

    def __init__(self, ours, channels):
        super().__init__()
        blocks = [Block(*pair) for pair in pairwise(channels)]
        self.resnet = nn.Sequential(convolution(1, channels[0]), nn.ReLU(), *blocks)
        encoder, lstm = ours.encoder, ours.encoder.temporal.lstm
        self.vector = nn.Linear(encoder.vector.in_features, lstm.input_size)
        self.lstm = nn.LSTM(lstm.input_size, lstm.hidden_size, batch_first=True, bidirectional=True)
        states = 2 * lstm.hidden_size
        self.attention = nn.MultiheadAttention(states, encoder.temporal.heads, bias=False, batch_first=True)
        self.project = nn.Linear(states, encoder.project.out_features, bias=False)
        dropout, head = ours.first_head.head
        self.head = nn.Sequential(nn.Dropout(dropout.p), nn.Linear(head.in_features, head.out_features))
        weights = {name.removeprefix("temporal."): values for name, values in encoder.state_dict().items()}
        weights["attention.in_proj_weight"] = weights.pop("attention.weight")
        weights["attention.out_proj.weight"] = torch.eye(states)
        self.load_state_dict(weights | {f"head.1.{name}": v for name, v in head.state_dict().items()})

    def signals(self, clips):
        frames = self.vector(self.resnet(clips.flatten(0, 1).unsqueeze(1)).flatten(1))
        states, _ = self.lstm(frames.view(*clips.shape[:2], -1))
        return self.project(states + self.attention(states, states, states, need_weights=False)[0])

    def forward(self, clips):
        return self.head(self.signals(clips).flatten(1))


def to_graph(signals):
    """From one clip's signals `(frames, regions)`."""
    matrix = torch.corrcoef(signals.T)
    matrix, regions = (matrix + matrix.T) / 2, len(matrix)
    quartiles = matrix[*torch.triu_indices(regions, regions, 1)].quantile(torch.tensor([0.25, 0.5, 0.75]))
    edge_index = (1 - torch.eye(regions)).nonzero().T
    labels = torch.bucketize(matrix[*edge_index], quartiles)
    return Data(x=signals.T, edge_index=edge_index, edge_attr=nn.functional.one_hot(labels, 4).float())


def nn_conv(ours):
    """PyG's layer with the weights of one of ours."""
    outputs, inputs = ours.own.weight.shape
    layer = NNConv(inputs, outputs, nn.Linear(4, inputs * outputs, bias=False), aggr="mean")
    filters = ours.filters.weight.view(4, outputs, inputs).permute(2, 1, 0).flatten(0, 1)
    layer.load_state_dict({"nn.weight": filters, "lin.weight": ours.own.weight, "bias": ours.own.bias})
    return layer


class UsualGraphHead(nn.Module):
    def __init__(self, ours):
        super().__init__()
        self.layers = nn.ModuleList(map(nn_conv, ours.graph.layers))
        dense, _, dropout, last = ours.graph.head
        linear = [nn.Linear(layer.in_features, layer.out_features) for layer in (dense, last)]
        self.head = nn.Sequential(linear[0], nn.ReLU(), nn.Dropout(dropout.p), linear[1])
        self.head.load_state_dict(ours.graph.head.state_dict())

    def forward(self, graphs):
        x = graphs.x
        for layer in self.layers:
            x = layer(x, graphs.edge_index, graphs.edge_attr).relu()
        return self.head(x.view(graphs.num_graphs, -1))


def loss_of(model, batch, device, augment=None):
    inputs, labels = (part.to(device) for part in batch)
    return nn.functional.cross_entropy(model(augment(inputs) if augment else inputs), labels)
