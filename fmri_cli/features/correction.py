"""The settings that take site effects and confounds out of connectivity."""

from typing import Annotated, Any, Literal

import pandas as pd
import torch
from torch import Tensor

from fmri_cli.core.errors import UserError, some
from fmri_cli.core.settings import ONE_OR_LIST, Settings
from fmri_cli.features import covariates
from fmri_cli.features.scans import Batch, TrainingScans

Columns = Annotated[tuple[str, ...], ONE_OR_LIST]
CORRECTED = ("connectivity", "edges", "slow", "asymmetry")  # the inputs that a correction reaches


class Harmonize(Settings):
    method: Literal["none", "combat"]
    preserve: Columns = ()


class Correction(Settings):
    confounds: Columns
    harmonize: Harmonize

    @property
    def columns(self) -> dict[str, tuple[str, ...]]:
        """The cohort's columns that are read, by the name of the per-scan input that carries them."""
        columns = {"confounds": self.confounds} if self.confounds else {}
        if self.harmonize.method == "combat":
            columns |= {"batch": ("site",), "preserved": self.harmonize.preserve}
        return columns

    def used_by(self, names: tuple[str, ...]) -> dict[str, Any]:
        return self.model_dump() if self.columns and set(names) & set(CORRECTED) else {}

    def per_scan(self, scans: pd.DataFrame) -> Batch:
        for column in (column for columns in self.columns.values() for column in columns):
            _check_column(scans, column)
        if "site" in self.harmonize.preserve:
            raise UserError("harmonize.preserve cannot hold site: that is what ComBat removes.")
        return {name: covariates.per_scan(scans, columns) for name, columns in self.columns.items()}

    def per_new_scan(self, scans: pd.DataFrame) -> Batch:
        """For a saved fit. Nothing is learned, so a column may be unknown or absent."""
        return {name: covariates.per_new_scan(scans, columns) for name, columns in self.columns.items()}


def removed_effects(train: TrainingScans) -> Tensor:
    """The columns `(scans, effects)` whose effects this fold's corrections have taken out."""
    names = [name for name in ("confounds", "batch") if train.has(name)]
    designs = [covariates.encode(train.take(name), covariates.fit(train, name)) for name in names]
    return torch.column_stack([train.weights.new_empty(len(train.weights), 0), *designs])


def _check_column(scans: pd.DataFrame, column: str) -> None:
    where = "confounds or harmonize"
    if column not in scans:
        raise UserError(f"{where}: {column} is not a column of this dataset: {some(scans.columns, 20)}.")
    if scans[column].isna().all():
        raise UserError(f"{where}: {column} is not known for any scan.")
    if column in ("person", "scan"):
        raise UserError(f"{where}: {column} names people, and says nothing about one not yet seen.")
    # A correction reads its columns for test people too, so a second copy of the diagnosis would leak.
    people = scans.drop_duplicates("person")
    labels = people.groupby(column, dropna=False)["label"].nunique()
    if column == "label" or (labels.max() == 1 and len(labels) <= len(people) / 2):
        raise UserError(f"{where}: {column} gives the diagnosis away, so it cannot be used on test people.")
