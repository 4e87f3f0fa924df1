"""Person-level metrics with 95% intervals. Metrics are averaged over repeats; predictions never are."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Literal, get_args

import numpy as np
import pandas as pd
from scipy import special

from fmri_cli.evaluation import scores
from fmri_cli.evaluation.predictions import probability_columns

if TYPE_CHECKING:  # scoring needs none of the readers that splitting does
    from fmri_cli.evaluation.splits import Split

Metric = Literal[
    "accuracy", "balanced_accuracy", "sensitivity", "specificity", "precision", "f1", "auc", "auc_pooled"
]
METRICS: tuple[Metric, ...] = get_args(Metric)
WITHIN_SITE = "auc_within_site"  # like `auc`, but both people of a pair are also from one site
DRAWS = 1000
_ENOUGH_FOLDS = 10  # fewer agree by chance too often for their variance to be all that counts
_CELLS_AT_ONCE = 500_000


@dataclass(frozen=True)
class Uncertainty:
    """How intervals are made. It follows from the splits themselves, wherever they came from."""

    unit: Literal["fold", "person", "site"]
    test_to_train: float

    @classmethod
    def of(cls, splits: Sequence[Split], sites: pd.Series) -> Uncertainty:
        ratio = sum(len(s.test) for s in splits) / sum(len(s.train) + len(s.validation) for s in splits)
        if len({split.repeat for split in splits}) == len(splits):
            return cls("person", ratio)
        site_of = sites.to_dict().get
        unseen = all(
            set(map(site_of, s.test)).isdisjoint(map(site_of, s.train + s.validation)) for s in splits
        )
        return cls("site" if unseen else "fold", ratio)

    @classmethod
    def of_table(cls, predictions: pd.DataFrame, people: int) -> Uncertainty:
        """The same from predictions alone, if each fit learned from all the `people` it did not test."""
        repeat, fold, site = (pd.factorize(predictions[name])[0] for name in ("repeat", "fold", "site"))
        splits = _distinct(repeat, fold)
        ratio = len(predictions) / max(splits * people - len(predictions), 1)
        if splits == _distinct(repeat) or fold.min() < 0:
            return cls("person", ratio)
        return cls("site" if _distinct(repeat, site) == _distinct(repeat, site, fold) else "fold", ratio)

    def for_table(self, predictions: pd.DataFrame) -> Uncertainty:
        """Rows that a published protocol spread over folds have no fold to be compared by."""
        return Uncertainty("person", self.test_to_train) if predictions["fold"].isna().any() else self

    @property
    def description(self) -> str:
        names = {"person": "people", "site": "sites"}
        return (
            "corrected resampled t over folds"
            if self.unit == "fold"
            else f"bootstrap over {names[self.unit]}"
        )


@dataclass(frozen=True)
class Tested:
    """A table of predictions as arrays, one value for each row."""

    labels: np.ndarray
    chosen: np.ndarray
    probabilities: np.ndarray
    repeat: np.ndarray
    fold: np.ndarray
    person: np.ndarray
    site: np.ndarray

    @classmethod
    def of(cls, predictions: pd.DataFrame, classes: Sequence[str]) -> Tested:
        """Without a `predicted` column, the most probable class is."""
        labels = _numbers(predictions["label"], classes)
        repeat, fold, person, site = (
            pd.factorize(predictions[column], sort=True)[0] for column in ("repeat", "fold", "person", "site")
        )
        probabilities = np.stack([predictions[c].to_numpy(float) for c in probability_columns(classes)], 1)
        voted = "predicted" in predictions
        chosen = _numbers(predictions["predicted"], classes) if voted else probabilities.argmax(axis=1)
        # Where a published protocol left some folds empty, all rows count as one fold.
        return cls(labels, chosen, probabilities, repeat, fold * (fold.min() >= 0), person, site)

    def take(self, rows: np.ndarray) -> Tested:
        return Tested(*(values[rows] for values in vars(self).values()))

    def measure(self, weights: np.ndarray | None = None, names: Sequence[str] = METRICS) -> np.ndarray:
        """`(draws, metrics)` for `weights` `(draws, rows)`; without them, one draw of everybody."""
        weights = np.ones((1, len(self.labels))) if weights is None else weights
        if len(repeats := np.unique(self.repeat)) > 1:
            masks = (self.repeat == repeat for repeat in repeats)
            each = [self.take(rows).measure(weights[:, rows], names) for rows in masks]
            return scores.mean_of_defined(np.array(each), axis=0)
        groups = {
            "auc": self.fold,
            "auc_pooled": 0,
            WITHIN_SITE: self.fold * (self.site.max() + 1) + self.site,
        }
        found = {
            name: scores.auc(scores.ordered_pairs(self.labels, self.probabilities, weights, groups[name]))
            for name in groups.keys() & names
        }
        if len(found) < len(names):
            found |= scores.decision_scores(self.labels, self.chosen, self.probabilities.shape[1], weights)
        return np.array([found[name] for name in names]).T

    def by(self, groups: np.ndarray, names: Sequence[str] = METRICS) -> np.ndarray:
        """`(groups, metrics)` for the rows' groups, which are numbered from 0."""
        each = np.full((self.repeat.max() + 1, groups.max() + 1, len(names)), np.nan)
        for repeat in np.unique(self.repeat):
            rows = self.repeat == repeat
            present = np.unique(groups[rows])
            each[repeat, present] = self.take(rows).measure(1.0 * (groups[rows] == present[:, None]), names)
        return scores.mean_of_defined(each, axis=0)

    def by_fold(self, names: Sequence[str] = METRICS) -> np.ndarray:
        """`(repeats, folds, metrics)`."""
        folds = self.fold.max() + 1
        weights = (np.arange(folds)[:, None] == self.fold).astype(float)
        masks = (self.repeat == repeat for repeat in np.unique(self.repeat))
        return np.array([self.take(rows).measure(weights[:, rows], names) for rows in masks])

    def resampled(self, unit: str, names: Sequence[str] = METRICS) -> np.ndarray:
        """`(DRAWS, metrics)`. A drawn person or site counts in every repeat, and for every model."""
        units = np.unique(getattr(self, unit), return_inverse=True)[1]
        counts = _draws(units.max() + 1)
        step = max(_CELLS_AT_ONCE * (self.repeat.max() + 1) // len(units), 25)
        parts = (counts[units, start : start + step].T.astype(np.float32) for start in range(0, DRAWS, step))
        return np.concatenate([self.measure(weights, names) for weights in parts])


def _distinct(*columns: np.ndarray) -> int:
    return len(set(zip(*(column.tolist() for column in columns), strict=True)))


def _numbers(names: pd.Series, classes: Sequence[str]) -> np.ndarray:
    """Places in `classes`, or -1."""
    codes, found = pd.factorize(names)
    return np.array([*(classes.index(name) if name in classes else -1 for name in found), -1])[codes]


@lru_cache(maxsize=2)
def _draws(units: int) -> np.ndarray:
    """How often each unit is drawn, `(units, DRAWS)`."""
    cells = np.random.default_rng(0).integers(units, size=(units, DRAWS)) * DRAWS + np.arange(DRAWS)
    return np.bincount(cells.ravel(), minlength=units * DRAWS).reshape(units, DRAWS).astype(np.uint8)


@dataclass(frozen=True)
class Spread:
    """Some metrics' values over folds or resamples, and what turns their variance into a squared error."""

    values: np.ndarray  # (folds or draws, metrics)
    units: int | None  # the people or sites that were resampled; None for folds
    overlap: float  # the share of the variance that is added because fits share training people

    def error(self) -> tuple[np.ndarray, np.ndarray]:
        """Each metric's standard error and degrees of freedom. The error is NaN with nothing to go by."""
        count = np.isfinite(self.values).sum(axis=0)
        squares = np.nansum((self.values - scores.mean_of_defined(self.values, axis=0)) ** 2, axis=0)
        variance = scores.ratio(squares, count - 1)
        if self.units is None:
            freedom, factor = count - 1, 1 / np.maximum(count, 1)
        else:
            freedom = np.full(len(count), self.units - 1)
            factor = scores.ratio(freedom + 1, freedom)
        return np.sqrt(variance * (factor + self.overlap)), np.maximum(freedom, 1)


def spreads(tested: Tested, uncertainty: Uncertainty, names: Sequence[str] = METRICS) -> list[Spread]:
    """The widest counts: a few folds or sites may agree by chance, and no result is surer than its people.

    Folds are not independent, even if they are sites. The overlap is Nadeau and Bengio's (2003) term.
    """

    def resampled(unit: str, overlap: float = 0.0) -> Spread:
        return Spread(tested.resampled(unit, names), len(np.unique(getattr(tested, unit))), overlap)

    if uncertainty.unit == "fold":
        folds = Spread(tested.by_fold(names).reshape(-1, len(names)), None, uncertainty.test_to_train)
        # Each of two people helps to predict the other, which can double the variance between cohorts.
        return [folds] if len(folds.values) >= _ENOUGH_FOLDS else [folds, resampled("person", 1.0)]
    if uncertainty.unit == "site":
        overlap = len(np.unique(tested.fold)) * uncertainty.test_to_train
        return [resampled("person", overlap), resampled("site")]
    return [resampled("person")]


def summarise(predictions: pd.DataFrame, classes: Sequence[str], uncertainty: Uncertainty) -> pd.DataFrame:
    """The columns `metric, value, low, high` for one model's predictions."""
    value, low, high = estimates(Tested.of(predictions, classes), uncertainty.for_table(predictions), METRICS)
    return pd.DataFrame({"metric": METRICS, "value": value, "low": low, "high": high})


def estimates(tested: Tested, uncertainty: Uncertainty, names: Sequence[str]) -> np.ndarray:
    """The values and the bounds of their 95% intervals, `(3, metrics)`."""
    values = tested.measure(None, names)[0]
    # A perfect score is perfect in every fold and resample, and yet not certain.
    least = [
        least_error(tested, name) if value in (0, 1) else 0 for name, value in zip(names, values, strict=True)
    ]
    errors = (spread.error() for spread in spreads(tested, uncertainty, names))
    margin = np.fmax.reduce([special.stdtrit(freedom, 0.975) * np.maximum(e, least) for e, freedom in errors])
    return np.array([values, values - margin, values + margin]).clip(0, 1)


def least_error(tested: Tested, metric: str = "accuracy") -> float:
    """Where nothing varies, some of those whom the metric counts could have gone the other way: 3, at 95%."""
    classes = tested.probabilities.shape[1]
    members, calls = (
        [len(np.unique(tested.person[of == number])) for number in range(classes)]
        for of in (tested.labels, tested.chosen)
    )
    counted = {"accuracy": sum(members)}
    if classes == 2:
        counted |= {
            "sensitivity": members[1],
            "f1": members[1],
            "specificity": members[0],
            "precision": calls[1],
        }
    return 1.5 / max(counted.get(metric, min(members)), 1)


def by_group(predictions: pd.DataFrame, classes: Sequence[str], columns: list[str]) -> pd.DataFrame:
    """Every metric, and the number of people, for each value of `columns`."""
    predictions = predictions.dropna(subset=columns)
    grouped = predictions.groupby(columns)
    table = grouped["person"].nunique().reset_index(name="people")
    if table.empty:
        return table.reindex(columns=[*table, *METRICS])
    values = Tested.of(predictions, classes).by(grouped.ngroup().to_numpy())
    return table.join(pd.DataFrame(values, columns=METRICS))


def confusion(predictions: pd.DataFrame, classes: Sequence[str]) -> pd.DataFrame:
    """Counts of people, summed over repeats: one row per true label, one column per predicted one."""
    counts = np.zeros((len(classes), len(classes)), int)
    np.add.at(counts, tuple(_numbers(predictions[name], classes) for name in ("label", "predicted")), 1)
    return pd.DataFrame(counts, pd.Index(classes, name="label"), pd.Index(classes, name="predicted"))
