"""Skip-Vote-Net. Its vote has no parameters, and is `features.segments.vote`.

Enhanced ADHD classification through deep learning and dynamic resting state fMRI analysis (2024).
Scientific Reports. doi:10.1038/s41598-024-74282-y.

B segments, N regions, F filters in the first block.
"""

import math

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from fmri_cli.core.settings import Rate
from fmri_cli.models import fused
from fmri_cli.models.base import Shapes
from fmri_cli.models.fused.skip_block import skip_block
from fmri_cli.models.layers import Dropout
from fmri_cli.models.pieces import in_pieces


class SkipBlock(nn.Module):
    """`tanh(approximation(x)) + tanh(detail(x))`, max-pooled: a 3 x 3 and a 1 x 1 convolution."""

    def __init__(self, inputs: int, filters: int, detail: bool, pool: int = 1) -> None:
        super().__init__()
        self.approximation = nn.Conv2d(inputs, filters, 3, padding=1)
        self.detail = nn.Linear(inputs, filters) if detail else None
        self.pool = pool

    def forward(self, image: Tensor) -> Tensor:
        if fused.applies(image):
            return skip_block(image, self.approximation, self.detail, self.pool)
        total = self.approximation(image).tanh_()
        if self.detail:
            total = total + self.detail(image.permute(0, 2, 3, 1)).tanh().permute(0, 3, 1, 2)
        return nn.functional.max_pool2d(total, self.pool) if self.pool > 1 else total


class SkipVote(nn.Module):
    inputs = ("connectivity",)

    def __init__(
        self, shapes: Shapes, filters: PositiveInt, detail: bool, skips: bool, dropout: Rate
    ) -> None:
        super().__init__()
        *windows, regions, _ = shapes.inputs["connectivity"]
        first = min(3, regions)
        last = min(4, regions // first)
        self.block1 = SkipBlock(math.prod(windows), filters, detail)
        self.block2 = SkipBlock(filters, 2 * filters, detail)
        self.block3 = SkipBlock(2 * filters, 4 * filters, detail, first)
        self.skip_pool = nn.MaxPool2d(first) if skips else None
        self.block4 = SkipBlock((7 if skips else 4) * filters, 8 * filters, detail, last)
        self.values_per_image = 4 * filters * regions**2  # of the widest tensor
        self.dropout = Dropout(dropout)
        self.head = nn.Linear(8 * filters * (regions // first // last) ** 2, shapes.classes)
        for name, values in self.named_parameters():
            (nn.init.xavier_uniform_ if name.endswith("weight") else nn.init.zeros_)(values)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, connectivity: Tensor) -> Tensor:
        image = connectivity.view(len(connectivity), -1, *connectivity.shape[-2:])
        joined = in_pieces(self.first_blocks, image, values_per_row=self.values_per_image)
        return self.head(self.dropout(self.block4(joined).flatten(1)))

    def first_blocks(self, image: Tensor) -> Tensor:
        first = self.block1(image)
        second = self.block2(first)
        pooled = self.block3(second)
        if self.skip_pool:
            return torch.cat([self.skip_pool(first), self.skip_pool(second), pooled], dim=1)
        return pooled
