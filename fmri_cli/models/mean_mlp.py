"""meanMLP (Popov et al. 2024): one small network scores each frame, and the scores are averaged over time."""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from fmri_cli.core.settings import Rate
from fmri_cli.models.base import Shapes
from fmri_cli.models.layers import Dropout


class MeanMlp(nn.Module):
    inputs = ("series", "frames")

    def __init__(self, shapes: Shapes, hidden: PositiveInt, dropout: Rate) -> None:
        super().__init__()
        regions = shapes.inputs["series"][-1]
        self.encode = nn.Sequential(
            nn.Linear(regions, hidden), nn.LayerNorm(hidden), nn.ReLU(inplace=True), Dropout(dropout)
        )
        self.classify = nn.Linear(hidden, shapes.classes)

    def forward(self, series: Tensor, frames: Tensor) -> Tensor:
        """The last layer is linear, so it reads the mean of the frames' features, not every frame."""
        if series.is_cpu and not torch.compiler.is_compiling():
            sums = self._sums_without_padding(series, frames)
        else:
            sums = self._masked_sums(series, frames)
        return self.classify(sums / frames.unsqueeze(1))

    def _masked_sums(self, series: Tensor, frames: Tensor) -> Tensor:
        real = torch.arange(series.shape[1], device=series.device) < frames.unsqueeze(1)
        return (self.encode(series) * real.unsqueeze(2)).sum(1)

    def _sums_without_padding(self, series: Tensor, frames: Tensor) -> Tensor:
        """The CPU needs no fixed shapes. Scans of one length go together, so no padded frame is encoded."""
        lengths = frames.unique().tolist()
        groups = [(frames == length).nonzero()[:, 0] for length in lengths]
        sums = [
            self.encode(series[:, :length].index_select(0, rows)).sum(1)
            for rows, length in zip(groups, lengths, strict=True)
        ]
        return torch.cat(sums)[torch.cat(groups).argsort()]
