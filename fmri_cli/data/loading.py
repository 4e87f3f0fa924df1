"""From any source's listing to a cohort: exclude, download, read, check. Written once for all sources."""

import numpy as np
import pandas as pd

from fmri_cli.core.cache import Cache
from fmri_cli.core.errors import UserError, some
from fmri_cli.core.hashing import digest
from fmri_cli.core.progress import Progress
from fmri_cli.data import exclusions
from fmri_cli.data.cohort import Cohort
from fmri_cli.data.limits import MAX_SCANS
from fmri_cli.data.reading import Reading, Series, read_all
from fmri_cli.data.regions import regions_named
from fmri_cli.data.scan_images import ScanImages
from fmri_cli.data.source import ADDED_COLUMNS, Listing, Source


def load_cohort(source: Source, cache: Cache, progress: Progress, *, need_labels: bool = True) -> Cohort:
    """Without `need_labels`, unlabelled scans are kept, and there may be any number of classes."""
    listing = source.with_cache(cache).listing(progress)
    table = listing.scans.reset_index(drop=True)
    _check_listing(table, listing.where or source.name)
    if need_labels:
        _check_labelled(listing, source)
    table = exclusions.before_reading(table, source, need_labels)
    reading = read_all(listing, table.loc[table["reason"] == "", "scan"].tolist(), cache, progress)
    if reading.problems:
        if source.damaged == "stop":
            raise UserError(reading.complaint())
        progress.note(
            f"Left out {len(reading.damaged)} scans with damaged files; cohort.csv gives the causes."
        )
        table = exclusions.damaged(table, reading.damaged)
    wanted = table.loc[table["reason"] == "", "scan"].tolist()
    table = exclusions.after_reading(_measure(table, reading.series, wanted), source)
    table["included"] = table["reason"] == ""
    _check_left(table, listing.classes if need_labels else ())
    if source.shuffle_labels:
        table["label"] = _shuffled_labels(table, source.shuffle_seed)
    scans = table[table["included"]].sort_values(["person", "scan"], ignore_index=True)
    names = scans["scan"].tolist()
    kept = {atlas: [arrays[scan] for scan in names] for atlas, arrays in reading.series.items()}
    regions = {atlas: _regions(listing, reading, atlas, kept[atlas][0].shape[1], progress) for atlas in kept}
    frames = dict(zip(names, scans["frames"].tolist(), strict=True))
    images = listing.image_atlas and ScanImages(listing.images, frames, listing.image_atlas, cache, progress)
    return Cohort(table, scans, listing.classes, kept, listing.simulated, regions, images)


def _regions(listing: Listing, reading: Reading, atlas: str, count: int, progress: Progress) -> pd.DataFrame:
    """The source's table if it fits, else the names in the files' headers, else numbers from 1."""
    if (given := listing.regions.get(atlas)) is not None:
        if len(given) == count:
            return given.reset_index(drop=True)
        progress.note(
            f"The atlas {atlas} has {len(given)} regions and the series have {count}, "
            "so its names and places are not used. Is data.atlas right?"
        )
    if len(reading.names[atlas]) == count:
        return regions_named(reading.names[atlas])
    return pd.DataFrame({"id": [str(number + 1) for number in range(count)]})


def _check_labelled(listing: Listing, source: Source) -> None:
    if len(listing.classes) < 2:
        found = f"only the label {listing.classes[0]}" if listing.classes else "no labels"
        raise UserError(
            f"{listing.where or source.name} has {found}. "
            "Training needs a label column of two or more classes."
        )


def _check_listing(table: pd.DataFrame, where: str) -> None:
    if len(table) > MAX_SCANS:
        raise UserError(f"{where} lists {len(table):,} scans, and the limit is {MAX_SCANS:,}.")
    if taken := [name for name in ADDED_COLUMNS if name in table]:
        raise UserError(f"{where} has the column {some(taken)}, a name that a run needs for itself.")
    if repeated := list(table.loc[table["scan"].duplicated(), "scan"]):
        raise UserError(f"{where}: these scans are listed more than once: {some(repeated)}.")
    labels = table.groupby("person")["label"].nunique()
    if (labels > 1).any():
        raise UserError(
            f"{where}: these people are listed with more than one label: {some(labels.index[labels > 1])}."
        )


def _measure(table: pd.DataFrame, series: Series, scans: list[str]) -> pd.DataFrame:
    """Add what only the series can tell."""
    rows = []
    for scan in scans:
        arrays = [of_atlas[scan] for of_atlas in series.values()]
        dead = list(map(_dead_regions, arrays))
        worst_share = max(count / array.shape[1] for count, array in zip(dead, arrays, strict=True))
        rows.append((scan, len(arrays[0]), sum(dead), worst_share, digest(*arrays)))
    measured = pd.DataFrame(rows, columns=["scan", "frames", "dead_regions", "dead_share", "digest"])
    measured = measured.astype({"frames": "Int64", "dead_regions": "Int64", "dead_share": "float64"})
    return table.merge(measured, on="scan", how="left")


def _dead_regions(series: np.ndarray) -> int:
    """How many have a signal that never changes. Nearly all the others show it in their second frame."""
    still = series[0] == series[1]
    return int((series[:, still] == series[0, still]).all(axis=0).sum()) if still.any() else 0


def _check_left(table: pd.DataFrame, classes: tuple[str, ...]) -> None:
    present = set(table.loc[table["included"], "label"])
    absent = " or ".join(name for name in classes if name not in present)
    if absent or not present:
        reasons = table.loc[~table["included"], "reason"].value_counts()
        counts = some(f"{count} x {reason}" for reason, count in reasons.items()) or "none"
        raise UserError(f"No scan{' labelled ' * bool(absent)}{absent} is left. Exclusions: {counts}.")


def _shuffled_labels(table: pd.DataFrame, seed: int) -> pd.Series:
    """Permute labels between the people of each site, so that every site keeps its class sizes."""
    people = table[table["included"]].sort_values(["person", "scan"]).drop_duplicates("person")
    random = np.random.default_rng(seed)
    shuffled = (
        people.set_index("person").groupby("site")["label"].transform(lambda v: random.permutation(list(v)))
    )
    return table["person"].map(shuffled).fillna(table["label"])
