"""meanMLP (Popov et al. 2024): one small network scores each frame, and the scores are averaged over time."""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from fmri_cli.core.settings import Rate
from fmri_cli.models import fused
from fmri_cli.models.base import Shapes
from fmri_cli.models.fused.relu_dropout import relu_dropout_
from fmri_cli.models.layers import Dropout


class MeanMlp(nn.Module):
    inputs = ("series", "frames")

    def __init__(self, shapes: Shapes, hidden: PositiveInt, dropout: Rate) -> None:
        super().__init__()
        regions = shapes.inputs["series"][-1]
        self.encode = nn.Sequential(nn.Linear(regions, hidden), nn.LayerNorm(hidden))
        self.dropout = Dropout(dropout)
        self.classify = nn.Linear(hidden, shapes.classes)

    def forward(self, series: Tensor, frames: Tensor) -> Tensor:
        """The last layer is linear, so it reads the mean of the frames' features, not every frame."""
        if fused.applies(series, also_in_bf16=True):
            sums = self._sums_without_padding(series, frames)
        else:
            real = torch.arange(series.shape[1], device=series.device) < frames.unsqueeze(1)
            sums = (self.dropout(self.encode(series).relu_()) * real.unsqueeze(2)).sum(1)
        return self.classify(sums / frames.unsqueeze(1))

    def _sums_without_padding(self, series: Tensor, frames: Tensor) -> Tensor:
        """Scans of one length go together, so no padded frame is encoded."""

        def sums(scans: Tensor, _: Tensor) -> Tensor:
            return relu_dropout_(self.encode(scans), self.dropout).sum(1)

        groups = [(frames == length).nonzero()[:, 0] for length in frames.unique()]
        return fused.without_padding(sums, series, frames, groups) * self.dropout.gain
