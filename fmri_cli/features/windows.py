"""Sliding windows. Every scan gets the same number, so that batches have one shape."""

import math
from collections.abc import Mapping
from typing import Annotated, Self

import torch
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor

from fmri_cli.core.errors import UserError, some
from fmri_cli.core.settings import Settings


class Windows(Settings):
    """`count` windows spread evenly over each scan or, if `step` is set, one every `step` frames."""

    length: Annotated[int, Field(ge=3)]
    count: Annotated[int, Field(ge=1, le=1000)] | None = None
    step: PositiveInt | None = None

    @model_validator(mode="after")
    def _has_spacing(self) -> Self:
        if self.count is None and self.step is None:
            raise ValueError("set count or step")
        return self

    def place(self, frames: int) -> tuple[list[int], int]:
        """The windows' first frames, and their length."""
        if self.step is not None:
            return list(range(0, frames - self.length + 1, self.step)), self.length
        assert self.count is not None
        length = max(self.length, math.ceil(frames / self.count))  # grown where frames would fall in gaps
        return [index * (frames - length) // max(self.count - 1, 1) for index in range(self.count)], length

    def cut(self, series: Tensor) -> Tensor:
        """`(..., frames, regions)` to `(..., windows, length, regions)`."""
        starts, length = self.place(series.shape[-2])
        return torch.stack([series[..., start : start + length, :] for start in starts], dim=-3)

    def check(self, frames: Mapping[str, int]) -> None:
        """Refuse scans, given as name to length, that cannot be cut alike."""
        if short := [f"{scan} ({length})" for scan, length in frames.items() if length < self.length]:
            raise UserError(
                f"features.windows.length={self.length} is more frames than these scans have: {some(short)}. "
                "Shorten the window, or leave them out with data.people."
            )
        counts = {len(self.place(length)[0]) for length in set(frames.values())}
        if len(counts) > 1:
            raise UserError(
                f"features.windows.step={self.step} gives these scans {min(counts)} to {max(counts)} windows. "
                "Set it to null to spread a fixed count over each scan, or keep one length (data.frames)."
            )
