"""A network on dense inputs: one hidden layer on the connections."""

from torch import Tensor, nn


class EdgeMlp(nn.Module):
    inputs = ("edges",)

    def __init__(self, shapes, hidden: int, dropout: float):
        super().__init__()
        (edges,) = shapes.inputs["edges"]
        self.layers = nn.Sequential(
            nn.Linear(edges, hidden), nn.ReLU(), nn.Dropout(dropout), nn.Linear(hidden, shapes.classes)
        )

    def forward(self, edges: Tensor) -> Tensor:
        return self.layers(edges)
