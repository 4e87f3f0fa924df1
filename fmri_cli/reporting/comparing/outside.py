"""Another tool's predictions: reading the sheet, and finding the runs that tested the same folds."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from fmri_cli.core.errors import UserError, some
from fmri_cli.core.files import unescape
from fmri_cli.data.labels import choose_classes
from fmri_cli.data.people import match_ids
from fmri_cli.data.sheets import PERSON, Sheet, one_spelling, read_sheet
from fmri_cli.data.text import fold
from fmri_cli.evaluation.predictions import probability_columns

_LABEL = ("label", "y_true", "true_label", "true", "truth", "target", "diagnosis")
_PREDICTED = ("predicted", "y_pred", "prediction", "pred", "predicted_label")
_PROBABILITY = ("probability", "prob", "proba", "y_prob", "y_proba", "y_score", "score", "p")
_OF_CLASS = re.compile(r"(?:p|prob|proba|probability)[\s_.-]+(.+)")
_MOST_ROWS = 2_000_000
_ROUNDING = 0.02


@dataclass(frozen=True)
class Outside:
    name: str
    path: Path
    classes: tuple[str, ...]
    predictions: pd.DataFrame  # with the columns of a run's
    published: str  # what a copy of our own file says of its protocol
    has_probabilities: bool

    def on_folds_of(self, ours: pd.DataFrame, classes: tuple[str, ...]) -> "Outside | str":
        """These predictions with the ids, labels, sites and fold numbers of `ours`, or why they have none."""
        theirs = self.predictions
        try:
            ids = match_ids(theirs["person"].unique(), ours["person"].unique(), "")
        except UserError:
            return "it tests other people"
        if len(set(ids.values())) != len(ids) or len(ids) != ours["person"].nunique():
            return "it tests other people"
        keys, repeat = ["repeat", "person"], ours["repeat"].rank(method="dense").astype(int) - 1
        theirs = theirs.assign(person=theirs["person"].map(ids)).set_index(keys)
        theirs = theirs.reindex(pd.MultiIndex.from_arrays([repeat, ours["person"]])).set_axis(ours.index)
        if len(ours) != len(self.predictions) or theirs["label"].isna().any():
            return "it has another number of repeats"
        # Codes such as 0 and 1 stand for our classes if they part the people in the same way.
        names = dict(zip(theirs["label"], ours["label"], strict=True))
        known = {fold(name): name for name in classes}
        swapped = any(known.get(fold(label), name) != name for label, name in names.items())
        if swapped or not _same_groups(theirs["label"], ours["label"]) or len(names) != len(classes):
            return "its labels differ"
        if not _same_groups(theirs["fold"], ours["fold"], repeat):
            return "its folds differ" if theirs["fold"].nunique() > 1 else "it has no fold column"
        shares = {f"p_{ours_}": theirs[f"p_{label}"] for label, ours_ in names.items()}
        table = ours.filter(["person", "site", "repeat", "fold", "label"])
        table = table.assign(predicted=theirs["predicted"].map(names), **shares)
        return replace(self, classes=classes, predictions=table)


def _same_groups(first: pd.Series, second: pd.Series, within: pd.Series | int = 0) -> bool:
    pairs = pd.DataFrame({"first": first, "second": second, "within": within}).drop_duplicates()
    return not (pairs.duplicated(["within", "first"]).any() or pairs.duplicated(["within", "second"]).any())


def read_outside(path: Path) -> list[Outside]:
    """One for each value of the `model` column, if there is one."""
    headings = (*PERSON, *_LABEL, *_PREDICTED, *_PROBABILITY, "fold")
    sheet = read_sheet(path, headings, most_rows=_MOST_ROWS)
    sheet = replace(sheet, table=unescape(sheet.table).rename(columns=lambda c: c.removeprefix("'")))
    name = path.resolve().parent.name if path.stem == "predictions" else path.stem
    table = pd.DataFrame({"person": sheet.ids(*PERSON), "label": _filled(sheet, *_LABEL)})
    table["model"] = _filled(sheet, "model") if sheet.find("model") else name
    table["site"] = sheet.words("site").fillna("unknown")
    published = next((text for text in sheet.text("protocol").dropna() if "published" in fold(text)), "")
    for column in ("repeat", "fold"):
        known = sheet.text(column).notna()  # a published protocol leaves some people without a fold
        table[column] = (
            _numbered(_filled(sheet, column)) if (known.all() if published else known.any()) else 0
        )
    twice = table.duplicated(["model", "repeat", "person"])
    advice = "Give one row per person and repeat: average a person's scans, or add a repeat column."
    sheet.refuse(table["person"].rename("person"), twice, "must not be listed twice", advice)
    if changing := [who for who, count in table.groupby("person")["label"].nunique().items() if count > 1]:
        raise UserError(f"{path}: these people have more than one label: {some(changing)}.")

    labels = {fold(label): label for label in table["label"].unique()}
    if len(labels) < 2:
        raise UserError(f"{path} needs people of two or more classes, and has {some(labels) or 'nobody'}.")
    shares = _probabilities(sheet, labels)
    classes = _order(table["label"], list(shares))
    if sheet.find(*_PREDICTED):
        cells = _filled(sheet, *_PREDICTED)
        table["predicted"] = cells.map(fold).map(labels)
        sheet.refuse(cells, table["predicted"].isna(), f"must be one of the labels ({some(classes)})")
    elif shares.empty:
        raise UserError(
            f"{path} needs a column such as p_{classes[-1]} or predicted; it has {some(sheet.table, 30)}."
        )
    else:
        table["predicted"] = shares[list(classes)].idxmax(axis=1)
    for label, column in zip(classes, probability_columns(classes), strict=True):
        table[column] = (table["predicted"] == label).astype(float) if shares.empty else shares[label]
    return [
        Outside(model, path, classes, rows.reset_index(drop=True), published, not shares.empty)
        for model, rows in table.groupby("model", sort=False)
    ]


def _filled(sheet: Sheet, *headings: str) -> pd.Series:
    """Words in one spelling. Unlike `Sheet.words`, it takes `none` for a label."""
    return one_spelling(sheet.ids(*headings).str.replace(r"^(\d+)[.,]0+$", r"\1", regex=True))


def _numbered(cells: pd.Series) -> pd.Series:
    """Numbers from 0, in the cells' natural order: fold 10 comes after fold 2."""
    return cells.map({text: n for n, text in enumerate(sorted(set(cells), key=lambda t: (len(t), t)))})


