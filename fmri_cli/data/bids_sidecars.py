"""What the files beside a scan say about it: repetition time, motion and censored frames."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.csv

from fmri_cli.core.cache import Cache
from fmri_cli.data.bids_files import BidsFile, Derivatives
from fmri_cli.data.limits import MAX_FRAMES, MAX_SIDECAR_BYTES
from fmri_cli.data.matrices import cause_of
from fmri_cli.data.memo import content_of
from fmri_cli.data.series import Censored, DamagedFile, Download, SeriesFile

MAX_TR = 30  # seconds; more is a value in milliseconds
DISPLACEMENT = "framewise_displacement"


class Facts(TypedDict, total=False):
    """What the files beside a scan say, in a form that the cache can keep."""

    damage: str
    tr: float | None
    motion: float | None
    frames: int  # of a series before censoring, and of an image after it
    outliers: list[int]
    confounds: str | None  # names of files beside an image
    mask: str | None


@dataclass(frozen=True)
class Unusable:
    """A scan whose damage showed while listing. It is reported with all the others."""

    where: str
    cause: str
    downloads: Sequence[Download] = ()

    def read(self, cache: Cache) -> np.ndarray:
        raise DamagedFile(self.cause)


@contextmanager
def _sidecar(path: Path) -> Iterator[bytes]:
    try:
        yield content_of(path, MAX_SIDECAR_BYTES)
    except (DamagedFile, ValueError, RecursionError, pa.ArrowException) as error:
        raise DamagedFile(f"{path.name}, beside it, cannot be read: {cause_of(error)}") from None


def describe_series(folder: Derivatives, file: BidsFile) -> Facts:
    about = metadata(folder, file)
    facts = Facts(tr=stated_tr(about), motion=_series_motion(folder, file, about))
    if tables := folder.beside(file, "outliers", "tsv"):
        flags = read_columns(tables[-1].path, DISPLACEMENT).get(DISPLACEMENT)
        if flags is None or not ((flags == 0) | (flags == 1)).all():
            raise DamagedFile(f"{tables[-1].name}, beside it, has no column {DISPLACEMENT} of 0 and 1")
        facts |= {"frames": len(flags), "outliers": np.flatnonzero(flags).tolist()}
    return facts


def series_origin(file: BidsFile, facts: Facts) -> SeriesFile:
    if "outliers" in facts:
        return Censored(file.path, frames=facts["frames"], dropped=tuple(facts["outliers"]))
    return SeriesFile(file.path)


def metadata(folder: Derivatives, file: BidsFile) -> dict[str, Any]:
    """The scan's JSON sidecars. XCP-D and C-PAC state the repetition time only with their images."""
    found: dict[str, Any] = {}
    own = folder.beside(file, file.suffix, "json", exact=True)
    for sidecar in [*folder.beside(file, "bold", "json")[-1:], *own]:
        with _sidecar(sidecar.path) as content:
            values = json.loads(content, parse_int=float)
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
    return value if isinstance(value, float) and math.isfinite(value) else None


def _series_motion(folder: Derivatives, file: BidsFile, about: Mapping[str, Any]) -> float | None:
    """Mean framewise displacement as Power defines it, before any censoring."""
    if tables := folder.beside(file, "motion", "tsv"):  # XCP-D
        return mean_motion(read_columns(tables[-1].path, DISPLACEMENT).get(DISPLACEMENT))
    for trace in folder.beside(file, "motion", "1D"):  # C-PAC
        if trace.entities.get("desc") == "FDPower":
            with _sidecar(trace.path) as content:
                return mean_motion(np.array(list(map(float, content.decode("utf-8-sig").split()))))
    stated = (_number(about, key) for key in ("FDMean", "MeanFramewiseDisplacement"))  # HALFpipe, giga
    return next((value for value in stated if value is not None), None)


def mean_motion(displacement: np.ndarray | None) -> float | None:
    """The first frame has nothing to be displaced from; pipelines write `n/a` or 0 for it."""
    if displacement is None or not np.isfinite(displacement[1:]).any():
        return None
    with np.errstate(all="ignore"):
        mean = float(np.nanmean(displacement[1:]))
    if not 0 <= mean < math.inf:
        raise DamagedFile(f"the table of motion beside it gives a mean displacement of {mean:g} mm")
    return mean


def read_columns(path: Path, *names: str, prefix: str | None = None) -> dict[str, np.ndarray]:
    """Those of the named columns that a pipeline's table has. Skipping the other hundreds is far quicker."""
    with _sidecar(path) as content:
        header = content.partition(b"\n")[0].decode("utf-8-sig").rstrip("\r").split("\t")
        chosen = [name for name in header if name in names or (prefix and name.startswith(prefix))]
        if not chosen:
            return {}
        if content.count(b"\n") > 3 * MAX_FRAMES:
            raise DamagedFile(f"it has more lines than the limit of {MAX_FRAMES:,} frames")
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(use_threads=False),
            pyarrow.csv.ParseOptions(delimiter="\t"),
            pyarrow.csv.ConvertOptions(
                include_columns=chosen, column_types=dict.fromkeys(chosen, pa.float64())
            ),
        )
    return {name: table[name].to_numpy() for name in chosen}
