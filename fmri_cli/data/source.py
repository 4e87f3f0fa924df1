"""What a source adapter provides: a table of scans, and where each scan's series is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

import numpy as np
import pandas as pd
from pydantic import Field, PositiveFloat, PositiveInt, PrivateAttr

from fmri_cli.core.cache import Cache
from fmri_cli.core.errors import UserError
from fmri_cli.core.progress import Progress
from fmri_cli.core.settings import Seed, Settings, UserPath
from fmri_cli.data.atlases import known_regions, standard_atlas
from fmri_cli.data.image_origins import ImageAtlas, ImageOrigin
from fmri_cli.data.memo import remembered, remembered_table
from fmri_cli.data.series import Origin

T = TypeVar("T")
Rows = Literal["auto", "frames", "regions"]
UNNAMED = "own"  # the atlas of series that came without its name
EXTERNAL = "in_test_cohort"  # the column that tells the two cohorts of `cv=external` apart
# Columns that loading, segments and protocols add to the scans, and act on wherever they find them.
ADDED_COLUMNS = (
    *("included", "listed_as", "frames", "digest", "dead_regions", "dead_share"),
    *("segment", "start", "owner", "copy", EXTERNAL),
)


@dataclass(frozen=True)
class Listing:
    """Every scan that a source knows of, before any rule is applied or any series is read.

    `scans` has one row per scan: `person`, `scan` (unique, and independent of where the data lies), `site`,
    `label`, `age`, `sex` (`female` or `male`), `motion` (mean framewise displacement, mm), `reason` (empty,
    or why the source itself rules the scan out) and any further columns, such as `tr` (seconds),
    but none of `ADDED_COLUMNS`. Unknown values are missing.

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
    sample: Annotated[int, Field(ge=2)] | None
    frames: PositiveInt | None
    damaged: Literal["stop", "exclude"]
    shuffle_labels: bool
    shuffle_seed: Seed
    _cache: Cache | None = PrivateAttr(None)

    @abstractmethod
    def listing(self, progress: Progress) -> Listing: ...

    def with_cache(self, cache: Cache) -> Self:
        """This source, keeping whatever is slow to list in `cache`."""
        copy = self.model_copy()
        copy._cache = cache
        return copy

    def remember(self, files: Iterable[Path], settings: Any, make: Callable[[], T]) -> T:
        return remembered(self._cache, files, settings, make)

    def remember_table(
        self, files: Iterable[Path], settings: Any, make: Callable[[], pd.DataFrame]
    ) -> pd.DataFrame:
        return remembered_table(self._cache, files, settings, make)

    def region_table(self, atlas: str) -> pd.DataFrame | None:
        return known_regions(atlas, self.root, self._cache)

    def fetch_extras(self, progress: Progress) -> None:
        """Download what a run can do without and so never waits for, such as the regions' names."""

    def fetch_atlases(self, names: Iterable[str], url: str | None, key: str, progress: Progress) -> None:
        """`key` is the setting that holds `url`. A name that is no standard atlas is passed over."""
        for name in names:
            try:
                if atlas := standard_atlas(name, self.root, url):
                    atlas.download(progress, key)
            except UserError as error:
                progress.note(f"The regions of {name} will go by number. {error}")
