"""Layers shared by the models."""

import math

import numpy as np
import torch
from torch import Tensor, nn


class Dropout(nn.Dropout):
    """`nn.Dropout`, several times faster on the CPU, where torch draws a random number for every value.

    Here one 64-bit draw decides four values, so the rate is rounded to a multiple of 1/65,536.
    """

    @property
    def gain(self) -> float:
        """What the values that are kept are multiplied by."""
        return 1 / (1 - self.p) if self.training else 1

    def draw(self, *shape: int) -> np.ndarray | None:
        """Which values to keep, or None for all."""
        if not (self.training and self.p):
            return None
        count = math.prod(shape)
        bits = torch.empty(-(-count // 4), dtype=torch.int64).random_(-(2**63), None)
        return bits.numpy().view(np.int16)[:count].reshape(shape) >= round(self.p * 2**16) - 2**15

    def forward(self, input: Tensor) -> Tensor:
        if not input.is_cpu or torch.compiler.is_compiling() or (keep := self.draw(*input.shape)) is None:
            return super().forward(input)
        return input * as_floats(keep).mul_(self.gain).to(input.dtype)


def as_floats(mask: np.ndarray) -> Tensor:
    """Contiguous zeros and ones. Torch converts bytes ten times as fast as truth values."""
    return torch.from_numpy(np.ascontiguousarray(mask).view(np.uint8)).float()


class GraphConv(nn.Module):
    """`relu(Â Z W)`, plus `Z W_self` inside the ReLU if `self_term` is set."""

    def __init__(self, inputs: int, outputs: int, self_term: bool) -> None:
        super().__init__()
        self.self_term = self_term
        self.project = nn.Linear(inputs, (1 + self_term) * outputs, bias=False)  # W and W_self in one product

    def forward(self, nodes: Tensor, graph: Tensor) -> Tensor:
        """From `Z` `(..., N, inputs)` and `Â` `(..., N, N)` to `(..., N, outputs)`."""
        projected, flat_graph = self.project(nodes).flatten(0, -3), graph.flatten(0, -3)
        if self.self_term:
            neighbours, own = projected.chunk(2, dim=-1)
            mixed = torch.baddbmm(own, flat_graph, neighbours)
        else:
            mixed = flat_graph @ projected
        return mixed.relu_().view(*nodes.shape[:-1], -1)


def zero_head(inputs: int, classes: int) -> nn.Linear:
    """A last layer whose weights start at zero: a few hundred people could not train random ones away."""
    head = nn.Linear(inputs, classes)
    nn.init.zeros_(head.weight)
    return head
