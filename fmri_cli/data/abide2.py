"""ABIDE II, and ABIDE I beside it: DCAN's parcel series, or the user's own.

Di Martino et al. 2017 and 2014. CC BY-NC-SA 3.0.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from fnmatch import fnmatch
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, NonNegativeFloat, model_validator

from fmri_cli.core.errors import UserError, some
from fmri_cli.core.progress import Progress
from fmri_cli.core.settings import UserPath
from fmri_cli.data import dcan
from fmri_cli.data.abide1 import CLASSES, PHENOTYPES, Abide
from fmri_cli.data.download import download_missing
from fmri_cli.data.exclusions import first_reason
from fmri_cli.data.external import ABIDE1_ID, RELEASED_TWICE
from fmri_cli.data.folders import walk
from fmri_cli.data.limits import MAX_SIDECAR_BYTES, MIN_FRAMES
from fmri_cli.data.memo import content_of
from fmri_cli.data.people import read_people
from fmri_cli.data.releases import OneOrMore
from fmri_cli.data.series import DamagedFile, SeriesFile
from fmri_cli.data.source import UNNAMED, Listing, Rows

COMPOSITE = "ABIDEII_Composite_Phenotypic.csv"
_SERIES_ENDING = re.compile(r"\.(1d|csv|tsv|txt|npy|mat|ptseries\.nii)(\.gz)?$", re.IGNORECASE)
# The parts of a path in which one person's scans may differ.
_VISIT = re.compile(r"_?(?<![a-z])((ses|acq|dir)-[^_/.]+|(run|session|ses|rest|scan)[-_]?\d+)", re.IGNORECASE)
_COLUMNS = ["release", "person", "scan"]


class Abide2(Abide):
    release: OneOrMore[Literal[1, 2]]
    atlas: OneOrMore[str] | None
    censor: Annotated[float, Field(gt=0, le=0.5)] | None
    min_minutes: NonNegativeFloat
    path: UserPath | None
    pattern: str | None
    rows: Rows
    phenotypes: UserPath | None
    url: str
    phenotypes_url: str
    atlas_url: str | None

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.censor and round(self.censor, 2) != self.censor:
            raise ValueError("censor goes in steps of 0.01 mm, as the release's masks do")
        if self.pattern and not self.path:
            raise ValueError("pattern chooses among the files in data.path, which is not set")
        if self.phenotypes and len(self.release) > 1:
            raise ValueError("phenotypes is the table of one release")
        return self

    def listing(self, progress: Progress) -> Listing:
        files = self._files(self.path) if self.path else []
        is_own = self.pattern or (files and not any(dcan.NAME.fullmatch(path.name) for path in files))
        atlases = [] if is_own else self._dcan_atlases()
        people = pd.concat([self._people(release, progress) for release in self.release], ignore_index=True)
        if is_own:
            return self._own(people, files, progress)
        found: dict[int, Mapping[Path, str | None]] = {}
        for release in self.release:
            if self.path:  # one folder may hold both releases
                found[release] = dict.fromkeys(path for path in files if _release_of(path) == release)
            else:
                folder = self.root / "abide2" / f"dcan_abide{release}"
                found[release] = dcan.released_files(release, folder, self.url, progress)
        return self._dcan(people, found, atlases, progress)

    def fetch_extras(self, progress: Progress) -> None:
        self.fetch_atlases(self.atlas or (), self.atlas_url, "data.atlas_url", progress)

    def _people(self, release: int, progress: Progress) -> pd.DataFrame:
        if self.phenotypes:
            path, url, key = self.phenotypes, None, ""
        elif release == 1:
            url = f"{self.url.rstrip('/')}/data/Projects/ABIDE_Initiative/{PHENOTYPES}"
            path, key = self.root / "ABIDE_pcp" / PHENOTYPES, "data.url"
        else:
            path, url, key = self.root / "abide2" / COMPOSITE, self.phenotypes_url, "data.phenotypes_url"
        table = self.people_in(path, url, key, progress).drop(columns=["file", "motion"])
        table = table[~(_longitudinal(table) & table["person"].duplicated())]  # they have a row a visit
        if len(twice := table.loc[table["person"].duplicated(), "person"]):
            raise UserError(f"{path} lists these people more than once: {some(twice)}.")
        return table.assign(release=release)

    def _scans(self, people: pd.DataFrame, found: list[tuple[int, str, str]]) -> pd.DataFrame:
        """One row per scan, and one for each person without any."""
        scans = people.merge(pd.DataFrame(found, columns=_COLUMNS), on=_COLUMNS[:2], how="outer")
        rescanned = (scans["release"] == 2) & (
            _longitudinal(scans) | scans["person"].str.fullmatch(ABIDE1_ID)
        )
        rules = [
            (rescanned, "a longitudinal site's rescan of somebody in ABIDE I"),
            (scans["site"].isna(), "not in the phenotype table"),
            (scans["scan"].isna(), "no series"),
            (scans["person"].isin(list(RELEASED_TWICE)) & (1 in self.release), "also released in ABIDE I"),
        ]
        scans = first_reason(scans, rules)
        scans = scans.assign(scan=scans["scan"].fillna(scans["person"]), site=scans["site"].fillna("unknown"))
        # Pooled, a rescanned person has a row in each release, and perhaps the same file in both.
        return scans[~(rescanned & scans["scan"].duplicated(keep=False))].assign(motion=np.nan)

    def _dcan_atlases(self) -> list[str]:
        atlases = [name.lower() for name in self.atlas or ["gordon"]]
        if unknown := [name for name in atlases if name not in dcan.ATLASES]:
            raise UserError(
                f"data.atlas={unknown[0]} is not in the DCAN release, which has {some(dcan.ATLASES)}. "
                "Name series of your own with data.path."
            )
        return atlases

    def _dcan(
        self,
        people: pd.DataFrame,
        files: Mapping[int, Mapping[Path, str | None]],
        atlases: list[str],
        progress: Progress,
    ) -> Listing:
        urls = {path: url for of_release in files.values() for path, url in of_release.items()}
        sessions: dict[tuple[int, str, str], dict[str | None, Path]] = defaultdict(dict)
        for release, paths in files.items():
            for path in paths:
                if name := dcan.NAME.fullmatch(path.name):
                    scan = f"{name['person']}_{name['session']}"
                    sessions[release, name["person"], scan][name["atlas"]] = path
        whole = [key for key, found in sessions.items() if all(dcan.ATLASES[a] in found for a in atlases)]
        if not whole:
            raise UserError(
                f"{self.path or self.url} has no DCAN series of ABIDE {'I' * self.release[0]} "
                f"in {some(atlases)}. See data.release and data.atlas."
            )
        scans = self._scans(people, whole)
        masks = {key[2]: sessions[key][None] for key in whole if None in sessions[key]}
        scans, motion = self._with_motion(scans, masks, urls, progress)
        series = {}
        for atlas in atlases:
            chosen = {key[2]: sessions[key][dcan.ATLASES[atlas]] for key in whole}
            series[atlas] = {
                s: dcan.series_file(path, urls[path], motion.get(s)) for s, path in chosen.items()
            }
        return Listing(scans, CLASSES, series)

    def _with_motion(
        self,
        scans: pd.DataFrame,
        masks: Mapping[str, Path],
        urls: Mapping[Path, str | None],
        progress: Progress,
    ) -> tuple[pd.DataFrame, dict[str, Any]]:
        """Add `motion` and `tr`, and leave out what is too short. Also gives each scan's mask."""
        if self.people:  # so that nobody else's mask is downloaded
            listed = read_people(self.people, scans["person"])
            scans = first_reason(scans, [(~scans["person"].isin(listed), "not in data.people")])
        masks = {scan: masks[scan] for scan in scans.loc[scans["reason"] == "", "scan"] if scan in masks}
        addresses = {path: url for path in masks.values() if (url := urls[path])}
        download_missing(addresses, dcan.parse_mask, progress)

        def read(path: Path) -> dict[str, Any] | str:
            try:
                return dcan.parse_mask(content_of(path, MAX_SIDECAR_BYTES), self.censor)
            except DamagedFile as error:
                return str(error)

        found = self.remember(masks.values(), self.censor, lambda: {s: read(masks[s]) for s in masks})
        scans = self.report_damage(scans, {s: (masks[s], f) for s, f in found.items() if isinstance(f, str)})
        motion = {scan: mask for scan, mask in found.items() if isinstance(mask, dict)}
        facts = [(s, m["motion"], m["tr"], m["frames"] - len(m["dropped"])) for s, m in motion.items()]
        table = pd.DataFrame(facts, columns=["scan", "motion", "tr", "left"]).set_index("scan").astype(float)
        scans = scans.drop(columns="motion").join(table, on="scan")
        left = scans.pop("left")
        too_short = (left < MIN_FRAMES) | (left * scans["tr"] < 60 * self.min_minutes)
        rules = [
            (left.isna() & bool(self.censor), "no motion mask, and data.censor is set"),
            (too_short, f"under {self.min_minutes:g} minutes left"),
        ]
        return first_reason(scans, rules), motion

    def _files(self, folder: Path) -> list[Path]:
        files = [parent / name for parent, names in walk(folder) for name in names]
        if pattern := self.pattern:
            files = [
                path for path in files if fnmatch(f"/{path.relative_to(folder).as_posix()}", f"*/{pattern}")
            ]
        if not (files := [path for path in files if _SERIES_ENDING.search(path.name)]):
            like = f" like {pattern}" if pattern else ""
            raise UserError(
                f"data.path={folder} is not a folder with series files{like}. Images are read by data=bids."
            )
        return files

    def _own(self, people: pd.DataFrame, files: list[Path], progress: Progress) -> Listing:
        """A file belongs to the person whose SUB_ID is in its name or, failing that, in a folder's."""
        assert self.path
        atlas, *others = self.atlas or [UNNAMED]
        if others:
            raise UserError("data.atlas names the one atlas that the series in data.path are in.")
        releases = dict(people.sort_values("release", ascending=False)[["person", "release"]].to_numpy())
        # An archive from another system may leave names that are not UTF-8.
        paths = {
            path.relative_to(self.path).as_posix().encode(errors="replace").decode(): path for path in files
        }
        owners = {name: owner for name in paths if (owner := _owner(name, releases))}
        if not owners:
            raise UserError(
                f"No file in {self.path} has a SUB_ID of the phenotype table in its path: {some(paths, 3)}. "
                "See data.release, or list the files in a sheet for data=table."
            )
        if ignored := [name for name in paths if name not in owners]:
            progress.note(
                f"Passing over {len(ignored)} files of nobody in the phenotype table: {some(ignored, 3)}."
            )
        if not self.pattern:
            _check_one_kind(owners, self.path)
        scans = self._scans(people, [(releases[person], person, name) for name, person in owners.items()])
        series = {atlas.lower(): {name: SeriesFile(paths[name]) for name in owners}}
        regions = {atlas: self.region_table(atlas) for atlas in series}
        return Listing(scans, CLASSES, series, regions=regions, rows=self.rows, where=str(self.path))


