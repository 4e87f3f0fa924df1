"""REST-meta-MDD, phase 1, as unzipped.

Yan et al. 2019. Shared under a data use agreement, and not to be passed on.
"""

import os
import re
import threading
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import NonNegativeFloat, NonNegativeInt

from fmri_cli.core.cache import Cache
from fmri_cli.core.errors import UserError, some
from fmri_cli.core.hashing import code_version
from fmri_cli.core.progress import Progress
from fmri_cli.core.settings import UserPath
from fmri_cli.data import exclusions
from fmri_cli.data.binary_series import parse_binary
from fmri_cli.data.exclusions import first_reason
from fmri_cli.data.folders import walk
from fmri_cli.data.limits import MAX_SERIES_BYTES, MAX_SIDECAR_BYTES
from fmri_cli.data.memo import content_of
from fmri_cli.data.releases import OneOrMore, Release
from fmri_cli.data.series import DamagedFile, Download, cached
from fmri_cli.data.sheets import read_sheet
from fmri_cli.data.source import Listing

# Each file holds all the atlases side by side. Column 1568, between the last two, is the global signal.
COLUMNS = {
    "aal": (0, 116),
    "ho112": (116, 228),
    "ho_cortical": (116, 212),
    "ho_subcortical": (212, 228),
    "cc200": (228, 428),
    "zalesky980": (428, 1408),
    "dosenbach160": (1408, 1568),
    "power264": (1569, 1833),
}
Atlas = Literal[
    "dosenbach160", "aal", "cc200", "ho112", "ho_cortical", "ho_subcortical", "zalesky980", "power264"
]
WIDTHS = (1568, 1569, 1833)
TASKS = {
    "mdd_vs_control": ("control", "depression"),
    "fedn_vs_control": ("control", "first_episode"),
    "recurrent_vs_control": ("control", "recurrent"),
    "fedn_vs_recurrent": ("recurrent", "first_episode"),
}
WORKBOOK = "REST-meta-MDD-PhenotypicData_WithHAMDSubItem_V4.xlsx"
_FOLDERS = {"noglobal": "ROISignals_FunImgARCWF", "global": "ROISignals_FunImgARglobalCWF"}
_ID = r"S\d+-[12]-\d+"
_GROUPS = {"1": "depression", "2": "control"}  # the middle of an id
_MISSING = ("-9999", "[]")
_GUIDE = """\
REST-meta-MDD needs a signed data use agreement, so it cannot be downloaded for you.
  1. Apply at https://www.scidb.cn/en/detail?dataSetId=cbeb3c7124bf47a6af7b3236a3aaf3a8
  2. Download REST-meta-MDD-Phase1-Sharing.zip, and unzip it with the password that you are sent.
  3. Put the folder and {workbook} in {folder}, or name the folder with data.path."""


