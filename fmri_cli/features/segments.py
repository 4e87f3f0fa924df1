"""Cutting scans into segments, each of which is then an example of its own."""

from dataclasses import replace
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, PositiveInt, model_validator

from fmri_cli.core.errors import UserError, some
from fmri_cli.core.settings import Settings
from fmri_cli.data.cohort import Cohort

Vote = Literal["mean", "majority", "two_round"]
_LEAST_FRAMES = 3
_MOST_SEGMENTS = 1_000_000


class Segments(Settings):
    """`count` segments that overlap by half, or as many of `length` frames as fit, one every `step`."""

    count: Annotated[int, Field(ge=1, le=1000)] | None
    length: Annotated[int, Field(ge=_LEAST_FRAMES)] | None
    step: PositiveInt | None
    vote: Vote

    @model_validator(mode="after")
    def _has_one_rule(self) -> Self:
        if self.count and self.length:
            raise ValueError("set count or length, and the other to null")
        if self.step and not self.length:
            raise ValueError("step needs length")
        return self

    @property
    def active(self) -> bool:
        return bool(self.count or self.length)

    def place(self, frames: int) -> tuple[range, int]:
        """The segments' first frames, and their length. There are none if the scan is too short."""
        if self.length:
            return range(0, frames - self.length + 1, self.step or self.length), self.length
        assert self.count
        step = frames // (self.count + 1)
        return range(0, step * self.count, step) if 2 * step >= _LEAST_FRAMES else range(0), 2 * step

    def cut(self, cohort: Cohort) -> Cohort:
        """The cohort with one row per segment. The rows gain `segment` and `start`, and copy no series."""
        if not self.active or "segment" in cohort.scans:
            return cohort
        placed = [self.place(frames) for frames in cohort.scans["frames"]]
        counts = np.array([len(starts) for starts, _ in placed])
        key = f"features.segments.{'length' if self.length else 'count'}={self.length or self.count}"
        if not counts.all():
            short = cohort.scans[counts == 0]
            raise UserError(
                f"{key} needs more frames than these scans have: "
                f"{some(short['scan'] + ' (' + short['frames'].astype(str) + ')')}. "
                "Lower it, or leave them out with data.people."
            )
        if counts.sum() > _MOST_SEGMENTS:
            raise UserError(f"{key} makes {counts.sum():,} segments, and the limit is {_MOST_SEGMENTS:,}.")
        rows, numbers, starts, lengths = zip(
            *(
                (row, number, start, length)
                for row, (starts, length) in enumerate(placed)
                for number, start in enumerate(starts)
            ),
            strict=True,
        )
        scans = cohort.scans.iloc[list(rows)].reset_index(drop=True)
        scans = scans.assign(segment=numbers, start=starts, frames=lengths)
        scans["digest"] += ":" + scans["start"].astype(str) + "+" + scans["frames"].astype(str)
        series = {
            atlas: [whole[r][start : start + n] for r, start, n in zip(rows, starts, lengths, strict=True)]
            for atlas, whole in cohort.series.items()
        }
        return replace(cohort, scans=scans, series=series)
