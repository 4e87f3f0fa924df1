"""From fits to tables of predictions."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fmri_cli.data.cohort import Cohort
from fmri_cli.training.job import Fit


def probability_columns(classes: Sequence[str]) -> list[str]:
    return [f"p_{name}" for name in classes]


def scan_predictions(cohort: Cohort, fits: Sequence[Fit]) -> pd.DataFrame:
    """One row per tested scan and repeat."""
    tables = [
        cohort.scans.iloc[cohort.rows(fit.split.test)][["person", "scan", "site", "label"]]
        .assign(repeat=fit.split.repeat, fold=fit.split.fold)
        .assign(**dict(zip(probability_columns(cohort.classes), fit.probabilities.T, strict=True)))
        for fit in fits
    ]
    table = pd.concat(tables).sort_values(["repeat", "person", "scan"], ignore_index=True)
    return _decide(table, ["person", "scan"], cohort.classes)


def person_predictions(scans: pd.DataFrame, classes: Sequence[str]) -> pd.DataFrame:
    """One row per tested person and repeat. A person's probability is the mean over their scans."""
    grouped = scans.groupby(["repeat", "person"])
    table = grouped[["site", "fold", "label"]].first().join(grouped[probability_columns(classes)].mean())
    return _decide(table.reset_index(), ["person"], classes)


def _decide(table: pd.DataFrame, ids: list[str], classes: Sequence[str]) -> pd.DataFrame:
    columns = probability_columns(classes)
    table = table.assign(predicted=np.array(classes)[table[columns].to_numpy().argmax(axis=1)])
    return table[[*ids, "site", "repeat", "fold", "label", "predicted", *columns]]
