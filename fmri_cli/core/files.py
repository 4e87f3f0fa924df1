"""Files that appear whole or not at all."""

import json
import os
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import pandas as pd

from fmri_cli.core.hashing import digest

PARTIAL = re.compile(r"\.(.*)\.[0-9a-f]{12}\.partial")  # a file that is being written, and its final name
# Spreadsheets run a cell that starts like this as a formula. A leading apostrophe keeps it text.
_FORMULA = r"'*[=+\-@\t\r]"


@contextmanager
def atomic(path: Path, *, sync: bool = True, tidy: bool = True) -> Iterator[IO[bytes]]:
    """Write beside `path` and rename on success. `sync` makes the content survive a power cut.

    `tidy` then removes earlier attempts at this file. Their writers were killed, or have been overtaken.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    earlier = _attempts_at(path) if tidy else []
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:12]}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            if sync:
                file.flush()
                os.fsync(file.fileno())
        try:
            partial.replace(path)
        except FileNotFoundError:
            if not path.exists():
                raise
    except BaseException as error:
        if isinstance(error, OSError):
            error.filename = str(path)  # a failed write() names no file
        remove(partial)
        raise
    remove(*earlier)


def _attempts_at(path: Path) -> list[Path]:
    start, names = f".{path.name}.", os.listdir(path.parent)  # noqa: PTH208 (`iterdir` is slower)
    found = [PARTIAL.fullmatch(name) for name in names if name.startswith(start)]
    return [path.with_name(match[0]) for match in found if match and match[1] == path.name]


def remove(*paths: Path) -> None:
    """For what is only in the way. Another process may have been first, or may own it."""
    for path in paths:
        with suppress(OSError):
            path.unlink()


def write_bytes(path: Path, content: bytes, *, sync: bool = True) -> None:
    with atomic(path, sync=sync) as file:
        file.write(content)


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, (json.dumps(value, indent=1, allow_nan=False) + "\n").encode())


def write_checked(path: Path, record: Mapping[str, Any]) -> None:
    """JSON with a checksum, for `read_checked`."""
    write_json(path, {**record, "checksum": digest(record)})


def read_checked(path: Path) -> dict[str, Any] | None:
    """None if the file is missing or damaged."""
    with suppress(FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError, AttributeError):
        record: dict[str, Any] = json.loads(path.read_bytes())
        if record.pop("checksum") == digest(record):
            return record
    return None


def write_csv(path: Path, table: pd.DataFrame) -> None:
    write_bytes(path, csv_bytes(table))


def csv_bytes(table: pd.DataFrame) -> bytes:
    """A table whose text stays text in a spreadsheet."""
    escaped = table.replace(f"^({_FORMULA})", r"'\1", regex=True) if _has_formula(table) else table
    return escaped.to_csv(index=False, lineterminator="\n").encode()


def _has_formula(table: pd.DataFrame) -> bool:
    """Quicker than replacing nothing."""
    texts = (column.tolist() for _, column in table.items() if column.dtype.kind not in "biuf")
    starts = re.compile(_FORMULA).match
    return any(isinstance(cell, str) and starts(cell) for cells in texts for cell in cells)


def unescape(table: pd.DataFrame) -> pd.DataFrame:
    """Undo the escaping of `csv_bytes`."""
    return table.replace(f"^'({_FORMULA})", r"\1", regex=True)
