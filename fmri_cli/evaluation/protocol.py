"""The protocols. `strict` splits people; `published` takes the shortcuts that papers have taken.

A shortcut changes only what counts as a person: each scan, segment or copy gets an id of its own, and is
then split, trained on and tested by the same code as ever. The column `owner` remembers who it really is.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pandas as pd
from pydantic import model_validator

from fmri_cli.core.errors import UserError
from fmri_cli.core.settings import Settings
from fmri_cli.data.cohort import Cohort
from fmri_cli.evaluation.balancing import Balance, balanced
from fmri_cli.evaluation.splits import Scheme, Split, splits_table
from fmri_cli.features.segments import Segments


class Protocol(Settings):
    name: Literal["strict", "published"]
    split: Literal["person", "scan", "segment"] = "person"
    balance_first: bool = False
    stop_on_test: bool = False

    @model_validator(mode="after")
    def _strict_is_strict(self) -> Self:
        if self.name == "strict" and self.shortcuts:
            raise ValueError("only protocol=published takes shortcuts")
        return self

    @property
    def shortcuts(self) -> list[str]:
        taken = {
            f"split by {self.split}": self.split != "person",
            "balanced before the split": self.balance_first,
            "stopped on the test fold": self.stop_on_test,
        }
        return [words for words, is_taken in taken.items() if is_taken]

    def plan(self, cohort: Cohort, scheme: Scheme, segments: Segments, balance: Balance) -> "Plan":
        if self.split == "person" and not self.balance_first:
            return Plan(cohort, scheme.split(cohort.people))
        if scheme.splits:
            raise UserError(
                "cv.splits lists people, so it needs protocol.split=person and protocol.balance_first=false."
            )
        if self.split == "segment":
            if not segments.active:
                raise UserError("protocol.split=segment needs segments, such as features.segments.count=7.")
            cohort = segments.cut(cohort)
        scans = cohort.scans.assign(owner=cohort.scans["person"], copy=0)
        if self.balance_first:
            units = scans.groupby(self._unit_columns, sort=False).ngroup()
            labels = scans["label"].groupby(units).first().to_numpy()
            chosen = pd.DataFrame({"unit": balanced(labels, balance, np.random.default_rng(scheme.seed))})
            rows = chosen.assign(copy=chosen.groupby("unit").cumcount()).join(
                pd.Series(units.index, units, name="row"), on="unit"
            )
            scans = scans.loc[rows["row"]].assign(copy=rows["copy"].to_numpy())
        # Numbers, because ids joined from the users' own could collide.
        numbers = scans.groupby([*self._unit_columns, "copy"], sort=False).ngroup()
        scans = scans.assign(person=numbers.map("unit{:07d}".format))
        cohort = replace(cohort.take(scans.index), scans=scans.reset_index(drop=True))
        return Plan(cohort, scheme.split(cohort.people))

    @property
    def _unit_columns(self) -> list[str]:
        return ["scan", "segment"] if self.split == "segment" else [self.split]


@dataclass(frozen=True)
class Plan:
    """The cohort as the fits see it, and its splits."""

    cohort: Cohort
    splits: Sequence[Split]

    @cached_property
    def table(self) -> pd.DataFrame:
        """`splits.csv`. Where people were not the unit, a `unit` column tells a person's rows apart."""
        table = splits_table(self.splits)
        if "owner" not in self.cohort.scans:
            return table
        return table.assign(person=table["person"].map(self.cohort.people["owner"]), unit=table["person"])

    @cached_property
    def leaked_people(self) -> int:
        """How many people were tested by a fit that had also learned from them."""
        if "unit" not in self.table:
            return 0
        sides = self.table["role"].eq("test").groupby([self.table[k] for k in ("repeat", "fold", "person")])
        both = sides.nunique() > 1
        return both[both].index.get_level_values("person").nunique()
