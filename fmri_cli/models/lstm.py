"""A plain LSTM over the region series: GNN-LSTM's second branch, and a model of its own.

B scans, T frames, N regions, d hidden units.
"""

from typing import Literal

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from fmri_cli.core.settings import Rate
from fmri_cli.models import fused
from fmri_cli.models.base import Shapes
from fmri_cli.models.layers import Dropout, zero_head

Readout = Literal["last", "mean"]

_SCANS_AT_ONCE = 16  # on the CPU


class SeriesLstm(nn.Module):
    def __init__(self, regions: int, hidden: int, readout: Readout) -> None:
        super().__init__()
        self.readout = readout
        self.lstm = nn.LSTM(regions, hidden, batch_first=True)

    def forward(self, series: Tensor, frames: Tensor) -> Tensor:
        """From `(B, T, N)` to the last or mean state `(B, d)` of each scan's own frames."""
        if fused.applies(series, also_in_bf16=True):
            alike = frames.argsort(stable=True).split(_SCANS_AT_ONCE)
            return fused.without_padding(self._summary, series, frames, alike)
        return self._summary(series, frames)

    def _summary(self, series: Tensor, frames: Tensor) -> Tensor:
        with torch.autocast(series.device.type, enabled=False):  # hundreds of steps add up rounding errors
            states, _ = self.lstm(series)
        if self.readout == "last":
            return states.take_along_dim((frames - 1).view(-1, 1, 1), dim=1).squeeze(1)
        real = torch.arange(series.shape[1], device=series.device) < frames.unsqueeze(1)
        return (states * real.unsqueeze(-1)).sum(1) / frames.unsqueeze(1)


class Lstm(nn.Module):
    inputs = ("series", "frames")

    def __init__(self, shapes: Shapes, hidden: PositiveInt, dropout: Rate, readout: Readout) -> None:
        super().__init__()
        self.series = SeriesLstm(shapes.inputs["series"][-1], hidden, readout)
        self.dropout = Dropout(dropout)
        self.head = zero_head(hidden, shapes.classes)

    def forward(self, series: Tensor, frames: Tensor) -> Tensor:
        return self.head(self.dropout(self.series(series, frames)))
