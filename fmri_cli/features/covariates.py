"""Columns of the cohort, such as site, age, sex and motion, as a design matrix."""

from collections.abc import Sequence

import pandas as pd
import torch
from torch import Tensor

from fmri_cli.core.errors import UserError, some
from fmri_cli.core.hashing import digest
from fmri_cli.features.scans import Batch, TrainingScans

DEMOGRAPHICS = ("site", "age", "sex", "motion")
_ALWAYS_CATEGORIES = ("site", "sex")


def per_scan(scans: pd.DataFrame, columns: Sequence[str]) -> Tensor:
    """`(scans, 2, columns)` float64: each value as a number, or else as its category's code; NaN elsewhere.

    A code is a hash, so that it is the same in any cohort and does not depend on the other scans.
    """
    table = torch.full((len(scans), 2, len(columns)), torch.nan, dtype=torch.float64)
    for index, column in enumerate(columns):
        values = scans[column].astype(object).where(scans[column].notna() & (scans[column] != ""))
        numbers = pd.to_numeric(values, errors="coerce")
        words = values[values.notna() & numbers.isna()]
        is_category = column in _ALWAYS_CATEGORIES or len(words) > values.count() / 2
        if is_category and column not in _ALWAYS_CATEGORIES and values.nunique() > max(10, len(values) / 4):
            raise UserError(
                f"The column {column} is neither numbers nor a few categories: {some(words.unique())}."
            )
        if is_category:
            numbers = values.map(
                {value: int(digest(column, str(value))[:12], 16) for value in values.dropna().unique()}
            )
        elif len(words):
            raise UserError(f"The column {column} holds numbers, but also {some(map(repr, words.unique()))}.")
        table[:, int(is_category), index] = torch.tensor(numbers.astype("float64").to_numpy())
    return table


def fit(train: TrainingScans, name: str) -> Batch:
    known = train.mean(name, lambda values: values[:, 0].isfinite().double()).clamp_min(1e-12)
    mean = train.mean(name, lambda values: values[:, 0].nan_to_num()) / known
    deviation = (train.mean(name, lambda values: (values[:, 0] - mean).nan_to_num().square()) / known).sqrt()
    codes = train.take(name)[:, 1]
    state = {
        "mean": mean,
        "scale": torch.where(deviation > 1e-9 * mean.abs(), 1 / deviation, 0),
        "codes": codes[codes.isfinite()].unique(),
    }
    return state | {"shares": train.mean(name, lambda values: memberships(values, state["codes"]))}


def memberships(values: Tensor, codes: Tensor) -> Tensor:
    """`(scans, codes)`: 1 where a scan is in that category."""
    return (values[:, 1, :, None] == codes).any(1).double()


def encode(values: Tensor, state: Batch) -> Tensor:
    """Z-scores, then one centred column per training category. All have mean zero over the training people.

    A missing number counts as the mean. A missing or new category is none of the known ones.
    """
    z_scores = ((values[:, 0] - state["mean"]) * state["scale"]).nan_to_num()
    return torch.cat([z_scores, memberships(values, state["codes"]) - state["shares"]], dim=1)
