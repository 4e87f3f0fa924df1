"""Where one scan's region series comes from, and reading it from a file of any format."""

import io
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, cast

import numpy as np
from isal import igzip, isal_zlib

from fmri_cli.core.cache import Arrays, Cache
from fmri_cli.core.hashing import code_version, digest
from fmri_cli.data.binary_series import parse_binary
from fmri_cli.data.limits import MAX_SERIES_BYTES, MIN_FRAMES
from fmri_cli.data.matrices import DamagedFile, Matrix, cause_of, check_bytes, check_size
from fmri_cli.data.memo import content_of, stamp
from fmri_cli.data.text_series import parse_text

GZIP_ERRORS: tuple[type[Exception], ...] = (OSError, EOFError, cast(Any, isal_zlib.error))
_READERS = ("data/*series.py", "data/matlab.py", "data/text.py", "data/matrices.py", "data/limits.py")


@dataclass(frozen=True)
class Download:
    path: Path
    url: str
    check: Callable[[bytes], object]  # raises `DamagedFile`; files that share one are fetched together


class Origin(Protocol):
    """One scan's series in one atlas: a file, part of one, or something computed from several."""

    @property
    def where(self) -> str:
        """Names it in messages."""

    @property
    def downloads(self) -> Sequence[Download]:
        """The files to fetch before `read`, if they are missing."""

    def read(self, cache: Cache) -> np.ndarray:
        """Float32 `(frames, regions)`; a region without data may be all NaN. Raises `DamagedFile`.

        Called from several threads. Sizes and values are checked afterwards, alike for every origin.
        """


@dataclass(frozen=True)
class SeriesFile:
    """A series in any format. With a `url`, it is downloaded when missing."""

    path: Path
    url: str | None = None
    variable: str | None = None  # of a .mat file that holds several matrices
    check: Callable[[bytes], object] | None = None  # of a download, if not `parse`

    @property
    def where(self) -> str:
        return str(self.path)

    @property
    def downloads(self) -> Sequence[Download]:
        return [Download(self.path, self.url, self.check or parse)] if self.url else []

    def read(self, cache: Cache) -> np.ndarray:
        return self.matrix(cache).values

    def matrix(self, cache: Cache) -> Matrix:
        """The values, with what the file says about its regions."""

        def parsed() -> Matrix:
            return parse_matrix(content_of(self.path, MAX_SERIES_BYTES), self.variable)

        def make() -> Arrays:
            matrix = parsed()
            about = json.dumps([matrix.names, matrix.region_axis, matrix.certain]).encode()
            return {"series": matrix.values, "about": np.frombuffer(about, np.uint8)}

        if self.path.suffix == ".npy":  # as quick to read as its copy would be
            return parsed()
        entry = _entry(cache, [self.path], self.variable, make)
        names, region_axis, certain = json.loads(entry["about"].tobytes())
        return Matrix(entry["series"], tuple(names), region_axis, certain)


@dataclass(frozen=True)
class Censored(SeriesFile):
    """A series without the `dropped` ones of the scan's `frames`, whether or not its file still has them."""

    frames: int = 0
    dropped: tuple[int, ...] = ()

    def matrix(self, cache: Cache) -> Matrix:
        matrix, kept = super().matrix(cache), self.frames - len(self.dropped)
        if len(matrix.values) == kept:
            return matrix
        if len(matrix.values) != self.frames:
            raise DamagedFile(
                f"it has {len(matrix.values)} frames, but its motion mask has {self.frames} and keeps {kept}"
            )
        return replace(matrix, values=np.delete(matrix.values, self.dropped, axis=0))


def cached(cache: Cache, files: Sequence[Path], settings: Any, make: Callable[[], np.ndarray]) -> np.ndarray:
    """`make()` as float32, computed again only when the `files`, the `settings` or the readers change.

    `settings` is JSON, and has the `code_version` of whatever else `make` computes with.
    """

    def arrays() -> Arrays:
        with np.errstate(over="ignore"):  # reported later, as infinite
            return {"series": np.asarray(make(), np.float32)}

    return _entry(cache, files, ["computed", settings], arrays)["series"]


def _entry(cache: Cache, files: Sequence[Path], settings: Any, make: Callable[[], Arrays]) -> Arrays:
    try:
        return cache.get(digest([code_version(*_READERS), list(map(stamp, files)), settings]), make)
    except OSError as error:
        raise DamagedFile(cause_of(error)) from None


def parse(content: bytes, variable: str | None = None) -> np.ndarray:
    """The float32 values of a series file, without its headings. Raises `DamagedFile`."""
    return parse_matrix(content, variable).values


def parse_matrix(content: bytes, variable: str | None = None) -> Matrix:
    """The format is told by the content, as a file's ending often misleads."""
    if content.startswith(b"\x1f\x8b"):
        content = _unpacked(content)
    with np.errstate(over="ignore", invalid="ignore"):  # reported below, as infinite
        matrix = parse_binary(content, variable) or parse_text(content)
        values = np.ascontiguousarray(matrix.values, np.float32)
    check_size(values.shape)
    if max(values.shape) < MIN_FRAMES or min(values.shape) < 2:
        rows, columns = values.shape
        raise DamagedFile(
            f"it needs at least {MIN_FRAMES} frames and 2 regions, and has {rows} x {columns} values"
        )
    check_values(values)
    _refuse_connectivity(values)
    return replace(matrix, values=values)


def _unpacked(content: bytes) -> bytes:
    whole = io.BytesIO()
    try:
        with igzip.open(io.BytesIO(content)) as stream:
            while whole.write(stream.read(2**22)):
                check_bytes(whole.tell(), MAX_SERIES_BYTES)
    except GZIP_ERRORS:
        raise DamagedFile("its compression is cut off or damaged") from None
    return whole.getvalue()


def check_values(values: np.ndarray) -> None:
    """Values may be missing only as whole rows or columns."""
    if np.isfinite(values).all():
        return
    _refuse_connectivity(values)
    missing = np.isnan(values)
    scattered = missing & ~missing.all(axis=0) & ~missing.all(axis=1, keepdims=True)
    for kind, bad in (("infinite", np.isinf(values)), ("missing", scattered)):
        if bad.any():
            row, column = np.argwhere(bad)[0] + 1
            raise DamagedFile(f"it holds {kind} values: {bad.sum()}, the first in row {row}, column {column}")


def _refuse_connectivity(values: np.ndarray) -> None:
    if values.shape[0] != values.shape[1]:
        return
    known = np.where(np.isfinite(values), values, 0).astype(np.float64)
    triangular = not np.triu(known, 1).any() or not np.tril(known, -1).any()
    if known.any() and (triangular or np.allclose(known, known.T, atol=1e-3 * np.abs(known).mean())):
        raise DamagedFile("it is a symmetric matrix, so connectivity, and not a series of frames")
