"""The one reader of sheets (CSV, TSV, Excel), as people save them."""

import csv
import io
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from fmri_cli.core.errors import UserError, some
from fmri_cli.data.limits import MAX_SCANS, MAX_SHEET_BYTES, MAX_SHEET_COLUMNS
from fmri_cli.data.text import ENCODINGS, MISSING, decode

Row = tuple[int, list[str]]  # the number that an editor or a spreadsheet shows, and the cells
PERSON = ("person", "participant_id", "subject_id", "sub_id", "participant", "subject", "id")
_SEXES = {
    **dict.fromkeys(("f", "female", "woman"), "female"),
    **dict.fromkeys(("m", "male", "man"), "male"),
    **dict.fromkeys(("o", "other", "u", "unknown", "x", "diverse", "non-binary", "nonbinary")),
}
_TITLE_ROWS = 50
_END = "\0"  # put after the text; found in a cell, it shows a quote that never closes


class NoHeader(UserError):
    """No row holds any of the expected headings."""


def fold(text: str) -> str:
    """Text without the differences of letter case, spacing and accent encoding that nobody means."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def one_spelling(cells: pd.Series) -> pd.Series:
    """Texts that differ only in case, spacing or a final period become the commonest of them."""
    counts = cells.value_counts()
    kinds = {word: fold(word).rstrip(".") for word in counts.index}
    usual: dict[str, str] = {}
    for word in sorted(sorted(kinds, reverse=True), key=counts.to_dict().__getitem__, reverse=True):
        usual.setdefault(kinds[word], " ".join(unicodedata.normalize("NFC", word).split()))
    return cells.map({word: usual[kind] for word, kind in kinds.items()}).astype(object)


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
            found = [name for name in self.table.columns if _heading(name) == _heading(heading)]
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
        cells = self.table[column] if column else pd.Series("", self.table.index, dtype=object)
        return cells.mask(cells.str.lower().isin([*MISSING, *map(str.lower, missing)])).astype(object)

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
        plain = cells.str.replace(",", ".").str.replace("\N{MINUS SIGN}", "-")
        values = pd.to_numeric(plain, errors="coerce").astype("float64")
        self.refuse(cells, cells.notna() & ~np.isfinite(values), "must be a number, or empty")
        mark = "." if self.delimiter == ";" else ","  # the one that such a sheet may put between thousands
        marked = cells.str.contains(mark, na=False, regex=False)
        if marked.equals(cells.str.fullmatch(rf"-?[1-9]\d{{0,2}}[{mark}]\d{{3}}", na=False)):
            self.refuse(cells, marked, "must not leave open whether it has thousands or three decimals")
        codes = pd.to_numeric(pd.Series(list(missing), dtype=object), errors="coerce")
        return values.mask(values.isin(codes))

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
    encodings: tuple[str, ...] = ENCODINGS,
    most_rows: int = MAX_SCANS,
) -> Sheet:
    """The table under the row that holds most of `headings`. Titles, blank rows and `#` notes are skipped.

    With `content`, `path` only names the sheet in messages. A workbook needs a `worksheet` if several fit.
    """
    content = _content(path) if content is None else content
    wanted = set(map(_heading, headings))

    def fit(row: Row) -> tuple[int, bool]:
        return len(wanted.intersection(map(_heading, row[1]))), sum(map(bool, row[1])) > 1

    if is_workbook := _is_workbook(path, content):
        readings = _worksheets(path, content, worksheet)
    else:
        text = _text(path, content, encodings)
        readings = {delimiter: _lines(text, delimiter) for delimiter in "\t;,|"}
    tops = {name: _top(rows) for name, rows in readings.items()}
    headers = {name: max(top, key=fit) for name, top in tops.items() if top}
    headers = {name: row for name, row in headers.items() if fit(row)[0]}
    if not headers:
        raise NoHeader(f"{path} has no row of headings with any of {some(headings, 8)}.")
    best = max(headers, key=lambda name: fit(headers[name]))
    if is_workbook and len(alike := [n for n in headers if fit(headers[n]) == fit(headers[best])]) > 1:
        raise UserError(f"{path} has several worksheets that fit: {some(alike)}. Choose one, or keep one.")
    start, header = headers[best]
    rows = [row for row in tops[best] if row[0] > start] + _all(path, readings[best], most_rows)
    rows = [row for row in rows if not re.match(r"#(\s|$)", row[1][0]) and row[1] != header]
    if is_workbook:
        return Sheet(str(path), _table(path, header, rows))
    _check_quotes(path, rows, best, len(header))
    if rows and len(rows[-1][1]) < len(header) and not text.endswith(("\n", "\r")):
        raise UserError(f"{path} is cut off: its last row, {rows[-1][0]}, ends before the last column.")
    return Sheet(str(path), _table(path, header, rows), best)


def read_rows(path: Path, content: bytes | None = None) -> list[list[str]]:
    """The filled cells of each row of a sheet that has no header, split at any tab, semicolon or comma."""
    content = _content(path) if content is None else content
    if _is_workbook(path, content):
        rows: Iterable[Row] = next(filter(None, map(list, _worksheets(path, content, None).values())), [])
    else:
        rows = _lines(re.sub("[\t;]", ",", _text(path, content, ENCODINGS)), ",")
    return [list(filter(None, cells)) for _, cells in _all(path, rows) if not cells[0].startswith("#")]


def _content(path: Path) -> bytes:
    if not path.is_file():
        raise UserError(f"{path} is not a file." if path.exists() else f"{path} does not exist.")
    _check_size(path, path.stat().st_size)
    return path.read_bytes()


def _check_size(path: Path, size: int) -> None:
    if size > MAX_SHEET_BYTES:
        raise UserError(f"{path} holds more than {MAX_SHEET_BYTES // 10**6} MB, the limit for a sheet.")


def _is_workbook(path: Path, content: bytes) -> bool:
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise UserError(f"{path} is an old or password-protected workbook. Save it as .xlsx or CSV.")
    return content.startswith(b"PK\x03\x04")


def _text(path: Path, content: bytes, encodings: tuple[str, ...]) -> str:
    text = decode(content, encodings)
    if not text.strip() or "\0" in text:
        raise UserError(f"{path} is empty, or is not text. Save it as 'CSV UTF-8' or .xlsx.")
    return text


def _lines(text: str, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(
        io.StringIO(f"{text}\n{_END}", newline=""), delimiter=delimiter, skipinitialspace=True
    )
    start = 1
    for cells in reader:
        if cells != [_END]:
            yield start, cells
        start = reader.line_num + 1


def _worksheets(path: Path, content: bytes, only: str | None) -> dict[str, Iterator[Row]]:
    import openpyxl

    found = {}
    try:
        _check_size(path, sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist()))
        with warnings.catch_warnings(action="ignore"):  # about styles, which are not read
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            for sheet in book.worksheets:
                if fold(sheet.title) == fold(only) if only else sheet.sheet_state == "visible":
                    sheet.reset_dimensions()  # other programs often state them wrongly
                    rows = (list(map(_shown, cells)) for cells in sheet.iter_rows())
                    found[sheet.title] = iter(_all(path, enumerate(rows, 1)))
    except UserError:
        raise
    except Exception as error:  # a damaged workbook raises anything from KeyError to XML errors
        raise UserError(f"{path} is not a readable .xlsx workbook ({error}).") from None
    if not found:
        raise UserError(f"{path} has no worksheet {only}; it has {some(book.sheetnames)}.")
    return found


def _shown(cell: object) -> str:
    """A cell's text, with the leading zeros that a format such as `0000` displays."""
    value, pattern = getattr(cell, "value", None), getattr(cell, "number_format", None) or ""
    if type(value) in (int, float) and value == int(value):  # type: ignore[arg-type]
        return f"{value:.0f}".zfill(len(pattern) if set(pattern) == {"0"} else 0)
    return "" if value is None else str(value)


