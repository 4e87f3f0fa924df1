"""Knowing a file again, and keeping what was slow to learn from it."""

import json
import os
import stat
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from fmri_cli.core.cache import Arrays, Cache
from fmri_cli.core.hashing import code_version, digest
from fmri_cli.data.matrices import DamagedFile, cause_of, check_bytes

T = TypeVar("T")


def stamp(path: Path) -> tuple[str, int, int, int]:
    """What changes whenever the file does. Raises `DamagedFile` if there is no such file."""
    try:
        status = path.stat()
    except (OSError, ValueError) as error:
        if os.path.islink(path):  # noqa: PTH114 (Path.is_symlink raises on a name that is too long)
            raise DamagedFile(
                f"it is a link to {path.readlink()}, which is not there "
                "(in a DataLad dataset, run datalad get)"
            ) from None
        raise DamagedFile(cause_of(error)) from None
    if not stat.S_ISREG(status.st_mode):
        raise DamagedFile("it is not a file")
    # The change time also moves when a tool restores the size and the modification time.
    return str(path.absolute()), status.st_size, status.st_mtime_ns, status.st_ctime_ns


def content_of(path: Path, most: int) -> bytes:
    """Raises `DamagedFile` if the file cannot be read, or has more than `most` bytes."""
    check_bytes(stamp(path)[1], most)
    try:
        return path.read_bytes()
    except OSError as error:
        raise DamagedFile(cause_of(error)) from None


def remembered(cache: Cache | None, files: Iterable[Path], settings: Any, make: Callable[[], T]) -> T:
    """`make()`, which JSON must hold. Made again when the files, the settings or the code change."""

    def state(path: Path) -> Any:
        try:
            return stamp(path)
        except DamagedFile as error:  # `make` reports it
            return str(path.absolute()), str(error)

    def encoded() -> Arrays:
        return {"json": np.frombuffer(json.dumps(make()).encode(), np.uint8)}

    key = digest(code_version("data/*.py"), settings, list(map(state, files)))
    return json.loads((cache.get(key, encoded) if cache else encoded())["json"].tobytes())


def remembered_table(
    cache: Cache | None, files: Iterable[Path], settings: Any, make: Callable[[], pd.DataFrame]
) -> pd.DataFrame:
    """As `remembered`, for a table of texts and floats. Its rows are numbered from 0."""

    def columns() -> list[tuple[str, str, list[Any]]]:
        return [(str(name), str(cells.dtype), cells.tolist()) for name, cells in make().items()]

    found = remembered(cache, files, [pd.__version__, settings], columns)
    return pd.DataFrame({name: pd.Series(cells, dtype=kind) for name, kind, cells in found})
