"""Person-level metrics with 95% intervals. Metrics are averaged over repeats; predictions never are."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from scipy import special

from fmri_cli.evaluation import scores
from fmri_cli.evaluation.predictions import probability_columns
from fmri_cli.evaluation.splits import Split

METRICS = (
    "accuracy",
    "balanced_accuracy",
    "sensitivity",
    "specificity",
    "precision",
    "f1",
    "auc",
    "auc_pooled",
)
DRAWS = 2000
_DRAWS_AT_ONCE = 250


@dataclass(frozen=True)
class Uncertainty:
    """How intervals are made. It follows from the splits themselves, wherever they came from."""

    unit: Literal["fold", "person", "site"]
    test_to_train: float

    @classmethod
    def of(cls, splits: Sequence[Split], sites: pd.Series) -> "Uncertainty":
        ratio = sum(len(s.test) for s in splits) / sum(len(s.train) + len(s.validation) for s in splits)
        if len({split.repeat for split in splits}) == len(splits):
            return cls("person", ratio)
        unseen = all(set(sites[list(s.test)]).isdisjoint(sites[list(s.train + s.validation)]) for s in splits)
        return cls("site" if unseen else "fold", ratio)

    def for_table(self, predictions: pd.DataFrame) -> "Uncertainty":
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


def summarise(predictions: pd.DataFrame, classes: Sequence[str], uncertainty: Uncertainty) -> pd.DataFrame:
    """The columns `metric, value, low, high` for one model's predictions."""
    values = measure(predictions, classes)[0]
    uncertainty = uncertainty.for_table(predictions)
    if uncertainty.unit == "fold":
        per_fold = by_group(predictions, classes, ["repeat", "fold"])[list(METRICS)].to_numpy()
        margin = corrected_t_margin(per_fold, uncertainty.test_to_train)
        low, high = values - margin, values + margin
    else:
        # A few sites may agree by chance, and no result is surer than its number of people allows.
        bounds = np.array([_bootstrap(predictions, classes, unit) for unit in {uncertainty.unit, "person"}])
        low, high = np.fmin.reduce(bounds[:, 0]), np.fmax.reduce(bounds[:, 1])
    return pd.DataFrame({"metric": METRICS, "value": values, "low": low.clip(0, 1), "high": high.clip(0, 1)})


def by_group(predictions: pd.DataFrame, classes: Sequence[str], columns: list[str]) -> pd.DataFrame:
    """Every metric, and the number of people, for each value of `columns`."""
    rows = [
        (*key, group["person"].nunique(), *measure(group, classes)[0])
        for key, group in predictions.groupby(columns)
    ]
    return pd.DataFrame(rows, columns=[*columns, "people", *METRICS])


def confusion(predictions: pd.DataFrame, classes: Sequence[str]) -> pd.DataFrame:
    """Counts of people, summed over repeats: one row per true label, one column per predicted one."""
    counts = pd.crosstab(predictions["label"], predictions["predicted"])
    return counts.reindex(index=list(classes), columns=list(classes), fill_value=0)


def measure(
    predictions: pd.DataFrame, classes: Sequence[str], weights: np.ndarray | None = None
) -> np.ndarray:
    """`(draws, metrics)` for `weights` `(draws, rows)`; without them, one draw of everybody."""
    weights = np.ones((1, len(predictions))) if weights is None else weights
    labels = pd.Index(classes).get_indexer(predictions["label"])
    probabilities = predictions[probability_columns(classes)].to_numpy()
    chosen = probabilities
    if "predicted" in predictions:  # a vote in two rounds need not choose the most probable class
        chosen = np.eye(len(classes))[pd.Index(classes).get_indexer(predictions["predicted"])]
    repeats = predictions["repeat"].to_numpy()
    folds = np.zeros(len(labels)) if predictions["fold"].isna().any() else predictions["fold"].to_numpy(int)

    def of(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return labels[rows], probabilities[rows], weights[:, rows]

    per_repeat = []
    for repeat in np.unique(repeats):
        rows = repeats == repeat
        found = scores.decision_scores(labels[rows], chosen[rows], weights[:, rows])
        within = [scores.ordered_pairs(*of(rows & (folds == fold))) for fold in np.unique(folds[rows])]
        found["auc"] = scores.auc(np.sum(within, axis=0))
        found["auc_pooled"] = scores.auc(scores.ordered_pairs(*of(rows)))
        per_repeat.append([found[name] for name in METRICS])
    return scores.mean_of_defined(np.array(per_repeat), axis=0).T


def corrected_t_margin(per_fold: np.ndarray, test_to_train: float) -> np.ndarray:
    """Half the 95% interval for the mean of each column (Nadeau and Bengio 2003).

    Folds share training people, so their values are not independent; the second term allows for that.
    """
    folds = np.isfinite(per_fold).sum(axis=0)
    squares = np.nansum((per_fold - scores.mean_of_defined(per_fold, axis=0)) ** 2, axis=0)
    variance = scores.ratio(squares, folds - 1) * (1 / np.maximum(folds, 1) + test_to_train)
    return special.stdtrit(np.maximum(folds - 1, 1), 0.975) * np.sqrt(variance)


def _bootstrap(predictions: pd.DataFrame, classes: Sequence[str], unit: str) -> np.ndarray:
    """Percentile intervals. A person or site that is drawn counts in every repeat."""
    units, names = pd.factorize(predictions[unit], sort=True)
    random, even = np.random.default_rng(0), np.full(len(names), 1 / len(names))
    draws = [
        measure(
            predictions, classes, random.multinomial(len(names), even, _DRAWS_AT_ONCE)[:, units].astype(float)
        )
        for _ in range(DRAWS // _DRAWS_AT_ONCE)
    ]
    return pd.DataFrame(np.concatenate(draws)).quantile([0.025, 0.975]).to_numpy()
