"""The results of a run whose folds each chose their own recipe."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from fmri_cli.core.errors import some
from fmri_cli.evaluation.predictions import by_level, tested_rows
from fmri_cli.reporting.results import Results
from fmri_cli.training.recipe import Recipe


@dataclass(frozen=True, kw_only=True)
class TunedResults(Results):
    chosen: Sequence[Recipe]  # for each of the model's fits
    tuning: pd.DataFrame

    @cached_property
    def levels(self) -> dict[str, dict[str, pd.DataFrame]]:
        """Folds may cut scans and vote differently, so each way is pooled by itself."""
        levels: dict[str, dict[str, pd.DataFrame]] = {}
        for recipe in self.recipes:
            fits = self.fits[recipe.name]
            ways = [
                own.features.segments
                for own in (self.chosen if recipe.name == self.model else [recipe] * len(fits))
            ]
            parts = [
                by_level(
                    tested_rows(
                        way.cut(self.plan.cohort), [f for f, w in zip(fits, ways, strict=True) if w == way]
                    ),
                    self.cohort.classes,
                    way.vote,
                )
                for way in dict.fromkeys(ways)
            ]
            levels[recipe.name] = {
                level: pd.concat(part[level] for part in parts).sort_values(
                    ["repeat", "person"], kind="stable", ignore_index=True
                )
                for level in min(parts, key=len)
            }
        return levels

    @property
    def choices(self) -> str:
        """What the folds chose, in a sentence."""
        keys = list(self.tuning.columns[2 : self.tuning.columns.get_loc("metric")])
        counts = self.tuning.loc[self.tuning["chosen"], keys].value_counts()
        listed = (
            f"{' '.join(map('{}={}'.format, keys, values))} in {count}" for values, count in counts.items()
        )
        first, failed = self.tuning.iloc[0], self.tuning["error"][self.tuning["error"] != ""]
        sentence = f"Chosen by {first['metric']} on {first['scored_on']}: "
        sentence += f"{some(listed, separator='; ')} of {counts.sum()} folds."
        return sentence + (f" {len(failed)} tries failed, such as: {failed.iloc[0]}" if len(failed) else "")

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"tuning.csv": self.tuning} | super().tables()
