"""Columns of the cohort, such as site, age, sex and motion, as a design matrix."""

from collections.abc import Collection, Iterator, Sequence

import pandas as pd
import torch
from torch import Tensor

from fmri_cli.core.errors import UserError, some
from fmri_cli.core.hashing import digest
from fmri_cli.data.text import fold
from fmri_cli.features.scans import Batch, TrainingScans

DEMOGRAPHICS = ("site", "age", "sex", "motion")
_ALWAYS_CATEGORIES = ("site", "sex")


def per_scan(scans: pd.DataFrame, columns: Sequence[str]) -> Tensor:
    """`(scans, 2, columns)` float64: each value as a number, or else as its category's code; NaN elsewhere.

    A code is a hash, so that it is the same in any cohort and does not depend on the other scans.
    """
    table = torch.full((len(scans), 2, len(columns)), torch.nan, dtype=torch.float64)
    for index, column in enumerate(columns):
        values = _values(scans, column)
        numbers = pd.to_numeric(values, errors="coerce")
        words = values[values.notna() & numbers.isna()]
        is_category = column in _ALWAYS_CATEGORIES or len(words) > values.count() / 2
        if is_category and column not in _ALWAYS_CATEGORIES and values.nunique() > max(10, len(values) / 4):
            raise UserError(
                f"The column {column} is neither numbers nor a few categories: {some(words.unique())}."
            )
        if is_category:
            numbers = _codes(values, column)
        elif len(words):
            raise UserError(f"The column {column} holds numbers, but also {some(map(repr, words.unique()))}.")
        table[:, int(is_category), index] = torch.tensor(numbers.astype("float64").to_numpy())
    return table


def per_new_scan(scans: pd.DataFrame, columns: Sequence[str]) -> Tensor:
    """The same for a saved fit, with each value as both a number and a category.

    A few new scans cannot show which of the two a column is. The fit's state reads only the one it learned.
    """
    table = torch.empty(len(scans), 2, len(columns), dtype=torch.float64)
    for index, column in enumerate(columns):
        values = _values(scans, column)
        for kind, numbers in enumerate((pd.to_numeric(values, errors="coerce"), _codes(values, column))):
            table[:, kind, index] = torch.tensor(numbers.astype("float64").to_numpy())
    return table


def surprises(scans: pd.DataFrame, column: str, numeric: bool, codes: Collection[float]) -> Iterator[str]:
    """What a fit that read this column as numbers, or knew these categories, cannot make use of."""
    values = _values(scans, column)
    known = values.dropna()
    if numeric and len(words := known[pd.to_numeric(known, errors="coerce").isna()]):
        raise UserError(
            f"The run read {column} as numbers, and here it holds {some(map(repr, words.unique()))}."
        )
    if not numeric and column in DEMOGRAPHICS and column not in _ALWAYS_CATEGORIES:
        return  # it was not known in training either
    if missing := len(values) - len(known):
        instead = "the training mean is used" if numeric else "they get no correction of their own for it"
        yield f"The run reads {column}, which is unknown for {missing} of {len(values)} scans: {instead}."
    if not numeric and len(new := known[~_codes(known, column).isin(codes)]):
        yield f"The run never saw the {column} {some(new.unique())}, and cannot allow for its effect."


def _values(scans: pd.DataFrame, column: str) -> pd.Series:
    """All missing if there is no such column. Another sheet may write its heading in other letter case."""
    found = column if column in scans else {fold(name): name for name in scans}.get(fold(column), column)
    values = scans.reindex(columns=[found])[found].astype(object)
    return values.where(values.notna() & (values != ""))


def _codes(values: pd.Series, column: str) -> pd.Series:
    """The category `3` is read as the number 3.0 from a sheet that has no words beside it."""
    texts = {value: fold(str(value)).removesuffix(".0") for value in values.dropna().unique()}
    return values.map({value: int(digest(column, text)[:12], 16) for value, text in texts.items()})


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
