"""Brain Network Transformer (Kan et al. 2022). Each region is a token: its row of connectivity.

Shapes: B scans, N regions, which is also a token's width.
"""

from itertools import pairwise

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from fmri_cli.core.settings import Rate
from fmri_cli.models import fused
from fmri_cli.models.base import Shapes
from fmri_cli.models.fused.relu_dropout import relu_dropout_
from fmri_cli.models.layers import Dropout
from fmri_cli.models.pieces import in_pieces
from fmri_cli.models.whole_scan import count_regions

_CLUSTER_WIDTH, _HEAD = 8, (256, 32)


class EncoderLayer(nn.Module):
    """A post-norm transformer layer. A head is `ceil(N / heads)` wide, so any N will do."""

    def __init__(self, width: int, heads: int, feed_forward: int, dropout: float) -> None:
        super().__init__()
        self.heads, inner = heads, heads * -(-width // heads)
        self.project, self.merge = nn.Linear(width, 3 * inner), nn.Linear(inner, width)
        nn.init.xavier_uniform_(self.project.weight)
        nn.init.zeros_(self.project.bias)
        nn.init.zeros_(self.merge.bias)
        self.widen, self.narrow = nn.Linear(width, feed_forward), nn.Linear(feed_forward, width)
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.dropout = Dropout(dropout)

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = self.norm1(tokens + self.dropout(self.attend(tokens)))
        return self.norm2(tokens + self.dropout(self.feed_forward(tokens.flatten(0, 1))).view_as(tokens))

    def attend(self, tokens: Tensor) -> Tensor:
        query, key, value = (
            part.transpose(1, 2) for part in self.project(tokens).unflatten(2, (3, self.heads, -1)).unbind(2)
        )
        rate = self.dropout.p * self.training
        if rate and tokens.is_cpu:  # the CPU's fused kernel has no dropout, and its stand-in is slow
            mixed = self.dropout(((query * query.shape[-1] ** -0.5) @ key.mT).softmax(-1)) @ value
        else:
            mixed = functional.scaled_dot_product_attention(query, key, value, dropout_p=rate)
        return self.merge(mixed.transpose(1, 2).flatten(2))

    def feed_forward(self, rows: Tensor) -> Tensor:
        """The rows are flat, since changing a view in place would copy the widest tensor for its gradient."""
        if fused.applies(rows):
            wide = relu_dropout_(self.widen(rows), self.dropout)
            return functional.linear(wide, self.narrow.weight * self.dropout.gain, self.narrow.bias)
        return self.narrow(self.dropout(self.widen(rows).relu_()))


class Bnt(nn.Module):
    inputs = ("connectivity",)
    repeated = (EncoderLayer,)
    centres: Tensor

    def __init__(
        self,
        shapes: Shapes,
        layers: PositiveInt,
        heads: PositiveInt,
        feed_forward: PositiveInt,
        bottleneck: PositiveInt,
        clusters: PositiveInt,
        dropout: Rate,
    ) -> None:
        super().__init__()
        regions = count_regions(shapes)
        self.encode = nn.Sequential(
            *(EncoderLayer(regions, heads, feed_forward, dropout) for _ in range(layers))
        )
        self.values_per_scan = regions * (2 * feed_forward + 2 * heads * regions)  # of the widest tensors
        self.bottleneck = _mlp(regions**2, bottleneck, bottleneck, regions**2)
        # More centres than regions cannot be orthogonal; then they are spread as a tight frame.
        centres = nn.init.orthogonal_(torch.empty(clusters, regions))
        self.register_buffer("centres", functional.normalize(centres))
        self.reduce = nn.Linear(regions, _CLUSTER_WIDTH)
        self.classify = _mlp(clusters * _CLUSTER_WIDTH, *_HEAD, shapes.classes)

    def forward(self, connectivity: Tensor) -> Tensor:
        tokens = in_pieces(self.encode, connectivity, values_per_row=self.values_per_scan)
        nodes = self.bottleneck(tokens.flatten(1)).view_as(connectivity)
        # The orthonormal clustering readout. Nodes are narrowed before they are summed, which is cheaper.
        both = functional.linear(nodes, torch.cat([self.centres, self.reduce.weight]))
        closeness, narrowed = both.split([len(self.centres), _CLUSTER_WIDTH], dim=-1)
        assignment = (closeness * closeness).softmax(-1)  # (B, N, clusters)
        clusters = (narrowed.mT @ assignment).mT + self.reduce.bias
        return self.classify(functional.leaky_relu(clusters).flatten(1))


def _mlp(*widths: int) -> nn.Module:
    pairs = pairwise(widths)
    return nn.Sequential(*(part for pair in pairs for part in (nn.Linear(*pair), nn.LeakyReLU())))[:-1]