class RestMdd(Release):
    path: UserPath | None
    phenotypes: UserPath | None
    atlas: OneOrMore[Atlas]
    strategy: Literal["noglobal", "global"]
    task: Literal["mdd_vs_control", "fedn_vs_control", "recurrent_vs_control", "fedn_vs_recurrent"]
    subgroups: Literal["site_matched", "pooled"]
    min_site: NonNegativeInt
    ages: tuple[NonNegativeFloat, NonNegativeFloat] | None
    displacement: Literal["Jenkinson", "Power", "VanDijk"]
    atlas_url: str | None

    def listing(self, progress: Progress) -> Listing:
        folder, files = self._series_files()
        workbook = self.phenotypes or self._workbook(folder)
        sheet = self.remember_table([workbook], "workbook", lambda: _read_workbook(workbook))
        scans = sheet.merge(pd.DataFrame({"person": list(files)}), how="outer")
        parts = scans["person"].str.split("-", expand=True)
        scans = scans.assign(scan=scans["person"], site=parts[0], label=parts[1].map(_GROUPS))
        rules = [
            (scans["site"] == "S4", "site S4 repeats S14"),
            (~scans["person"].isin(sheet["person"]), "not in the workbook"),
            (~scans["person"].isin(list(files)), "no series in the release"),
        ]
        if self.ages:
            rules.append((~scans["age"].between(*self.ages), "age unknown or outside data.ages"))
        if "power264" in self.atlas:
            narrow = self.remember(files.values(), "narrow", lambda: [p for p in files if _narrow(files[p])])
            rules.append((scans["person"].isin(narrow), "its file has no power264 columns"))
        scans = self._with_motion(first_reason(scans, rules), folder)
        # A site's size is what is left of it after these.
        scans = self._choose(exclusions.before_reading(scans, self))
        last = threading.local()
        series = {
            str(atlas): {person: _Block(path, *COLUMNS[atlas], last) for person, path in files.items()}
            for atlas in self.atlas
        }
        regions = {atlas: self.region_table(atlas) for atlas in series}
        return Listing(scans, TASKS[self.task], series, regions=regions, where=str(workbook))

    def fetch_extras(self, progress: Progress) -> None:
        self.fetch_atlases(self.atlas, self.atlas_url, "data.atlas_url", progress)

    def _choose(self, scans: pd.DataFrame) -> pd.DataFrame:
        """The task's people, from the sites that have enough of them."""
        scans, classes = self._large_sites(scans, TASKS["mdd_vs_control"]), TASKS[self.task]
        if "depression" not in classes:
            scans = scans.assign(label=scans["subgroup"].fillna(scans["label"]))
        scans = first_reason(scans, [(~scans["label"].isin(classes), f"not part of data.task={self.task}")])
        return self._large_sites(scans, classes) if self.subgroups == "site_matched" else scans

    def _large_sites(self, scans: pd.DataFrame, classes: Sequence[str]) -> pd.DataFrame:
        left = scans["label"].where(scans["reason"] == "")
        sizes = [(left == name).groupby(scans["site"]).transform("sum") for name in classes]
        reason = f"its site has fewer than data.min_site={self.min_site} people of a class"
        return first_reason(scans, [(np.minimum(*sizes) < self.min_site, reason)])

    def _missing(self, what: str) -> UserError:
        guide = _GUIDE.format(workbook=WORKBOOK, folder=self.root / "rest_mdd")
        return UserError(f"There is no {what} under {self.path or self.root}. {guide}")

    def _places(self) -> list[Path]:
        return [self.path] if self.path else [self.root / "rest_mdd", self.root]

    def _series_files(self) -> tuple[Path, dict[str, Path]]:
        """Other studies that DPABI processed have folders of the same name, but other ids."""
        for folder, names in walk(*self._places()):
            if folder.absolute().name == _FOLDERS[self.strategy]:
                found = filter(None, (re.fullmatch(rf"ROISignals_({_ID})\.mat", name) for name in names))
                if files := {match[1]: folder / match[0] for match in found}:
                    return folder.absolute(), files
        raise self._missing(f"folder {_FOLDERS[self.strategy]} with REST-meta-MDD's series")

    def _workbook(self, series: Path) -> Path:
        def among(folder: Path) -> list[Path]:
            return sorted(folder.glob("REST-meta-MDD-PhenotypicData*.xlsx"))

        for found in filter(None, map(among, series.parents[:3])):
            if len(found := [path for path in found if path.name == WORKBOOK] or found) > 1:
                raise UserError(f"Choose a workbook with data.phenotypes: {some(found)}.")
            return found[0]
        for folder, names in walk(*self._places()):
            if WORKBOOK in names:
                return folder / WORKBOOK
        raise self._missing(f"{WORKBOOK} (data.phenotypes names another)")

    def _with_motion(self, scans: pd.DataFrame, series: Path) -> pd.DataFrame:
        folders = [parent / "RealignParameter" for parent in series.parents[:2]]
        folder = next(filter(Path.is_dir, folders), None)
        if folder is None:
            if self.max_motion is not None:
                raise UserError(
                    f"The motion rule needs the release's folder {folders[-1]}. "
                    "Unzip it too, or do without the rule: data.max_motion=null."
                )
            return scans.assign(motion=np.nan)
        files = {p: folder / f"{p}/FD_{self.displacement}_{p}.txt" for p in scans["person"].tolist()}
        files = {person: path for person, path in files.items() if os.path.lexists(path)}
        means = self.remember(files.values(), "motion", lambda: {p: _mean(files[p]) for p in files})
        cause = "it is not one column of displacements"
        bad = {person: (files[person], cause) for person, mean in means.items() if mean is None}
        return self.report_damage(scans.assign(motion=scans["person"].map(means).astype("float64")), bad)


