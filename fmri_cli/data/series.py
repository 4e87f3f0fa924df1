"""Reading one scan's region series."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fmri_cli.core.cache import Cache
from fmri_cli.core.hashing import digest

MIN_FRAMES = 3
_READER_VERSION = digest(Path(__file__).read_bytes())


class DamagedFile(Exception):
    """A file that does not hold what it should. The message is the cause, without the path."""


@dataclass(frozen=True)
class SeriesFile:
    """A table of frames by regions. With a `url`, it is downloaded when missing."""

    path: Path
    url: str | None = None

    def read(self, cache: Cache) -> np.ndarray:
        """The series as float32, `(frames, regions)`."""
        try:
            status = self.path.stat()
            # The change time also moves when a tool restores the size and the modification time.
            stamp = (str(self.path.absolute()), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            entry = cache.get(
                digest(_READER_VERSION, stamp), lambda: {"series": parse(self.path.read_bytes())}
            )
        except OSError as error:
            raise DamagedFile(error.strerror) from None
        return entry["series"]


def parse(content: bytes) -> np.ndarray:
    """Numbers separated by white space, one frame a line; lines that start with `#` are skipped."""
    try:
        with warnings.catch_warnings(action="ignore"):  # an empty file is reported below
            series = np.loadtxt(content.decode("utf-8-sig").splitlines(), dtype=np.float32, ndmin=2)
    except ValueError as error:
        raise DamagedFile(f"not a complete table of numbers ({str(error).split(';')[0]})") from None
    if len(series) < MIN_FRAMES or series.shape[1] < 2:
        raise DamagedFile(f"it needs at least {MIN_FRAMES} frames and 2 regions, and has {series.shape}")
    if not np.isfinite(series).all():
        raise DamagedFile("it holds missing or infinite values")
    return series
