"""What a run keeps of its cohort: enough to check a new scan's atlas, and to recognise its own people."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from fmri_cli.core.errors import UserError
from fmri_cli.core.files import read_checked, write_checked
from fmri_cli.core.hashing import digest
from fmri_cli.data.cohort import Cohort
from fmri_cli.training.store import REPAIR

FILE = Path("fits", "cohort.json")
_COLUMNS = ["person", "listed_as", "site", "included", "frames", "dead_share", "digest"]
_BITS = 256
_MOST_DIFFERENT = 24  # different scans differ in about half of the bits


@dataclass(frozen=True)
class Seen:
    listed: pd.DataFrame  # every scan of the source, with the column `group` if that is set
    group: str | None
    regions: dict[str, pd.DataFrame]  # by atlas
    signatures: pd.DataFrame  # of the included scans: `digest`, `atlas`, `shape` and `bits`

    @classmethod
    def read(cls, folder: Path) -> "Seen":
        path = folder / FILE
        if not (record := read_checked(path)):
            raise UserError(f"{path} is missing or damaged. {REPAIR}")
        return cls(
            pd.DataFrame(record["listed"]).astype({"dead_share": "float64"}),
            record["group"],
            {atlas: pd.DataFrame(table) for atlas, table in record["regions"].items()},
            pd.DataFrame(record["signatures"]),
        )

    def copies(self, cohort: Cohort) -> dict[str, str]:
        """For each of the cohort's digests whose series is a copy of one of ours, our digest."""
        found = {}
        ours = dict(list(self.signatures.groupby("shape")))
        for shape, theirs in _signatures(cohort).groupby("shape"):
            if shape in ours:
                known = _unpacked(ours[shape]["bits"])
                for name, bits in zip(theirs["digest"], _unpacked(theirs["bits"]), strict=True):
                    distances = np.bitwise_count(known ^ bits).sum(axis=1)
                    if distances.min() <= _MOST_DIFFERENT:
                        found[name] = ours[shape]["digest"].iloc[distances.argmin()]
        return found


def save_seen(folder: Path, cohort: Cohort, group: str | None) -> None:
    record = {
        "listed": _plain(cohort.listed.filter(list(dict.fromkeys([*_COLUMNS, group])))),
        "group": group,
        "regions": {atlas: _plain(table) for atlas, table in cohort.regions.items()},
        "signatures": _plain(_signatures(cohort)),
    }
    write_checked(folder / FILE, record)


def _plain(table: pd.DataFrame) -> dict[str, list]:
    return table.astype(object).where(table.notna(), None).to_dict("list")


def _signatures(cohort: Cohort) -> pd.DataFrame:
    """Whether the signal rises or falls at fixed places. Rounding or rescaling a series changes few bits."""
    rows = []
    for atlas, scans in cohort.series.items():
        for name, series in zip(cohort.scans["digest"], scans, strict=True):
            frames, regions = _places(*series.shape)
            rises = series[frames + 1, regions] > series[frames, regions]
            if rises.mean() > 0.25:  # scans that are mostly dead are alike without being copies
                rows.append((name, atlas, "{}x{}".format(*series.shape), np.packbits(rises).tobytes().hex()))
    return pd.DataFrame(rows, columns=["digest", "atlas", "shape", "bits"])


@cache
def _places(frames: int, regions: int) -> tuple[np.ndarray, np.ndarray]:
    # By hash, because NumPy does not promise the same random numbers in every version.
    return np.divmod([int(digest(bit)[:8], 16) % ((frames - 1) * regions) for bit in range(_BITS)], regions)


def _unpacked(bits: pd.Series) -> np.ndarray:
    return np.frombuffer(bytes.fromhex("".join(bits)), np.uint8).reshape(len(bits), -1)
