"""The one reader of sheets (CSV, TSV, Excel), as people save them."""

import math
import re
import unicodedata
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

from fmri_cli.core.errors import UserError, some
from fmri_cli.data import sheet_rows
from fmri_cli.data.limits import MAX_SCANS, MAX_SHEET_CELLS, MAX_SHEET_COLUMNS
from fmri_cli.data.sheet_rows import Row, check_limit
from fmri_cli.data.text import MISSING, fold

PERSON = ("person", "participant_id", "subject_id", "sub_id", "participant", "subject", "id")
_SEXES = {
    **dict.fromkeys(("f", "female", "woman"), "female"),
    **dict.fromkeys(("m", "male", "man"), "male"),
    **dict.fromkeys(("o", "other", "u", "unknown", "x", "diverse", "non-binary", "nonbinary")),
}


class NoHeader(UserError):
    """No row holds any of the expected headings."""


def one_spelling(cells: pd.Series) -> pd.Series:
    """Texts that differ only in case, spacing or a final period become the commonest of them."""
    counts = cells.value_counts()
    kinds = {word: fold(word).rstrip(".") for word in counts.index}
    usual: dict[str, str] = {}
    for word in sorted(sorted(kinds, reverse=True), key=counts.to_dict().__getitem__, reverse=True):
        usual.setdefault(kinds[word], " ".join(unicodedata.normalize("NFC", word).split()))
    return cells.map({word: usual[kind] for word, kind in kinds.items()}).astype(object)


def _floats(texts: list[str]) -> list[float]:
    """NaN for what is no number."""
    return pd.to_numeric(np.array(texts, object), errors="coerce").astype(float).tolist()


@lru_cache(maxsize=4 * MAX_SHEET_COLUMNS)
def _heading(text: str) -> str:
    return re.sub(r"[\s_.#*:-]", "", fold(text))


@dataclass(frozen=True)
class Sheet:
    """Cells as stripped text, indexed by row number. A column is asked for by its possible headings.

    The first heading that the sheet has is taken, whatever its letter case, spaces and underscores.
    A column that the sheet lacks reads as all missing; `require` makes that an error.
    """

    where: str
    table: pd.DataFrame
    delimiter: str = ""  # none in a workbook

    def find(self, *headings: str) -> str | None:
        for heading in filter(None, headings):
            found = [name for name in self.table.columns.tolist() if _heading(name) == _heading(heading)]
            if len(found) > 1:
                raise UserError(f"{self.where} has {len(found)} columns called {heading}. Keep one.")
            if found:
                return str(found[0])
        return None

    def require(self, *headings: str, advice: str = "") -> str:
        if (found := self.find(*headings)) is None:
            columns = some(self.table.columns, 30)
            raise UserError(f"{self.where} has no column {headings[0]}; it has {columns}. {advice}".strip())
        return found

    def text(self, *headings: str, missing: Collection[str] = ()) -> pd.Series:
        """Blank cells, `n/a` and the like, and the `missing` codes are missing."""
        column = self.find(*headings)
        cells = self.table[column].tolist() if column else [""] * len(self.table)
        absent = {*MISSING, *map(str.lower, missing)}
        known = [np.nan if cell.lower() in absent else cell for cell in cells]
        return pd.Series(known, self.table.index, object, column)

    def ids(self, *headings: str, advice: str = "") -> pd.Series:
        """A column that every row must fill. Leading zeros stay."""
        cells = self.table[self.require(*headings, advice=advice)]
        self.refuse(cells, cells == "", "must not be empty")
        return cells

    def words(self, *headings: str, missing: Collection[str] = ()) -> pd.Series:
        """Labels or sites, each in one spelling."""
        cells = self.text(*headings, missing=missing)
        return one_spelling(cells.str.replace(r"^(\d+)[.,]0$", r"\1", regex=True))

    def numbers(self, *headings: str, missing: Collection[str] = ()) -> pd.Series:
        """Floats, written with a decimal point or a decimal comma."""
        cells = self.text(*headings, missing=[*missing, "-", "?", ".", "none", "unknown"])
        texts = list(cells.dropna().unique())
        plain = [text.replace(",", ".").replace("\N{MINUS SIGN}", "-") for text in texts]
        values = dict(zip(texts, _floats(plain), strict=True))
        if odd := [text for text in texts if not math.isfinite(values[text])]:
            self.refuse(cells, cells.isin(odd), "must be a number, or empty")
        mark = "." if self.delimiter == ";" else ","  # the one that such a sheet may put between thousands
        marked = [text for text in texts if mark in text]
        if marked and all(re.fullmatch(rf"-?[1-9]\d{{0,2}}[{mark}]\d{{3}}", text) for text in marked):
            rule = "must not leave open whether it has thousands or three decimals"
            self.refuse(cells, cells.isin(marked), rule)
        codes = set(_floats(list(missing)))
        values = {text: value for text, value in values.items() if value not in codes}
        return pd.Series([values.get(c, np.nan) for c in cells.tolist()], cells.index, "float64", cells.name)

    def sexes(
        self, *headings: str, codes: Mapping[str, str | None] | None = None, advice: str = ""
    ) -> pd.Series:
        """`female`, `male` or missing. Numbers mean nothing without `codes`, as studies differ in them."""
        known = _SEXES | {fold(code): sex for code, sex in (codes or {}).items()}
        cells = self.words(*headings)
        folded = cells.map(fold, na_action="ignore")
        self.refuse(cells, cells.notna() & ~folded.isin(known), "must be female, male or empty", advice)
        return folded.map(known).astype(object)

    def refuse(self, cells: pd.Series, which: pd.Series, rule: str, advice: str = "") -> None:
        """Stop if any of a column's `cells` breaks a rule, and name the rows."""
        if which.any():
            rows = some(f"row {row} has {cell!r}" for row, cell in cells[which].items())
            raise UserError(f"{self.where}: {cells.name} {rule}, but {rows}. {advice}".strip())


