"""An ordinary PyTorch Geometric model. It knows nothing of fmri-run."""

from torch import nn
from torch_geometric.nn import GraphConv, global_mean_pool


class SparseGnn(nn.Module):
    def __init__(self, in_channels: int, hidden: int, num_classes: int):
        super().__init__()
        self.first = GraphConv(in_channels, hidden, aggr="mean")
        self.second = GraphConv(hidden, hidden, aggr="mean")
        self.classify = nn.Linear(hidden, num_classes)

    def forward(self, x, edge_index, edge_weight, batch):
        x = self.first(x, edge_index, edge_weight).relu()
        x = self.second(x, edge_index, edge_weight).relu()
        return self.classify(global_mean_pool(x, batch))
