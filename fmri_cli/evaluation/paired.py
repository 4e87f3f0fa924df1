"""Is one model better than another on the same splits? Differences, their 95% intervals and p-values."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
from scipy import special

from fmri_cli.evaluation import metrics
from fmri_cli.evaluation.metrics import METRICS, Uncertainty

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
    """One metric of one model's predictions. It keeps its resamples, for any number of comparisons."""

    predictions: pd.DataFrame
    classes: Sequence[str]
    uncertainty: Uncertainty
    metric: str = "auc"

    @cached_property
    def value(self) -> float:
        return float(metrics.measure(self.predictions, self.classes)[0, METRICS.index(self.metric)])

    @cached_property
    def folds(self) -> pd.Series:
        table = metrics.by_group(self.predictions, self.classes, ["repeat", "fold"])
        return table.set_index(["repeat", "fold"])[self.metric]

    @cached_property
    def draws(self) -> dict[str, np.ndarray]:
        found = {}
        for unit in {self.uncertainty.unit, "person"}:
            units, names = pd.factorize(self.predictions[unit], sort=True)
            even = np.full(len(names), 1 / len(names))
            weights = np.random.default_rng(0).multinomial(len(names), even, metrics.DRAWS)[:, units]
            values = metrics.measure(self.predictions, self.classes, weights.astype(float))
            found[unit] = values[:, METRICS.index(self.metric)]
        return found


def difference(first: Score, second: Score, test: Test = "t") -> Difference:
    """`first` minus `second`, which tested the same people in the same folds. No field is ever NaN."""
    value, uncertainty = first.value - second.value, first.uncertainty
    if np.isnan(value):
        return Difference(0.0, -1.0, 1.0, 1.0, f"none: {first.metric} is undefined")
    if uncertainty.unit == "fold":
        gaps = (first.folds - second.folds).dropna().to_numpy()
        spreads = [(gaps, 1 / max(len(gaps), 1) + uncertainty.test_to_train, len(gaps))]
    else:
        counts = {unit: first.predictions[unit].nunique() for unit in first.draws}
        spreads = [(first.draws[u] - second.draws[u], n / max(n - 1, 1), n) for u, n in counts.items()]
    people = first.predictions["person"].nunique()
    found = [_t_test(value, *spread, people) for spread in spreads]
    margin, p = (float(max(column)) for column in zip(*found, strict=True))
    method = uncertainty.description
    if test == "wilcoxon" and uncertainty.unit != "person":
        p, method = _wilcoxon(first.folds - second.folds), "Wilcoxon signed-rank over folds"
    return Difference(value, max(value - margin, -1.0), min(value + margin, 1.0), p, method)


def _t_test(value: float, gaps: np.ndarray, factor: float, units: int, people: int) -> tuple[float, float]:
    """Half the interval, and the p-value."""
    gaps = gaps[np.isfinite(gaps)]
    if min(len(gaps), units) < 2:
        return 2.0, 1.0
    if value == 0 and not gaps.any():
        return 0.0, 1.0
    # Gaps that happen to be equal are not certain: one person could have gone the other way.
    error = max(np.sqrt(factor * gaps.var(ddof=1)), 1.5 / people)
    return special.stdtrit(units - 1, 0.975) * error, 2 * special.stdtr(units - 1, -abs(value) / error)


def _wilcoxon(gaps: pd.Series) -> float:
    """Repeats test the same people again, so they add no folds: this is the median of their p-values."""
    from scipy import stats

    repeats = [repeat[repeat != 0] for _, repeat in gaps.dropna().round(12).groupby(level=0)]
    return float(np.median([stats.wilcoxon(r).pvalue if len(r) > 1 else 1.0 for r in repeats] or [1.0]))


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