def _filled(rows: Iterable[Row]) -> Iterator[Row]:
    for number, cells in rows:
        if any(stripped := [cell.strip().strip("\ufeff\u200b") for cell in cells]):
            yield number, stripped


def _top(rows: Iterator[Row]) -> list[Row]:
    try:
        return list(islice(_filled(rows), _TITLE_ROWS))
    except csv.Error:  # with the wrong delimiter, a quote may never close
        return []


def _all(path: Path, rows: Iterable[Row], most: int = MAX_SCANS) -> list[Row]:
    try:
        found = list(islice(_filled(rows), most + _TITLE_ROWS + 1))
    except csv.Error as error:
        raise UserError(f"{path} cannot be split into cells ({error}). Is a quote left open?") from None
    if len(found) > most + _TITLE_ROWS:
        raise UserError(f"{path} has more than {most:,} rows, which is the limit.")
    return found


def _check_quotes(path: Path, rows: list[Row], delimiter: str, width: int) -> None:
    for number, cells in rows:
        # An open quote swallows the rows below it, and their people would be lost without a word.
        long = [cell for cell in cells if "\n" in cell]
        if any(_END in cell or cell.count(delimiter) >= max(width - 1, 2) for cell in long):
            raise UserError(f"{path}: a quote that opens in row {number} is not closed in that row.")


def _table(path: Path, header: list[str], rows: list[Row]) -> pd.DataFrame:
    width = len(header)
    if width > MAX_SHEET_COLUMNS:
        raise UserError(f"{path} has more than {MAX_SHEET_COLUMNS:,} columns, which is the limit.")
    if wide := [number for number, cells in rows if any(cells[width:])]:
        raise UserError(
            f"{path}: row {some(wide)} has more cells than the {width} headings. "
            "Give every column a heading, and put quotes round a cell that holds the separator."
        )
    padded = [cells[:width] + [""] * (width - len(cells)) for _, cells in rows]
    table = pd.DataFrame(padded, [number for number, _ in rows], header, dtype=object)
    return table.loc[:, table.columns != ""]
