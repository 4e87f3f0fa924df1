"""What a source adapter provides: a table of scans, and where each scan's series is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from pydantic import Field, PositiveFloat, PositiveInt

from fmri_cli.core.cache import Cache
from fmri_cli.core.progress import Progress
from fmri_cli.core.settings import Seed, Settings, UserPath
from fmri_cli.data.image_origins import ImageAtlas, ImageOrigin
from fmri_cli.data.series import Origin

Rows = Literal["auto", "frames", "regions"]


@dataclass(frozen=True)
class Listing:
    """Every scan that a source knows of, before any rule is applied or any series is read.

    `scans` has one row per scan: `person`, `scan` (unique, and independent of where the data lies), `site`,
    `label`, `age`, `sex` (`female` or `male`), `motion` (mean framewise displacement, mm), `reason` (empty,
    or why the source itself rules the scan out) and any further columns, such as `tr` (seconds).
    Unknown values are missing.

    A table of `regions` has one row per column of the series: `id` and, where known, `name`, `network`,
    `x`, `y` and `z`. One that does not fit the series is dropped.
    """

    scans: pd.DataFrame
    classes: tuple[str, ...]  # with two classes, the second is the positive one
    series: Mapping[str, Mapping[str, Origin | np.ndarray]]  # atlas -> scan -> where its series is
    simulated: bool = False
    regions: Mapping[str, pd.DataFrame | None] = field(default_factory=dict)  # by atlas
    rows: Rows = "frames"  # what the rows of the series files are; `auto` lets the cohort show it
    where: str = ""  # the user's sheet, for messages
    images: Mapping[str, ImageOrigin] = field(default_factory=dict)  # by scan, for those that have a 4D image
    image_atlas: Callable[[], ImageAtlas] | None = None  # called only if a model asks, as it may download


class Source(Settings, ABC):
    """The `data` keys that every source shares."""

    name: str
    root: UserPath
    max_motion: PositiveFloat | None
    max_dead: Annotated[float, Field(ge=0, le=1)]
    people: UserPath | None
    frames: PositiveInt | None
    damaged: Literal["stop", "exclude"]
    shuffle_labels: bool
    shuffle_seed: Seed

    @abstractmethod
    def listing(self, progress: Progress) -> Listing: ...

    def with_cache(self, cache: Cache) -> "Source":
        """This source, keeping whatever is slow to list in `cache`."""
        return self

    def fetch_extras(self, progress: Progress) -> None:
        """Download what a run can do without and so never waits for, such as the regions' names."""
