"""Series as text: `.1D`, `.csv`, `.tsv` and `.txt`, with any separator, and with or without headings."""

import csv
import re
from collections import Counter
from itertools import islice, takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmri_cli.data.limits import MAX_FRAMES
from fmri_cli.data.matrices import DamagedFile, Matrix, check_size
from fmri_cli.data.text import MISSING, decode

_MARGIN = 50  # lines and columns that hold no values
_LINE_BYTES = 40 * MAX_FRAMES
_SPREADSHEET_ERRORS = (b"#N/A", b"#DIV/0!", b"#VALUE!", b"#NUM!", b"#REF!", b"#NAME?")  # values, not comments
_NUMBERED = (["0", "1"], ["1", "2"])
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|[-+]?inf(inity)?", re.IGNORECASE)
# Headings that programs make up, or that count frames. They do not show that the columns are regions.
_NO_REGION = re.compile(
    r"(|[vxtc]|tr|tp|var|col|column|field|unnamed|time|timepoint|frame|vol|volume)[\W_]*+[\d.,]*s?",
    re.IGNORECASE,
)


def parse_text(content: bytes) -> Matrix:
    if encoded := not content.isascii():
        content = decode(content).replace("\N{MINUS SIGN}", "-").replace("\N{NO-BREAK SPACE}", " ").encode()
    if b"\0" in content or (encoded and not content):
        raise DamagedFile("it is neither text nor a .npy, .mat or .ptseries.nii file")
    # Before a large file is split. Blank lines may lie between the frames.
    if len(content) > 10**6 and max(content.count(b"\n"), content.count(b"\r")) > 3 * MAX_FRAMES:
        raise DamagedFile(f"it has more lines than the limit of {MAX_FRAMES:,} frames")
    lines = {number: line for number, line in enumerate(content.splitlines(), 1) if _has_values(line)}
    if not lines:
        raise DamagedFile("it holds no values")
    if max(map(len, lines.values())) > _LINE_BYTES:
        raise DamagedFile(f"it has a line with far more values than the limit of {MAX_FRAMES:,}")
    middle = list(lines.values())[len(lines) // 2]
    separator = _separator(middle, lines[max(lines)])
    if separator == b" ":
        lines = dict(zip(lines, _single_spaced(list(lines.values())), strict=True))
    check_size((len(lines), lines[max(lines)].count(separator) + 1), _MARGIN)

    last, top = _cells(lines[max(lines)][:200], separator), list(islice(lines, _MARGIN))
    titles = list(takewhile(lambda number: not _is_values(_cells(lines[number], separator), last), top))
    if len(titles) == len(top):
        raise DamagedFile(
            f"it is not a table of numbers for 2 regions or more: it starts with {_quote(lines[titles[0]])}"
        )
    header = _cells([lines.pop(number) for number in titles][-1], separator) if titles else []
    first = _cells(lines[min(lines)], separator)
    if len(first) == lines[max(lines)].count(separator) and first[:2] in _NUMBERED and len(lines) > 1:
        del lines[min(lines)]  # numbered regions, with no heading above the index column
    # A separator may end each line. Under a heading, though, the empty column is a region without data.
    headed = header[-1:] != [""] and len(header) == lines[max(lines)].count(separator) + 1
    if not headed and all(line.rstrip(b" ").endswith(separator) for line in lines.values()):
        lines = {number: line.rstrip(b" ")[:-1] for number, line in lines.items()}
    row_names = _drop_text_columns(lines, separator)
    values = _values(lines, separator)
    if not content.endswith((b"\n", b"\r")):
        _check_last_value(lines, separator)
    return _without_counters(values, header, row_names)


def _has_values(line: bytes) -> bool:
    start = line.lstrip(b' \t,;"\x1a')[:8]
    return start[:1] not in (b"", b"#", b"%") or start.startswith(_SPREADSHEET_ERRORS)


def _separator(*lines: bytes) -> bytes:
    """Judged by lines of values. Commas are decimal commas if something else separates the values."""
    line = max(lines, key=len).strip()
    for separator in (b"\t", b";", b"|"):
        if separator in line:
            return separator
    if b"," not in line:
        return b" "
    spaced = len(parts := line.split()) > 1 and all(_NUMBER.fullmatch(p.decode()) for p in parts[1:])
    return b" " if spaced and b", " not in line else b","


def _single_spaced(lines: list[bytes]) -> list[bytes]:
    words = pc.ascii_split_whitespace(
        pc.ascii_trim_whitespace(pa.array(lines, pa.binary()).view(pa.string()))
    )
    return pc.binary_join(words, " ").view(pa.binary()).to_pylist()


def _cells(line: bytes, separator: bytes) -> list[str]:
    try:
        cells = next(
            csv.reader([line.decode(errors="ignore")], delimiter=separator.decode(), skipinitialspace=True)
        )
    except csv.Error:
        raise DamagedFile(f"it is not a table of numbers: it has the line {_quote(line)}") from None
    return list(map(str.strip, cells))


def _is_text(cell: str) -> bool:
    return not _NUMBER.fullmatch(cell) and cell.lower() not in MISSING


def _is_values(cells: list[str], last: list[str]) -> bool:
    """Whether most of a line is numbers. A frame with a few bad cells is damage, and no heading."""
    if _is_text(cells[0]) and last[0].isdecimal() and cells[1:3] in _NUMBERED:
        return False  # a named index column, before numbered regions
    filled = [cell for cell in cells[:40] if cell]
    numbers = sum(not _is_text(cell) for cell in filled)
    return numbers >= 2 and 2 * numbers >= len(filled) and not (len(filled) < 4 and _is_text(filled[-1]))


def _drop_text_columns(lines: dict[int, bytes], separator: bytes) -> list[str]:
    """Remove leading columns of text (region names, or AFNI's file and sub-brick). Returns the first."""
    names: list[str] = []
    quoted = re.compile(rb' *"[^"]*" *|[^%b]*' % re.escape(separator))
    for _ in range(_MARGIN):
        if re.match(rb'[ "]*[-+]?[\d.,]++[ "]*(%b|$)' % re.escape(separator), lines[max(lines)]):
            break
        cells = {number: found[0] for number, line in lines.items() if (found := quoted.match(line))}
        column = [cell.decode().strip(' "') for cell in cells.values()]
        if not all(map(_is_text, set(column[1:] or column))):
            break
        names = names or column
        lines |= {number: line[len(cells[number]) + 1 :] for number, line in lines.items()}
    return names


def _values(lines: dict[int, bytes], separator: bytes) -> np.ndarray:
    if quoted_commas := separator == b"," and b'"' in lines[max(lines)]:
        lines = {number: "\t".join(_cells(line, b",")).encode() for number, line in lines.items()}
    separator = b"\t" if quoted_commas else separator
    # Arrow splits and converts without holding the interpreter lock, so files are read on every core.
    rows = pc.split_pattern(pa.array(list(lines.values()), pa.binary()), separator)
    widths = rows.value_lengths().to_pylist()
    width = Counter(widths).most_common(1)[0][0]
    for number, found in zip(lines, widths, strict=True):
        if found != width:
            cut = "it is cut off: " * (number == max(lines) and found < width)
            raise DamagedFile(f"{cut}line {number} has {found} values, and the others have {width}")
    cells = rows.flatten().view(pa.string())
    try:
        numbers = cells.cast(pa.float64())
    except pa.ArrowInvalid:
        numbers = _tidied(cells, list(lines), width).cast(pa.float64())
    values: np.ndarray = numbers.to_numpy().reshape(-1, width)
    return values


def _tidied(cells: pa.Array, lines: list[int], width: int) -> pa.Array:
    """Cells without quotes, spaces, decimal commas and words for a missing value."""
    cells = pc.ascii_lower(pc.ascii_trim(cells, ' "'))
    cells = pc.if_else(pc.is_in(cells, pa.array(MISSING)), "nan", cells)
    odd = pc.index(pc.match_substring_regex(cells, f"^(nan|{_NUMBER.pattern})$"), False).as_py()
    if odd >= 0:
        raise DamagedFile(
            f"line {lines[odd // width]} has {cells[odd].as_py()[:40]!r}, which is not a number"
        )
    if all(pc.any(pc.match_substring(cells, mark)).as_py() for mark in ".,"):
        raise DamagedFile("its numbers have both commas and points; write them without thousands marks")
    return pc.replace_substring(cells, ",", ".")


def _check_last_value(lines: dict[int, bytes], separator: bytes) -> None:
    """A file cut inside its very last value shows it only by that value's digits."""
    *others, last = (
        len(re.split(rb"[.,]", line.rpartition(separator)[2].strip() + b".")[1]) for line in lines.values()
    )
    usual = others[len(others) > 1 :]  # the first line may be a header of numbers
    if len(usual) >= 10 and len(set(usual)) == 1 and last < usual[0]:
        raise DamagedFile(f"it is cut off inside the last value of line {max(lines)}")


def _without_counters(values: np.ndarray, header: list[str], row_names: list[str]) -> Matrix:
    """Remove a first row or column that only numbers the frames or the regions."""
    if not header and len(values) > 1:
        # The corner above an index column is blank, or holds anything.
        corner = int(_counts(values[1:, 0]))
        if _counts(values[0, corner:], others=values[1:, corner:]):
            values, row_names = values[1:], row_names[1:]
    if not row_names and values.shape[1] > 1 and _counts(values[:, 0], others=values[:, 1:].T):
        values = values[:, 1:]
    while header and not header[-1]:
        header = header[:-1]
    for axis, names in ((1, header[-values.shape[1] :]), (0, row_names)):
        if (
            len(names) == values.shape[axis]
            and len(set(names)) > 1
            and not all(map(_NO_REGION.fullmatch, names))
        ):
            return Matrix(values, tuple(names), axis)
    return Matrix(values)


def _counts(line: np.ndarray, others: np.ndarray | None = None) -> bool:
    """Whether these are ids or times: evenly rising or, unlike all the `others`, distinct whole numbers."""
    if len(line) < 2 or not np.isfinite(line).all() or line.min() < 0:
        return False
    steps = np.diff(line)
    even = steps[0] > 0 and np.ptp(steps) <= 0.02 * steps[0]
    if even and (len(line) > 5 or line[0] == 0 or line[0] <= 1 == steps[0]):
        return True
    if others is None or len(line) < 4 or (line % 1).any() or len(set(line)) < len(line):
        return False
    return bool((len(line) > 9 and (steps > 0).all()) or (others % 1 > 0).any(axis=1).mean() > 0.5)


def _quote(line: bytes) -> str:
    return repr(line[:40].decode(errors="replace"))