def read_sheet(
    path: Path,
    headings: Collection[str],
    *,
    content: bytes | None = None,
    worksheet: str | None = None,
    most_rows: int = MAX_SCANS,
) -> Sheet:
    """The table under the row that holds most of `headings`. Titles, blank rows and `#` notes are skipped.

    With `content`, `path` only names the sheet in messages. A workbook needs a `worksheet` if several fit.
    """
    content = sheet_rows.sheet_content(path) if content is None else content
    wanted = set(map(_heading, headings))

    def fit(row: Row) -> tuple[int, bool]:
        return len(wanted.intersection(map(_heading, row[1][:MAX_SHEET_COLUMNS]))), sum(map(bool, row[1])) > 1

    if is_workbook := sheet_rows.is_workbook(path, content):
        readings = sheet_rows.worksheets(path, content, worksheet, most_rows)
    else:
        text = sheet_rows.as_utf8(path, content, most_rows)
        readings = {delimiter: sheet_rows.lines(text, delimiter) for delimiter in sheet_rows.DELIMITERS}
    tops = {name: sheet_rows.top_rows(rows) for name, rows in readings.items()}
    headers = {name: max(top, key=fit) for name, top in tops.items() if top}
    headers = {name: row for name, row in headers.items() if fit(row)[0]}
    if not headers:
        raise NoHeader(f"{path} has no row of headings with any of {some(headings, 8)}.")
    best = max(headers, key=lambda name: fit(headers[name]))
    if is_workbook and len(alike := [n for n in headers if fit(headers[n]) == fit(headers[best])]) > 1:
        raise UserError(f"{path} has several worksheets that fit: {some(alike)}. Choose one, or keep one.")
    start, header = headers[best]
    rows = [row for row in tops[best] if row[0] > start] + sheet_rows.all_rows(
        path, readings[best], most_rows
    )
    rows = [row for row in rows if not re.match(r"#(\s|$)", row[1][0]) and row[1] != header]
    if is_workbook:
        return Sheet(str(path), _table(path, header, rows))
    sheet_rows.check_quotes(path, rows, best, len(header))
    if rows and len(rows[-1][1]) < len(header) and not text.endswith((b"\n", b"\r")):
        raise UserError(f"{path} is cut off: its last row, {rows[-1][0]}, ends before the last column.")
    return Sheet(str(path), _table(path, header, rows), best)


def _table(path: Path, header: list[str], rows: list[Row]) -> pd.DataFrame:
    width = len(header)
    check_limit(path, width, MAX_SHEET_COLUMNS, "columns")
    check_limit(path, width * len(rows), MAX_SHEET_CELLS, "cells")
    if wide := [number for number, cells in rows if any(cells[width:])]:
        raise UserError(
            f"{path}: row {some(wide)} has more cells than the {width} headings. "
            "Give every column a heading, and put quotes round a cell that holds the separator."
        )
    padded = [cells[:width] + [""] * (width - len(cells)) for _, cells in rows]
    table = pd.DataFrame(padded, [number for number, _ in rows], header, dtype=object)
    return table.loc[:, table.columns != ""]
