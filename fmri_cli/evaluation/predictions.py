"""From fits to tables of predictions: for segments, for scans and for people."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

if TYPE_CHECKING:  # reading predictions needs no torch
    from fmri_cli.data.cohort import Cohort
    from fmri_cli.features.segments import Vote
    from fmri_cli.training.job import Fit

_IDS = ["person", "scan", "copy", "segment"]


def probability_columns(classes: Sequence[str]) -> list[str]:
    return [f"p_{name}" for name in classes]


def tested_rows(units: Cohort, fits: Sequence[Fit]) -> pd.DataFrame:
    """The fits' probabilities, beside the rows of `units` that they tested."""
    tested = [units.rows(fit.split.test) for fit in fits]
    rows = units.scans.filter([*_IDS, "owner", "site", "label"]).take(np.concatenate(tested))
    if "owner" in rows:
        rows["person"] = rows.pop("owner")
    places = np.repeat([(fit.split.repeat, fit.split.fold) for fit in fits], list(map(len, tested)), axis=0)
    values = [*places.T, *np.concatenate([fit.probabilities for fit in fits]).T]
    return rows.assign(
        **dict(zip(["repeat", "fold", *probability_columns(units.classes)], values, strict=True))
    )


def by_level(rows: pd.DataFrame, classes: Sequence[str], vote: Vote) -> dict[str, pd.DataFrame]:
    """Predictions by `segment` (if `rows` are such), `scan` and `person`, with one row for each repeat.

    A scan's probability is the mean over its segments, or their share of votes. There the mean counts as one
    more vote, which settles ties and can overturn no majority. A person's is the mean over their scans.
    """
    ids, columns = [name for name in _IDS if name in rows], probability_columns(classes)
    rows = rows.sort_values(["repeat", *ids], ignore_index=True).astype({"fold": "Int64"})
    levels = {}
    if "segment" in ids:
        levels["segment"] = _decide(rows, ids, classes, "mean")
        ids = ids[:-1]
        if vote != "mean":
            segments = rows.groupby(["repeat", *ids])["segment"].transform("size").to_numpy()[:, None]
            soft = rows[columns].to_numpy()
            rows = rows.copy()
            rows[columns] = (np.eye(len(classes))[soft.argmax(axis=1)] * segments + soft) / (segments + 1)
        rows = _pool(rows, ids, columns)
    else:
        vote = "mean"
    levels["scan"] = _decide(rows, ids, classes, vote)
    levels["person"] = _decide(_pool(rows, ["person"], columns), ["person"], classes, vote)
    return levels


def _pool(rows: pd.DataFrame, ids: list[str], columns: list[str]) -> pd.DataFrame:
    """Mean probabilities of sorted `rows`. The fold is left empty where they were tested in several."""
    starts = np.flatnonzero(~rows.duplicated(["repeat", *ids]))
    if len(starts) == len(rows):
        return rows
    table, folds = rows.take(starts).reset_index(drop=True), rows["fold"].to_numpy(float, na_value=np.nan)
    means = np.add.reduceat(rows[columns].to_numpy(float), starts).T / np.diff(starts, append=len(rows))
    in_one = np.minimum.reduceat(folds, starts) == np.maximum.reduceat(folds, starts)
    return table.assign(fold=table["fold"].where(in_one), **dict(zip(columns, means, strict=True)))


def _decide(table: pd.DataFrame, ids: list[str], classes: Sequence[str], vote: Vote) -> pd.DataFrame:
    columns = probability_columns(classes)
    shares = table[columns].to_numpy()
    chosen = shares.argmax(axis=1)
    if vote == "two_round":  # the first class against all others, and then among those
        chosen = np.where(shares[:, 0] >= 0.5, 0, 1 + shares[:, 1:].argmax(axis=1))
    table = table.assign(predicted=np.array(classes)[chosen])
    return table[[*ids, "site", "repeat", "fold", "label", "predicted", *columns]]
