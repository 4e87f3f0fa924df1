"""Everything that a run found, as tidy tables. They feed every file, figure and line of output."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from fmri_cli.data.cohort import Cohort
from fmri_cli.evaluation import metrics
from fmri_cli.evaluation.predictions import by_level, tested_rows
from fmri_cli.evaluation.protocol import Plan, Protocol
from fmri_cli.evaluation.splits import Split
from fmri_cli.reporting.drawing import Drawing
from fmri_cli.reporting.marks import published
from fmri_cli.training.job import Fit
from fmri_cli.training.recipe import Recipe

COHORT_COLUMNS = ["person", "scan", "site", "label", "frames", "included", "reason", "dead_regions"]
COHORT_COLUMNS += ["age", "sex", "motion", "listed_as"]


@dataclass(frozen=True)
class Results:
    cohort: Cohort
    protocol: Protocol
    plan: Plan
    recipes: Sequence[Recipe]  # the model first, then the baselines
    fits: Mapping[str, Sequence[Fit]]  # by the recipes' names, in their order
    data_title: str

    @property
    def splits(self) -> Sequence[Split]:
        return self.plan.splits

    @property
    def mark(self) -> str:
        """What every table and figure of a published protocol says. Empty under the strict one."""
        strict = self.protocol.name == "strict"
        return "" if strict else published(self.plan.leaked_people, self.protocol.shortcuts)

    @property
    def model(self) -> str:
        return next(iter(self.fits))

    @cached_property
    def uncertainty(self) -> metrics.Uncertainty:
        return self._of_splits.for_table(self.predictions[self.model])

    @cached_property
    def _of_splits(self) -> metrics.Uncertainty:
        return metrics.Uncertainty.of(self.splits, self.plan.cohort.people["site"])

    @cached_property
    def levels(self) -> dict[str, dict[str, pd.DataFrame]]:
        """Each model's predictions by segment (if it has any), by scan and by person."""
        return {
            recipe.name: by_level(
                tested_rows(recipe.units(self.plan.cohort), self.fits[recipe.name]),
                self.cohort.classes,
                recipe.features.segments.vote,
            )
            for recipe in self.recipes
        }

    @cached_property
    def predictions(self) -> dict[str, pd.DataFrame]:
        return {name: levels["person"] for name, levels in self.levels.items()}

    @property
    def drawing(self) -> Drawing:
        title, levels = f"{self.model} on {self.data_title}\n{self.mark}".strip(), self.levels[self.model]
        shown = dict(reversed(levels.items())) if "segment" in levels else {"person": levels["person"]}
        histories = [fit.history for fit in self.fits[self.model]]
        return Drawing(title, self.cohort.classes, shown, self.predictions, histories)

    @cached_property
    def metrics(self) -> pd.DataFrame:
        return self._per_model(lambda table: metrics.summarise(table, self.cohort.classes, self.uncertainty))

    @cached_property
    def confusion(self) -> pd.DataFrame:
        return metrics.confusion(self.predictions[self.model], self.cohort.classes)

    @cached_property
    def unit_metrics(self) -> pd.DataFrame:
        return _stack(
            "level", self._units, lambda t: metrics.summarise(t, self.cohort.classes, self._of_splits)
        )

    @property
    def _units(self) -> dict[str, pd.DataFrame]:
        return {level: table for level, table in self.levels[self.model].items() if level != "person"}

    def tables(self) -> dict[str, pd.DataFrame]:
        """The result files, by name."""
        classes, everyone = self.cohort.classes, self._per_model(lambda table: table)
        units = self._units
        # Where a published protocol spreads people over folds, a fold is scored on what it was given.
        whole = {
            name: next(table for table in reversed(levels.values()) if table["fold"].notna().all())
            for name, levels in self.levels.items()
        }
        tables = {
            "predictions.csv": self.predictions[self.model],
            "baselines.csv": everyone[everyone["model"] != self.model],
            "units.csv": _stack(
                "level", units, lambda table: table.astype({"segment": "Int64"} if "segment" in table else {})
            ),
            "unit_metrics.csv": self.unit_metrics,
            "unit_confusion.csv": _stack(
                "level", units, lambda t: metrics.confusion(t, classes).reset_index()
            ),
            "folds.csv": _stack("model", whole, lambda t: metrics.by_group(t, classes, ["repeat", "fold"])),
            "sites.csv": self._per_model(lambda table: metrics.by_group(table, classes, ["site"])),
            "confusion.csv": self.confusion.reset_index(),
            "metrics.csv": self.metrics,
        }
        return (
            {name: table.assign(protocol=self.mark) for name, table in tables.items()}
            if self.mark
            else tables
        )

    def _per_model(self, make: Callable[[pd.DataFrame], pd.DataFrame]) -> pd.DataFrame:
        return _stack("model", self.predictions, make)


def _stack(
    column: str, tables: Mapping[str, pd.DataFrame], make: Callable[[pd.DataFrame], pd.DataFrame]
) -> pd.DataFrame:
    """What `make` gives for each table, under one another, with the tables' names in a first column."""
    made = [make(table) for table in tables.values()]
    stacked = pd.concat(made, ignore_index=True)
    stacked.insert(0, column, np.repeat(list(tables), [len(table) for table in made]))
    return stacked
