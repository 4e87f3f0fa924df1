"""Sliding windows. Every scan gets the same number, so that batches have one shape."""

import math
import re
from collections.abc import Mapping
from typing import Annotated, Any, Self

import torch
from pydantic import Field, ValidationInfo, field_validator, model_validator
from torch import Tensor

from fmri_cli.core.errors import UserError, some
from fmri_cli.core.settings import Settings

Span = int | str  # frames, or seconds written like "60s"
_LEAST_FRAMES = {"length": 3, "step": 1}


class Windows(Settings):
    """`count` windows spread evenly over each scan or, if `step` is set, one every `step`."""

    length: Span
    count: Annotated[int, Field(ge=1, le=1000)] | None = None
    step: Span | None = None

    @field_validator("length", "step", mode="before")
    @classmethod
    def _is_a_span(cls, value: Any, info: ValidationInfo) -> Span | None:
        least = _LEAST_FRAMES[str(info.field_name)]
        if value is None and info.field_name == "step":
            return None
        if (frames := re.fullmatch(r"(\d+)(\.0)?", str(value))) and int(frames[1]) >= least:
            return int(frames[1])
        if (seconds := re.fullmatch(r"(\d{0,6}\.?\d+) ?s", str(value))) and float(seconds[1]) > 0:
            return f"{float(seconds[1]):g}s"
        raise ValueError(f"give a whole number of frames, at least {least}, or seconds such as 60s")

    @model_validator(mode="after")
    def _has_spacing(self) -> Self:
        if self.count is None and self.step is None:
            raise ValueError("set count or step")
        return self

    @property
    def in_seconds(self) -> bool:
        return isinstance(self.length, str) or isinstance(self.step, str)

    def in_frames(self, tr: float) -> Self:
        """These windows for a scan with this repetition time, to the nearest frame."""

        def frames(span: Span | None) -> int | None:
            # Headers hold the repetition time in single precision, which must not decide a tie.
            return math.floor(float(span[:-1]) / tr + 0.5001) if isinstance(span, str) else span

        return self.model_copy(update={"length": frames(self.length), "step": frames(self.step)})

    def place(self, frames: int) -> tuple[list[int], int]:
        """The windows' first frames, and their length."""
        assert isinstance(self.length, int) and not isinstance(self.step, str), "call in_frames first"
        if self.step is not None:
            return list(range(0, frames - self.length + 1, self.step)), self.length
        assert self.count is not None
        length = max(self.length, math.ceil(frames / self.count))  # grown where frames would fall in gaps
        return [index * (frames - length) // max(self.count - 1, 1) for index in range(self.count)], length

    def cut(self, series: Tensor) -> Tensor:
        """`(..., frames, regions)` to `(..., windows, length, regions)`."""
        starts, length = self.place(series.shape[-2])
        return torch.stack([series[..., start : start + length, :] for start in starts], dim=-3)

    def check(self, frames: Mapping[str, int], trs: Mapping[str, float] | None = None) -> None:
        """Refuse scans, given as name to length and to repetition time, that cannot be cut alike."""
        own = self._per_scan(list(frames), trs or {})
        if short := [f"{scan} ({n})" for scan, n in frames.items() if n < int(own[scan].length)]:
            raise UserError(
                f"features.windows.length={self.length} is more frames than these scans have: {some(short)}. "
                "Shorten the window, or leave them out with data.people."
            )
        counts = {len(windows.place(n)[0]) for windows, n in {(own[s], n) for s, n in frames.items()}}
        if len(counts) > 1:
            raise UserError(
                f"features.windows.step={self.step} gives these scans {min(counts)} to {max(counts)} "
                "windows. Set it to null to spread a fixed count over each scan, "
                "or keep one length (data.frames)."
            )

    def _per_scan(self, scans: list[str], trs: Mapping[str, float]) -> dict[str, Self]:
        if not self.in_seconds:
            return dict.fromkeys(scans, self)
        if unknown := [scan for scan in scans if not trs.get(scan, math.nan) > 0]:
            raise UserError(
                "features.windows is given in seconds, and the repetition time of these scans is unknown: "
                f"{some(unknown)}. Give the windows in frames or, for your own data, set data.tr."
            )
        own = {scan: self.in_frames(trs[scan]) for scan in scans}
        for key, least in _LEAST_FRAMES.items():
            spans = {scan: getattr(own[scan], key) for scan in scans}
            if slow := [
                f"{s} ({trs[s]:g} s)" for s, span in spans.items() if span is not None and span < least
            ]:
                raise UserError(
                    f"features.windows.{key}={getattr(self, key)} is under {least} frame{'s' * (least > 1)} "
                    f"at the repetition time of these scans: {some(slow)}."
                )
        return own
