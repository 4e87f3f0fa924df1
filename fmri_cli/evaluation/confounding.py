"""How well site alone, and motion alone, tell the label: the score that needs no brain."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from fmri_cli.evaluation import metrics
from fmri_cli.evaluation.predictions import probability_columns
from fmri_cli.evaluation.splits import Split

# From the training people, their labels as one-hot rows and the test people, to the latter's probabilities.
Predictor = Callable[[pd.DataFrame, np.ndarray, pd.DataFrame], np.ndarray]


def predictability(people: pd.DataFrame, classes: Sequence[str], splits: Sequence[Split]) -> pd.DataFrame:
    """The columns `predictor, metric, value, low, high`, for the predictors that differ between people.

    `people` is indexed by id, and has `label`, `site` and `motion`.
    """
    predictors: dict[str, Predictor] = {"site": _from_site, "motion": _from_motion}
    tables = []
    for name, predict in predictors.items():
        if splits and people[name].nunique() > 1:
            uncertainty = metrics.Uncertainty.of(splits, people["site"])
            folds = pd.concat([_fold(people, classes, split, predict) for split in splits])
            tables.append(metrics.summarise(folds, classes, uncertainty).assign(predictor=name))
    columns = ["predictor", "metric", "value", "low", "high"]
    return pd.concat(tables, ignore_index=True)[columns] if tables else pd.DataFrame(columns=columns)


def _fold(people: pd.DataFrame, classes: Sequence[str], split: Split, predict: Predictor) -> pd.DataFrame:
    train, test = people.loc[[*split.train, *split.validation]], people.loc[list(split.test)]
    targets = np.eye(len(classes))[pd.Index(classes).get_indexer(train["label"])]
    table = pd.DataFrame(predict(train, targets, test), columns=probability_columns(classes))
    ids = {"person": test.index, "site": test["site"].to_numpy(), "label": test["label"].to_numpy()}
    return table.assign(**ids, repeat=split.repeat, fold=split.fold)


def _from_site(train: pd.DataFrame, targets: np.ndarray, test: pd.DataFrame) -> np.ndarray:
    """The classes' shares at the site, as if it also had one person like the whole training set."""
    counts = pd.DataFrame(targets).groupby(train["site"].to_numpy()).sum()
    smoothed = counts.reindex(test["site"], fill_value=0).to_numpy() + targets.mean(axis=0)
    return smoothed / smoothed.sum(axis=1, keepdims=True)


def _from_motion(train: pd.DataFrame, targets: np.ndarray, test: pd.DataFrame) -> np.ndarray:
    """A logistic regression on the rank of a person's motion, which a few wild movers cannot tilt."""
    from sklearn.linear_model import LogisticRegression

    known = np.sort(train["motion"].dropna().to_numpy())

    def rank(people: pd.DataFrame) -> np.ndarray:
        motion = people["motion"].to_numpy(float)
        middle = (np.searchsorted(known, motion, "left") + np.searchsorted(known, motion, "right")) / 2
        centred = np.where(np.isnan(motion), 0, middle / max(len(known), 1) - 0.5)
        return np.sqrt(12) * centred[:, None]  # unit variance

    return LogisticRegression().fit(rank(train), targets.argmax(axis=1)).predict_proba(rank(test))
