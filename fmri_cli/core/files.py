"""Files that appear whole or not at all."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import pandas as pd

PARTIAL_SUFFIX = ".partial"
# Spreadsheets run a cell that starts like this as a formula. A leading apostrophe keeps it text.
_FORMULA = r"'*[=+\-@\t\r]"


@contextmanager
def atomic(path: Path, *, sync: bool = True) -> Iterator[IO[bytes]]:
    """Write beside `path` and rename on success. `sync` makes the content survive a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:12]}{PARTIAL_SUFFIX}")
    try:
        with partial.open("xb") as file:
            yield file
            if sync:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        error.filename = str(path)  # a failed write() names no file
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as file:
        file.write(content)


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, (json.dumps(value, indent=1, allow_nan=False) + "\n").encode())


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Write a table whose text stays text in a spreadsheet."""
    escaped = table.replace(f"^({_FORMULA})", r"'\1", regex=True)
    write_bytes(path, escaped.to_csv(index=False, lineterminator="\n").encode())


def unescape(table: pd.DataFrame) -> pd.DataFrame:
    """Undo the escaping of `write_csv`."""
    return table.replace(f"^'({_FORMULA})", r"\1", regex=True)
