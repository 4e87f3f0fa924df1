"""From a CSV, TSV or Excel file to rows of cells, within the limits on a sheet's size."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from fmri_cli.core.errors import UserError, some
from fmri_cli.data.limits import MAX_SCANS, MAX_SHEET_BYTES, MAX_SHEET_CELLS, MAX_SHEET_COLUMNS
from fmri_cli.data.matrices import DamagedFile, cause_of
from fmri_cli.data.memo import content_of
from fmri_cli.data.text import decode, fold

Row = tuple[int, list[str]]  # the number that an editor or a spreadsheet shows, and the cells
DELIMITERS = "\t;,|"
_TITLE_ROWS = 50
_EXCEL_ROWS = 2**20  # a spreadsheet may save all of them, though they are blank
_END = "\0"  # put after the text; found in a cell, it shows a quote that never closes


def read_rows(path: Path) -> list[list[str]]:
    """The filled cells of each row of a sheet that has no header, split at any tab, semicolon or comma."""
    content = sheet_content(path)
    if is_workbook(path, content):
        rows: Iterable[Row] = next(filter(None, map(list, worksheets(path, content, None).values())), [])
    else:
        rows = lines(re.sub(b"[\t;]", b",", as_utf8(path, content)), ",")
    return [list(filter(None, cells)) for _, cells in all_rows(path, rows) if not cells[0].startswith("#")]


def sheet_content(path: Path) -> bytes:
    try:
        return content_of(path, MAX_SHEET_BYTES)
    except DamagedFile as error:
        raise UserError(f"{path} cannot be read: {error}.") from None


def check_limit(path: Path, count: int, most: int, what: str) -> None:
    if count > most:
        raise UserError(f"{path} has more than {most:,} {what}, which is the limit.")


def is_workbook(path: Path, content: bytes) -> bool:
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise UserError(f"{path} is an old or password-protected workbook. Save it as .xlsx or CSV.")
    return content.startswith(b"PK\x03\x04")


def as_utf8(path: Path, content: bytes, most_rows: int = MAX_SCANS) -> bytes:
    ends = max(content.count(b"\n"), content.count(b"\r"))
    check_limit(path, ends - _EXCEL_ROWS, most_rows, "rows")
    check_limit(path, max(map(content.count, DELIMITERS.encode())), MAX_SHEET_CELLS, "cells")
    text = decode(content)
    if not text.strip() or "\0" in text:
        raise UserError(f"{path} is empty, or is not text. Save it as 'CSV UTF-8' or .xlsx.")
    return text.encode()


def lines(text: bytes, delimiter: str) -> Iterator[Row]:
    file = chain(io.TextIOWrapper(io.BytesIO(text), "utf-8", newline=""), ["\n", _END])
    reader, start = csv.reader(file, delimiter=delimiter, skipinitialspace=True), 1
    for cells in reader:
        if any(cells) and cells != [_END]:
            yield start, cells
        start = reader.line_num + 1


def worksheets(
    path: Path, content: bytes, only: str | None, most_rows: int = MAX_SCANS
) -> dict[str, Iterator[Row]]:
    import openpyxl

    found = {}
    try:
        size = sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist())
        check_limit(path, size, MAX_SHEET_BYTES, "bytes when unpacked")
        with warnings.catch_warnings(action="ignore"):  # about styles, which are not read
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            for sheet in book.worksheets:
                if fold(sheet.title) == fold(only) if only else sheet.sheet_state == "visible":
                    found[sheet.title] = iter(all_rows(path, _worksheet(path, sheet), most_rows))
    except UserError:
        raise
    except Exception as error:  # a damaged workbook raises anything from KeyError to XML errors
        raise UserError(f"{path} is not a readable .xlsx workbook ({cause_of(error)}).") from None
    if not found:
        raise UserError(
            f"{path} has no worksheet {only or 'that is visible'}; it has {some(book.sheetnames)}."
        )
    return found


def _worksheet(path: Path, sheet: Any) -> Iterator[Row]:
    """A few bytes can stand for a far row or column, or for a long text that many cells share."""
    sheet.reset_dimensions()  # other programs often state them wrongly
    count = length = 0
    for number, cells in enumerate(sheet.iter_rows(), 1):
        check_limit(path, number, _EXCEL_ROWS, "rows")
        if cells:
            texts = ["" if cell.value is None else _shown(cell) for cell in cells]
            count, length = count + len(texts), length + sum(map(len, texts))
            check_limit(path, len(texts) * any(texts[MAX_SHEET_COLUMNS:]), MAX_SHEET_COLUMNS, "columns")
            check_limit(path, count, MAX_SHEET_CELLS, "cells")
            check_limit(path, length, MAX_SHEET_BYTES, "characters")
            yield number, texts


def _shown(cell: Any) -> str:
    """A cell's text, with the leading zeros that a format such as `0000` displays."""
    if type(value := cell.value) in (int, float) and value == int(value):
        pattern = cell.number_format or ""
        return f"{value:.0f}".zfill(len(pattern) if set(pattern) == {"0"} else 0)
    return str(value)


def _filled(rows: Iterable[Row]) -> Iterator[Row]:
    for number, cells in rows:
        if any(stripped := [cell.strip().strip("\ufeff\u200b") for cell in cells]):
            yield number, stripped


def top_rows(rows: Iterator[Row]) -> list[Row]:
    """Those among which the header may be."""
    try:
        return list(islice(_filled(rows), _TITLE_ROWS))
    except csv.Error:  # with the wrong delimiter, a quote may never close
        return []


def all_rows(path: Path, rows: Iterable[Row], most: int = MAX_SCANS) -> list[Row]:
    try:
        found = list(islice(_filled(rows), most + _TITLE_ROWS + 1))
    except csv.Error as error:
        raise UserError(f"{path} cannot be split into cells ({error}). Is a quote left open?") from None
    check_limit(path, len(found) - _TITLE_ROWS, most, "rows")
    return found


def check_quotes(path: Path, rows: list[Row], delimiter: str, width: int) -> None:
    for number, cells in rows:
        # An open quote swallows the rows below it, and their people would be lost without a word.
        long = [cell for cell in cells if "\n" in cell]
        if any(_END in cell or cell.count(delimiter) >= max(width - 1, 2) for cell in long):
            raise UserError(f"{path}: a quote that opens in row {number} is not closed in that row.")
