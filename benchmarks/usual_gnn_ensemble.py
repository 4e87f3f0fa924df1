"""The ensemble as a competent PyTorch Geometric user would write it: a benchmark peer and a test oracle.

Graphs are edge lists, built once before training. A `DataLoader` collates them, the layers are sparse, and
the loop is eager fp32, one fold at a time. The three branches train jointly, on their embeddings.
"""

import torch
from torch import nn
from torch_geometric.data import Data
from torch_geometric.nn import GATConv, GCNConv, SAGEConv, global_max_pool, global_mean_pool
from torch_geometric.utils import dense_to_sparse


def to_sample(connectivity, graph, label):
    edge_index, edge_weight = dense_to_sparse(graph)
    return Data(x=connectivity, edge_index=edge_index, edge_weight=edge_weight, y=label)


class UsualEnsemble(nn.Module):
    def __init__(
        self,
        regions,
        classes,
        hidden,
        layers,
        heads,
        gcn_dropout,
        gat_dropout,
        sage_dropout,
        readout,
        head_hidden,
        **_,
    ):
        super().__init__()
        widths, self.readout = [regions] + [hidden] * (layers - 1), readout
        self.gcn = nn.ModuleList(GCNConv(width, hidden) for width in widths)
        self.gat = nn.ModuleList(GATConv(width, hidden // heads, heads) for width in widths)
        self.sage = nn.ModuleList(SAGEConv(width, hidden) for width in widths)
        self.gcn_dropout, self.gat_dropout = nn.Dropout(gcn_dropout), nn.Dropout(gat_dropout)
        self.sage_dropout = nn.Dropout(sage_dropout)
        features = {"region": regions, "mean": 1, "mean_max": 2}[readout] * hidden
        self.hidden, self.output = nn.Linear(3 * features, head_hidden), nn.Linear(head_hidden, classes)

    def rename(self, ours):
        """Tensors named as in `fmri_cli`'s model, under their names here, less the branches' heads."""
        parts = {
            "gcn": {"project.weight": "lin.weight", "bias": "bias"},
            "gat": {"project.weight": "lin.weight", "own": "att_dst", "other": "att_src", "bias": "bias"},
            "sage": {
                "project.weight": "lin_l.weight",
                "own.bias": "lin_l.bias",
                "own.weight": "lin_r.weight",
            },
        }
        renamed = {name.removeprefix("head."): v for name, v in ours.items() if name.startswith("head.")}
        for branch, names in parts.items():
            for depth in range(len(self.gcn)):
                for there, here in names.items():
                    values = ours[f"{branch}.layers.{depth}.{there}"]
                    renamed[f"{branch}.{depth}.{here}"] = values[None] if here.startswith("att") else values
        return renamed

    def pool(self, nodes, batch):
        if self.readout == "region":
            return nodes.view(batch.num_graphs, -1)
        mean = global_mean_pool(nodes, batch.batch, batch.num_graphs)
        if self.readout == "mean":
            return mean
        return torch.cat([mean, global_max_pool(nodes, batch.batch, batch.num_graphs)], dim=1)

    def forward(self, batch):
        gcn = gat = sage = batch.x
        for layer in self.gcn:
            gcn = self.gcn_dropout(layer(gcn, batch.edge_index, batch.edge_weight).relu())
        for layer in self.gat:
            gat = nn.functional.elu(layer(gat, batch.edge_index))
        for layer in self.sage:
            sage = self.sage_dropout(layer(sage, batch.edge_index).relu())
        embeddings = [self.pool(gcn, batch), self.gat_dropout(self.pool(gat, batch)), self.pool(sage, batch)]
        return self.output(self.hidden(torch.cat(embeddings, dim=1)).relu())


def loss_of(model, batch, device):
    batch = batch.to(device)
    return nn.functional.cross_entropy(model(batch), batch.y)
