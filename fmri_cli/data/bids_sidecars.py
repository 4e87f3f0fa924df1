"""What the files beside a scan say about it: repetition time, motion and censored frames."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from fmri_cli.core.cache import Cache
from fmri_cli.data.bids_files import BidsFile, Derivatives
from fmri_cli.data.matrices import Matrix
from fmri_cli.data.series import DamagedFile, Download, SeriesFile, stamp

MAX_TR = 30  # seconds; more is a value in milliseconds
DISPLACEMENT = "framewise_displacement"


@dataclass(frozen=True)
class Unusable:
    """A scan whose damage showed while listing. It is reported with all the others."""

    where: str
    cause: str
    downloads: Sequence[Download] = ()

    def read(self, cache: Cache) -> np.ndarray:
        raise DamagedFile(self.cause)


@dataclass(frozen=True)
class Censored(SeriesFile):
    """XCP-D drops its outlier frames in some modes, and in others keeps them interpolated."""

    outliers: bytes = b""  # one flag for each frame of the whole scan

    def matrix(self, cache: Cache) -> Matrix:
        matrix, kept = super().matrix(cache), ~np.frombuffer(self.outliers, bool)
        if len(matrix.values) == len(kept):
            return replace(matrix, values=matrix.values[kept])
        if len(matrix.values) != kept.sum():
            raise DamagedFile(
                f"it has {len(matrix.values)} frames, but its outliers file lists {len(kept)} "
                f"and keeps {kept.sum()}"
            )
        return matrix


@contextmanager
def _sidecar(path: Path) -> Iterator[None]:
    try:
        stamp(path)
        yield
    except (DamagedFile, OSError, ValueError) as error:  # Arrow's and JSON's errors are ValueErrors
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0][:160]
        raise DamagedFile(f"{path.name}, beside it, cannot be read: {cause}") from None


def metadata(folder: Derivatives, file: BidsFile) -> dict[str, Any]:
    """The scan's JSON sidecars. XCP-D and C-PAC state the repetition time only with their images."""
    found: dict[str, Any] = {}
    own = folder.beside(file, file.suffix, "json", exact=True)
    for sidecar in [*folder.beside(file, "bold", "json")[-1:], *own]:
        with _sidecar(sidecar.path):
            values = json.loads(sidecar.path.read_bytes())
            found |= values if isinstance(values, dict) else {}
    return found


def stated_tr(about: Mapping[str, Any]) -> float | None:
    seconds = _number(about, "RepetitionTime")
    # Only giga_connectome's is a frequency. HALFpipe writes the repetition time under the same key.
    if seconds is None and "ConfoundRegressors" in about and (hertz := _number(about, "SamplingFrequency")):
        seconds = round(1 / hertz, 6)
    if seconds is not None and not 0 < seconds <= MAX_TR:
        raise DamagedFile(f"its sidecar gives a repetition time of {seconds:g}, which cannot be in seconds")
    return seconds


def _number(about: Mapping[str, Any], key: str) -> float | None:
    value = about.get(key)
    return float(value) if isinstance(value, int | float) and np.isfinite(value) else None


def series_motion(folder: Derivatives, file: BidsFile, about: Mapping[str, Any]) -> float | None:
    """Mean framewise displacement as Power defines it, before any censoring."""
    if tables := folder.beside(file, "motion", "tsv"):  # XCP-D
        return mean_motion(read_columns(tables[-1].path, DISPLACEMENT).get(DISPLACEMENT))
    for trace in folder.beside(file, "motion", "1D"):  # C-PAC
        if trace.entities.get("desc") == "FDPower":
            with _sidecar(trace.path):
                return mean_motion(np.array(trace.path.read_text().split(), dtype=float))
    stated = (_number(about, key) for key in ("FDMean", "MeanFramewiseDisplacement"))  # HALFpipe, giga
    return next((value for value in stated if value is not None), None)


def mean_motion(displacement: np.ndarray | None) -> float | None:
    """The first frame has nothing to be displaced from; pipelines write `n/a` or 0 for it."""
    if displacement is None or not np.isfinite(displacement[1:]).any():
        return None
    return float(np.nanmean(displacement[1:]))


def series_origin(folder: Derivatives, file: BidsFile) -> SeriesFile:
    if tables := folder.beside(file, "outliers", "tsv"):
        flags = read_columns(tables[-1].path, DISPLACEMENT).get(DISPLACEMENT)
        if flags is None or not np.isin(flags, (0, 1)).all():
            raise DamagedFile(f"{tables[-1].path.name}, beside it, has no column {DISPLACEMENT} of 0 and 1")
        return Censored(file.path, outliers=flags.astype(bool).tobytes())
    return SeriesFile(file.path)


def read_columns(path: Path, *names: str, prefix: str | None = None) -> dict[str, np.ndarray]:
    """Those of the named columns that a pipeline's table has. Skipping the other hundreds is far quicker."""
    with _sidecar(path):
        content = path.read_bytes()
        header = content.partition(b"\n")[0].decode("utf-8-sig").rstrip("\r").split("\t")
        chosen = [name for name in header if name in names or (prefix and name.startswith(prefix))]
        if not chosen:
            return {}
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(use_threads=False),
            pyarrow.csv.ParseOptions(delimiter="\t"),
            pyarrow.csv.ConvertOptions(
                include_columns=chosen, column_types=dict.fromkeys(chosen, pa.float64())
            ),
        )
    return {name: table[name].to_numpy() for name in chosen}
