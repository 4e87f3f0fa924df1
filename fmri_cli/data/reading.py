"""Reading every series of a listing, and finding all the bad ones in one pass."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from fmri_cli.core.cache import Cache
from fmri_cli.core.errors import some
from fmri_cli.core.parallel import cores, thread_map
from fmri_cli.core.progress import Progress
from fmri_cli.data.download import download_missing
from fmri_cli.data.limits import MAX_FRAMES, MAX_REGIONS, MIN_FRAMES
from fmri_cli.data.matrices import DamagedFile, Matrix
from fmri_cli.data.orientation import region_axis
from fmri_cli.data.series import Origin, SeriesFile, check_values
from fmri_cli.data.source import Listing, Rows
from fmri_cli.data.text import fold

_BATCH = 8  # scans; handing a thread a single cached one takes as long as reading it
Key = tuple[str, str]  # atlas and scan
Series = dict[str, dict[str, np.ndarray]]  # atlas -> scan -> (frames, regions)


@dataclass(frozen=True)
class Reading:
    origins: Mapping[Key, Origin | np.ndarray]
    series: Series
    names: dict[str, tuple[str, ...]]  # by atlas: the regions' names, where the files give them
    problems: dict[Key, str]

    @property
    def damaged(self) -> dict[str, str]:
        """A cause for each scan that has a bad file."""
        return {scan: cause for (_, scan), cause in self.problems.items()}

    def complaint(self) -> str:
        origins = {key: self.origins[key] for key in self.problems}
        lines = [f"{getattr(origins[key], 'where', key[1])}: {cause}" for key, cause in self.problems.items()]
        downloaded = all(getattr(origin, "downloads", ()) for origin in origins.values())
        advice = "Delete them to download them again" if downloaded else "Repair them"
        return (
            f"{len(lines)} of the series files cannot be used. {advice}, or leave their scans out with "
            "data.damaged=exclude.\n  " + some(lines, 1000, "\n  ")
        )


def read_all(listing: Listing, scans: list[str], cache: Cache, progress: Progress) -> Reading:
    origins = {(atlas, scan): found[scan] for atlas, found in listing.series.items() for scan in scans}
    _download(origins.values(), progress)

    def read(origin: Origin | np.ndarray) -> Matrix | DamagedFile:
        try:
            if isinstance(origin, SeriesFile):
                return origin.matrix(cache)
            values = origin if isinstance(origin, np.ndarray) else origin.read(cache)
            return Matrix(values, region_axis=1, certain=True)
        except DamagedFile as error:
            return error.with_traceback(None)  # or the file's content would stay in memory

    def read_some(batch: list[str]) -> dict[Key, Matrix | DamagedFile]:
        """A scan's atlases one after the other, as they may come from one file."""
        return {(atlas, scan): read(origins[atlas, scan]) for scan in batch for atlas in listing.series}

    matrices: dict[str, dict[str, Matrix]] = {atlas: {} for atlas in listing.series}
    problems = {}
    step = min(_BATCH, 1 + len(scans) // (4 * _BATCH * cores()))
    batches = [scans[start : start + step] for start in range(0, len(scans), step)]
    with progress.task("Reading series", len(origins)) as advance:
        for results in thread_map(read_some, batches):
            for (atlas, scan), result in results.items():
                if isinstance(result, DamagedFile):
                    problems[atlas, scan] = str(result)
                else:
                    matrices[atlas][scan] = result
            advance(len(results))

    series: Series = {atlas: {} for atlas in matrices}
    names = {}
    for atlas, found in matrices.items():
        axis = _axis(list(found.values()), listing.rows)
        headings = {scan: m.names for scan, m in found.items() if m.certain or m.region_axis == axis}
        names[atlas], odd = _names(headings)
        problems |= {(atlas, scan): cause for scan, cause in odd.items()}
        for scan in list(found):
            try:
                series[atlas][scan] = _usable(found.pop(scan), axis)
            except DamagedFile as error:
                problems[atlas, scan] = str(error)
    problems |= _odd_shapes(series)
    return Reading(origins, series, names, {key: problems[key] for key in origins if key in problems})


def _download(origins: Iterable[Origin | np.ndarray], progress: Progress) -> None:
    files = [file for origin in origins if not isinstance(origin, np.ndarray) for file in origin.downloads]
    for check in dict.fromkeys(file.check for file in files):
        download_missing({file.path: file.url for file in files if file.check == check}, check, progress)


def _axis(matrices: list[Matrix], rows: Rows) -> int:
    if rows == "auto" and not all(matrix.certain for matrix in matrices):
        return region_axis(matrices)
    return 0 if rows == "regions" else 1


def _usable(matrix: Matrix, axis: int) -> np.ndarray:
    """Frames by regions, and finite. A region without data becomes zeros, which makes it a dead one."""
    values = matrix.values if matrix.certain or axis == 1 else np.ascontiguousarray(matrix.values.T)
    frames, regions = values.shape
    if not (MIN_FRAMES <= frames <= MAX_FRAMES and 2 <= regions <= MAX_REGIONS):
        raise DamagedFile(
            f"it has {frames:,} frames and {regions:,} regions; the limits are {MIN_FRAMES} to "
            f"{MAX_FRAMES:,} frames and 2 to {MAX_REGIONS:,} regions"
        )
    if np.isfinite(values).all():
        return values
    check_values(values)
    missing = np.isnan(values)
    if len(gaps := np.flatnonzero((missing & ~missing.all(axis=0)).any(axis=1))):
        raise DamagedFile(f"it holds missing values: all of frame {some(gaps + 1)}; remove censored frames")
    return np.nan_to_num(values)


def _names(headings: Mapping[str, tuple[str, ...]]) -> tuple[tuple[str, ...], dict[str, str]]:
    """The names that most files give their regions, and the files that give other ones."""
    counts = Counter(filter(None, headings.values()))
    if not counts:
        return (), {}
    usual, count = counts.most_common(1)[0]
    shared = 2 * count >= counts.total()  # otherwise the names are each scan's own, and only order counts
    causes = {}
    for names in counts:
        pairs = [
            (name, other) for name, other in zip(names, usual, strict=False) if fold(name) != fold(other)
        ]
        if pairs and len(names) == len(usual) and (shared or set(names) == set(usual)):
            causes[names] = "its regions differ: it has {} where most scans have {}".format(*pairs[0])
    odd = {scan: causes[names] for scan, names in headings.items() if names in causes}
    return usual if shared else (), odd


def _odd_shapes(series: Series) -> dict[Key, str]:
    problems = {}
    for atlas, arrays in series.items():
        widths = Counter(array.shape[1] for array in arrays.values())
        usual = max(widths, key=widths.__getitem__, default=0)
        for scan, array in arrays.items():
            longest = max(len(others.get(scan, ())) for others in series.values())
            if array.shape[1] != usual:
                turned = "; are its rows and columns swapped?" * (len(array) == usual)
                problems[atlas, scan] = (
                    f"it has {array.shape[1]} regions, and most scans have {usual}{turned}"
                )
            elif len(array) != longest:
                problems[atlas, scan] = f"it has {len(array)} frames, and {longest} in another atlas"
    return problems
