"""How well site, sex, age and motion each tell the label: the score that needs no brain."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from fmri_cli.evaluation import metrics
from fmri_cli.evaluation.predictions import probability_columns
from fmri_cli.evaluation.splits import Split

# From the training people's values, their one-hot labels and the test people's values, to probabilities.
Predictor = Callable[[pd.Series, np.ndarray, pd.Series], np.ndarray]


def predictability(people: pd.DataFrame, classes: Sequence[str], splits: Sequence[Split]) -> pd.DataFrame:
    """The columns `predictor, metric, value, low, high`, for the predictors that differ between people.

    `people` is indexed by id, and has `label` and a column for each of `PREDICTORS`.
    """
    tables = []
    for name in PREDICTORS:
        if splits and people[name].nunique() > 1:
            uncertainty = metrics.Uncertainty.of(splits, people["site"])
            folds = pd.concat([_fold(people, classes, split, name) for split in splits])
            tables.append(metrics.summarise(folds, classes, uncertainty).assign(predictor=name))
    columns = ["predictor", "metric", "value", "low", "high"]
    return pd.concat(tables, ignore_index=True)[columns] if tables else pd.DataFrame(columns=columns)


def _fold(people: pd.DataFrame, classes: Sequence[str], split: Split, name: str) -> pd.DataFrame:
    train, test = people.loc[[*split.train, *split.validation]], people.loc[list(split.test)]
    targets = np.eye(len(classes))[pd.Index(classes).get_indexer(train["label"])]
    table = pd.DataFrame(
        PREDICTORS[name](train[name], targets, test[name]), columns=probability_columns(classes)
    )
    ids = {"person": test.index, "site": test["site"].to_numpy(), "label": test["label"].to_numpy()}
    return table.assign(**ids, repeat=split.repeat, fold=split.fold)


def _from_category(train: pd.Series, targets: np.ndarray, test: pd.Series) -> np.ndarray:
    """The classes' shares in the category, as if it also had one person like the whole training set."""
    counts = pd.DataFrame(targets).groupby(train.fillna("").to_numpy()).sum()
    smoothed = counts.reindex(test.fillna(""), fill_value=0).to_numpy() + targets.mean(axis=0)
    return smoothed / smoothed.sum(axis=1, keepdims=True)


def _from_number(train: pd.Series, targets: np.ndarray, test: pd.Series) -> np.ndarray:
    """A logistic regression on the value's rank, which a few outliers cannot tilt."""
    from sklearn.linear_model import LogisticRegression

    known = np.sort(train.dropna().to_numpy())

    def rank(column: pd.Series) -> np.ndarray:
        values = column.to_numpy(float)
        middle = (np.searchsorted(known, values, "left") + np.searchsorted(known, values, "right")) / 2
        centred = np.where(np.isnan(values), 0, middle / max(len(known), 1) - 0.5)
        return np.sqrt(12) * centred[:, None]  # unit variance

    return LogisticRegression().fit(rank(train), targets.argmax(axis=1)).predict_proba(rank(test))


PREDICTORS: dict[str, Predictor] = {
    "site": _from_category,
    "sex": _from_category,
    "age": _from_number,
    "motion": _from_number,
}
