"""Is one model better than another on the same splits? Differences, their 95% intervals and p-values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
from scipy import special

from fmri_cli.evaluation.metrics import Spread, Tested, Uncertainty, least_error, spreads

Test = Literal["t", "wilcoxon"]
Correction = Literal["holm", "fdr", "none"]


@dataclass(frozen=True)
class Difference:
    value: float
    low: float
    high: float
    p: float  # two-sided
    method: str


@dataclass(frozen=True)
class Score:
    """One metric of one model. It keeps its resamples, for any number of comparisons."""

    predictions: pd.DataFrame | Sequence[Tested]  # several are seeds, whose metrics are averaged
    classes: Sequence[str]
    uncertainty: Uncertainty
    metric: str = "auc"

    @cached_property
    def seeds(self) -> list[Tested]:
        if isinstance(self.predictions, pd.DataFrame):
            return [Tested.of(self.predictions, self.classes)]
        return list(self.predictions)

    @cached_property
    def value(self) -> float:
        return float(np.mean([seed.measure(None, [self.metric]) for seed in self.seeds]))

    @cached_property
    def folds(self) -> np.ndarray:
        """`(repeats, folds)`."""
        return np.mean([seed.by_fold([self.metric]) for seed in self.seeds], axis=0)[..., 0]

    @cached_property
    def spreads(self) -> list[Spread]:
        kinds = zip(*(spreads(seed, self.uncertainty, [self.metric]) for seed in self.seeds), strict=True)
        return [replace(kind[0], values=np.mean([one.values for one in kind], axis=0)) for kind in kinds]


def difference(first: Score, second: Score, test: Test = "t") -> Difference:
    """`first` minus `second`, which tested the same people in the same folds. No field is ever NaN."""
    value = round(first.value - second.value, 12)
    if np.isnan(value):
        return Difference(0.0, -1.0, 1.0, 1.0, f"none: {first.metric} is undefined")
    gaps = [
        replace(a, values=a.values - b.values) for a, b in zip(first.spreads, second.spreads, strict=True)
    ]
    found = [_t_test(value, spread, least_error(first.seeds[0])) for spread in gaps]
    margin, p = (float(max(column)) for column in zip(*found, strict=True))
    method = first.uncertainty.description
    if test == "wilcoxon" and first.uncertainty.unit != "person":
        p, method = _wilcoxon(first.folds - second.folds), "Wilcoxon signed-rank over folds"
    return Difference(value, max(value - margin, -1.0), min(value + margin, 1.0), p, method)


def _t_test(value: float, gaps: Spread, least: float) -> tuple[float, float]:
    """Half the interval, and the p-value."""
    (error,), (freedom,) = gaps.error()
    if np.isnan(error):
        return 2.0, 1.0
    if value == 0 and error < 1e-12:
        return 0.0, 1.0
    error = max(error, least)
    return special.stdtrit(freedom, 0.975) * error, 2 * special.stdtr(freedom, -abs(value) / error)


def _wilcoxon(gaps: np.ndarray) -> float:
    """Repeats test the same people again, so they add no folds: this is the median of their p-values."""
    from scipy import stats

    repeats = [folds[folds != 0] for folds in np.nan_to_num(gaps).round(12)]
    return float(np.median([stats.wilcoxon(folds).pvalue if len(folds) > 1 else 1.0 for folds in repeats]))


def adjust(p: Sequence[float], correction: Correction = "holm") -> np.ndarray:
    """P-values that allow for their number: Holm's for any false claim, Benjamini-Hochberg's for the FDR."""
    values = np.array(p, dtype=float)
    if correction == "none" or not len(values):
        return values
    if correction == "fdr":
        from scipy import stats

        return stats.false_discovery_control(values)
    order = np.argsort(values)
    values[order] = np.maximum.accumulate(values[order] * np.arange(len(values), 0, -1)).clip(max=1)
    return values
