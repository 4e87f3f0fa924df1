"""From any source's listing to a cohort: exclude, download, read, check. Written once for all sources."""

from collections import Counter

import numpy as np
import pandas as pd

from fmri_cli.core.cache import Cache
from fmri_cli.core.errors import UserError, some
from fmri_cli.core.hashing import digest
from fmri_cli.core.parallel import thread_map
from fmri_cli.core.progress import Progress
from fmri_cli.data import exclusions
from fmri_cli.data.cohort import Cohort
from fmri_cli.data.download import download_missing
from fmri_cli.data.series import DamagedFile, SeriesFile, parse
from fmri_cli.data.source import Listing, Origin, Source

Series = dict[str, dict[str, np.ndarray]]  # atlas -> scan -> (frames, regions)


def load_cohort(source: Source, cache: Cache, progress: Progress) -> Cohort:
    listing = source.listing(progress)
    table = listing.scans.reset_index(drop=True)
    _check_listing(table)
    table = exclusions.before_reading(table, source)
    wanted = list(table.loc[table["reason"] == "", "scan"])
    series = _read(listing, wanted, cache, progress)
    table = exclusions.after_reading(_measure(table, series, wanted), source)
    table["included"] = table["reason"] == ""
    _check_classes(table, listing.classes)
    if source.shuffle_labels:
        table["label"] = _shuffled_labels(table, source.shuffle_seed)
    scans = table[table["included"]].sort_values(["person", "scan"], ignore_index=True)
    kept = {atlas: [arrays[scan] for scan in scans["scan"]] for atlas, arrays in series.items()}
    return Cohort(table, scans, listing.classes, kept, listing.simulated)


def _check_listing(table: pd.DataFrame) -> None:
    if repeated := list(table.loc[table["scan"].duplicated(), "scan"]):
        raise UserError(f"These scans are listed more than once: {some(repeated)}.")
    labels = table.groupby("person")["label"].nunique()
    if (labels > 1).any():
        raise UserError(
            f"These people are listed with more than one label: {some(labels.index[labels > 1])}."
        )


def _read(listing: Listing, scans: list[str], cache: Cache, progress: Progress) -> Series:
    """Read every series, and report all bad files at once."""
    origins = {(atlas, scan): found[scan] for atlas, found in listing.series.items() for scan in scans}
    files = {key: origin for key, origin in origins.items() if isinstance(origin, SeriesFile)}
    download_missing({file.path: file.url for file in files.values() if file.url}, parse, progress)

    def read(origin: Origin) -> np.ndarray | DamagedFile:
        try:
            return origin if isinstance(origin, np.ndarray) else origin.read(cache)
        except DamagedFile as error:
            return error

    series: Series = {atlas: {} for atlas in listing.series}
    problems = {}
    with progress.task("Reading series", len(origins)) as advance:
        for (atlas, scan), result in zip(origins, thread_map(read, origins.values()), strict=True):
            if isinstance(result, DamagedFile):
                problems[atlas, scan] = str(result)
            else:
                series[atlas][scan] = result
            advance(1)
    problems |= _odd_shapes(series)
    if problems:
        lines = some((f"{files[key].path}: {cause}" for key, cause in problems.items()), 200, "\n  ")
        advice = " Delete them to download them again." if all(files[key].url for key in problems) else ""
        raise UserError(f"{len(problems)} of the series files cannot be used.{advice}\n  {lines}")
    return series


def _odd_shapes(series: Series) -> dict[tuple[str, str], str]:
    problems = {}
    for atlas, arrays in series.items():
        widths = Counter(array.shape[1] for array in arrays.values())
        for scan, array in arrays.items():
            usual = max(widths, key=widths.__getitem__)
            longest = max(len(others.get(scan, ())) for others in series.values())
            if array.shape[1] != usual:
                problems[atlas, scan] = f"it has {array.shape[1]} regions, and most scans have {usual}"
            elif len(array) != longest:
                problems[atlas, scan] = f"it has {len(array)} frames, and {longest} in another atlas"
    return problems


def _measure(table: pd.DataFrame, series: Series, scans: list[str]) -> pd.DataFrame:
    """Add what only the series can tell. A dead region is one whose signal never changes."""
    rows = []
    for scan in scans:
        arrays = [of_atlas[scan] for of_atlas in series.values()]
        dead = [(array == array[0]).all(axis=0) for array in arrays]
        count, worst_share = sum(map(np.sum, dead)), max(map(np.mean, dead))
        rows.append((scan, len(arrays[0]), count, worst_share, digest(*arrays)))
    measured = pd.DataFrame(rows, columns=["scan", "frames", "dead_regions", "dead_share", "digest"])
    measured = measured.astype({"frames": "Int64", "dead_regions": "Int64", "dead_share": "float64"})
    own = table.drop(columns=measured.columns[1:], errors="ignore")
    return own.merge(measured, on="scan", how="left")


def _check_classes(table: pd.DataFrame, classes: tuple[str, ...]) -> None:
    present = set(table.loc[table["included"], "label"])
    if absent := [name for name in classes if name not in present]:
        reasons = table.loc[~table["included"], "reason"].value_counts()
        counts = some(f"{count} x {reason}" for reason, count in reasons.items()) or "none"
        raise UserError(f"No scan labelled {' or '.join(absent)} is left. Exclusions: {counts}.")


def _shuffled_labels(table: pd.DataFrame, seed: int) -> pd.Series:
    """Permute labels between the people of each site, so that every site keeps its class sizes."""
    people = table[table["included"]].sort_values(["person", "scan"]).drop_duplicates("person")
    random = np.random.default_rng(seed)
    shuffled = (
        people.set_index("person").groupby("site")["label"].transform(lambda v: random.permutation(list(v)))
    )
    return table["person"].map(shuffled).fillna(table["label"])