def _read_workbook(path: Path) -> pd.DataFrame:
    """Symptom scores are not taken: only patients have them."""
    tables = []
    for worksheet, group in (("MDD", "1"), ("Controls", "2")):
        sheet = read_sheet(path, ("ID", "Sex", "Age"), worksheet=worksheet)
        if sheet.delimiter:
            raise UserError(f"{path} must be the release's workbook, with the sheets MDD and Controls.")
        ids = sheet.ids("ID").str.upper()
        sheet.refuse(
            ids, ~ids.str.fullmatch(rf"S\d+-{group}-\d+"), f"on {worksheet} must be like S1-{group}-0001"
        )
        sheet.refuse(ids, ids.duplicated(keep=False), f"on {worksheet} must name each person once")
        age = sheet.numbers("Age", missing=_MISSING)
        sexes = {"1": "male", "2": "female"} | dict.fromkeys(("0", *_MISSING))
        columns = {"person": ids, "age": age.where(age > 0), "sex": sheet.sexes("Sex", codes=sexes)}
        columns["education"] = sheet.numbers("Education (years)", "Education", missing=_MISSING)
        table = pd.DataFrame(columns).assign(subgroup=None)
        if group == "1":
            first, medicated = (
                sheet.numbers(sheet.require(heading, heading[:-1]), missing=_MISSING).replace(2, -1)
                for heading in ("If first episode?", "On medication?")
            )
            table.loc[(first == 1) & (medicated == -1), "subgroup"] = "first_episode"
            table.loc[first == -1, "subgroup"] = "recurrent"
        tables.append(table)
    return pd.concat(tables)


def _mean(path: Path) -> float | None:
    try:
        with warnings.catch_warnings(action="ignore"):  # about an empty file
            values = np.loadtxt(content_of(path, MAX_SIDECAR_BYTES).decode("utf-8-sig").splitlines(), ndmin=1)
    except (DamagedFile, ValueError):
        return None
    return float(values.mean()) if values.ndim == 1 and values.size and np.isfinite(values).all() else None


def _narrow(path: Path) -> bool:
    from scipy.io import whosmat

    try:
        return any(name == "ROISignals" and shape[1] in WIDTHS[:-1] for name, shape, _ in whosmat(path))
    except Exception:  # whatever the damage, it is reported when the series is read
        return False


@dataclass(frozen=True)
class _Block:
    path: Path
    start: int
    stop: int
    last: threading.local  # the file that this thread read last, which holds the scan's other atlases too
    downloads: Sequence[Download] = ()

    @property
    def where(self) -> str:
        return str(self.path)

    def read(self, cache: Cache) -> np.ndarray:
        return cached(
            cache, [self.path], [code_version("data/rest_mdd.py"), self.start, self.stop], self._cut
        )

    def _cut(self) -> np.ndarray:
        """Values are checked after the cut, so that a fault in another atlas costs no scan."""
        if getattr(self.last, "path", None) != self.path:
            self.last.matrix = parse_binary(content_of(self.path, MAX_SERIES_BYTES), "ROISignals")
            self.last.path = self.path
        if (matrix := self.last.matrix) is None:
            raise DamagedFile("it is not a .mat file")
        if (width := matrix.values.shape[1]) not in WIDTHS or width < self.stop:
            raise DamagedFile(f"it has {width} columns, and the release's files have 1833 or 1568")
        return matrix.values[:, self.start : self.stop]