def _longitudinal(table: pd.DataFrame) -> pd.Series:
    return table["site"].str.lower().str.endswith("_long", na=False)


def _release_of(path: Path) -> int:
    name = dcan.NAME.fullmatch(path.name)
    first = name and re.fullmatch(ABIDE1_ID, name["person"])
    return 1 if name and first and not re.search("long|baseline|followup", name["session"].lower()) else 2


def _owner(name: str, people: Collection[str]) -> str | None:
    for part in reversed(name.split("/")):
        found = {person for digits in re.findall(r"\d+", part) if (person := digits.lstrip("0")) in people}
        if len(found) > 1:
            raise UserError(f"The series file {name} is named after several people: {some(sorted(found))}.")
        if found:
            return found.pop()
    return None


def _check_one_kind(owners: Mapping[str, str], folder: Path) -> None:
    """Series in two atlases, or denoised in two ways, would pass for two runs."""
    endings = {}
    of_person: dict[str, dict[str, str]] = defaultdict(dict)
    for name, person in owners.items():
        plain = _VISIT.sub("", name)
        endings[_SERIES_ENDING.sub("", plain.rpartition("/")[2].rpartition(person)[2])] = name
        of_person[person][plain.replace("//", "/")] = name
    for kinds in (endings, *of_person.values()):
        if len(kinds) > 1:
            raise UserError(
                f"{folder} holds several kinds of file, such as {some(kinds.values())}. "
                "Choose the series with data.pattern, as in data.pattern='*_rois_aal.1D'."
            )