def _probabilities(sheet: Sheet, labels: dict[str, str]) -> pd.DataFrame:
    """One column for each label, with the positive one last; none if the sheet has no probabilities."""
    named = [(match[1], c) for c in sheet.table.columns if (match := _OF_CLASS.fullmatch(fold(c)))]
    columns = {labels[label]: sheet.require(column) for label, column in named if label in labels}
    if not columns and (only := sheet.find(*_PROBABILITY)) and len(labels) == 2:
        if not (usual := _usual_order(list(labels.values()))):
            raise UserError(
                f"{sheet.where}: whose probability is {only}? Name it p_{' or p_'.join(labels.values())}."
            )
        columns = {usual[-1]: only}
    missing = [label for label in labels.values() if label not in columns]
    if not columns and not named:
        return pd.DataFrame()
    if len(missing) > (len(labels) == 2):
        wanted = some(probability_columns(missing))
        raise UserError(f"{sheet.where} has the labels {some(labels.values())}, so it needs {wanted}.")
    shares = pd.DataFrame({label: sheet.numbers(column) for label, column in columns.items()})
    for label, column in columns.items():
        sheet.refuse(sheet.table[column], ~shares[label].between(0, 1), "must be a probability from 0 to 1")
    if missing:
        shares.insert(0, missing[0], 1 - shares.iloc[:, 0])
    total = shares.sum(axis=1).rename(f"the sum of {some(columns.values())}").round(3)
    sheet.refuse(total.astype(str), ~np.isclose(total, 1, atol=_ROUNDING), "must be 1")
    return shares


def _order(labels: pd.Series, of_columns: list[str]) -> tuple[str, ...]:
    """Controls first. Where the words do not tell, the columns' order does."""
    return _usual_order(list(labels.unique())) or tuple(of_columns or sorted(labels.unique()))


def _usual_order(labels: list[str]) -> tuple[str, ...]:
    try:
        return choose_classes(pd.DataFrame({"label": labels, "reason": ""}), None, None, "")[1]
    except UserError:
        return ()
