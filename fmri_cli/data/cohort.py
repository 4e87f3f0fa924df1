"""The people and scans of an experiment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from fmri_cli.core.hashing import digest
from fmri_cli.data.scan_images import ScanImages


@dataclass(frozen=True)
class Cohort:
    """`listed` has every scan of the source, with `included` and `reason`. `scans` has the included ones."""

    listed: pd.DataFrame
    scans: pd.DataFrame  # sorted by person and scan; its row numbers index every per-scan array
    classes: tuple[str, ...]
    series: Mapping[str, Sequence[np.ndarray]]  # atlas -> one float32 (frames, regions) array per scan
    simulated: bool
    # atlas -> one row per region: `id` and, where known, `name`, `network`, `x`, `y` and `z`
    regions: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    images: ScanImages | None = None  # None if the source has only region series

    @cached_property
    def people(self) -> pd.DataFrame:
        """One row per person, indexed by id. Someone scanned at two sites belongs to the first scan's."""
        return self.scans.drop_duplicates("person").set_index("person")

    @cached_property
    def labels(self) -> np.ndarray:
        """Each scan's index into `classes`."""
        return pd.Index(self.classes).get_indexer(self.scans["label"])

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the content, whatever folder it was read from."""
        columns = ["person", "scan", "site", "label", "age", "sex", "motion", "tr", "digest"]
        return digest(self.classes, self.scans.filter(columns).to_csv(index=False, lineterminator="\n"))

    def take(self, rows: Sequence[int] | np.ndarray) -> "Cohort":
        """The cohort with these rows as its scans, in this order. A row may be taken twice."""
        series = {atlas: [arrays[row] for row in rows] for atlas, arrays in self.series.items()}
        return replace(self, scans=self.scans.iloc[rows].reset_index(drop=True), series=series)

    def rows(self, people: Sequence[str]) -> np.ndarray:
        """The row numbers of these people's scans."""
        found = [self._rows_by_person[person] for person in set(people) & self._rows_by_person.keys()]
        return np.sort(np.concatenate([np.empty(0, int), *found]))

    @cached_property
    def _rows_by_person(self) -> dict[str, np.ndarray]:
        return self.scans.groupby("person").indices
