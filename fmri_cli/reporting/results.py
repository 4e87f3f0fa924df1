"""Everything that a run found, as tidy tables. They feed every file, figure and line of output."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from fmri_cli.data.cohort import Cohort
from fmri_cli.evaluation import metrics
from fmri_cli.evaluation.predictions import person_predictions, scan_predictions
from fmri_cli.evaluation.splits import Split
from fmri_cli.training.job import Fit

COHORT_COLUMNS = ["person", "scan", "site", "label", "frames", "included", "reason", "dead_regions"]
COHORT_COLUMNS += ["age", "sex", "motion", "listed_as"]


@dataclass(frozen=True)
class Results:
    cohort: Cohort
    splits: Sequence[Split]
    fits: Mapping[str, Sequence[Fit]]  # the model first, then the baselines
    data_title: str

    @property
    def model(self) -> str:
        return next(iter(self.fits))

    @cached_property
    def uncertainty(self) -> metrics.Uncertainty:
        return metrics.Uncertainty.of(self.splits, self.cohort.people["site"])

    @cached_property
    def scans(self) -> dict[str, pd.DataFrame]:
        return {name: scan_predictions(self.cohort, fits) for name, fits in self.fits.items()}

    @cached_property
    def predictions(self) -> dict[str, pd.DataFrame]:
        return {name: person_predictions(table, self.cohort.classes) for name, table in self.scans.items()}

    @cached_property
    def metrics(self) -> pd.DataFrame:
        return self._per_model(lambda table: metrics.summarise(table, self.cohort.classes, self.uncertainty))

    @cached_property
    def confusion(self) -> pd.DataFrame:
        return metrics.confusion(self.predictions[self.model], self.cohort.classes)

    def tables(self) -> dict[str, pd.DataFrame]:
        """The result files, by name."""
        classes, everyone = self.cohort.classes, self._per_model(lambda table: table)
        return {
            "predictions.csv": self.predictions[self.model],
            "baselines.csv": everyone[everyone["model"] != self.model],
            "units.csv": self.scans[self.model],
            "folds.csv": self._per_model(lambda table: metrics.by_group(table, classes, ["repeat", "fold"])),
            "sites.csv": self._per_model(lambda table: metrics.by_group(table, classes, ["site"])),
            "confusion.csv": self.confusion.reset_index(),
            "metrics.csv": self.metrics,
        }

    def _per_model(self, make: Callable[[pd.DataFrame], pd.DataFrame]) -> pd.DataFrame:
        tables = {name: make(table) for name, table in self.predictions.items()}
        return pd.concat(tables, names=["model"]).reset_index(level="model").reset_index(drop=True)
