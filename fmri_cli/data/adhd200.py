"""ADHD-200's training release, as the Athena pipeline's region series.

The ADHD-200 Consortium 2012 (the data) and Bellec et al. 2017 (the preprocessing).
For non-commercial research.
"""

import re
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal

import numpy as np
import pandas as pd

from fmri_cli.core.cache import Cache
from fmri_cli.core.errors import UserError, some
from fmri_cli.core.progress import Progress
from fmri_cli.core.settings import UserPath
from fmri_cli.data.archives import Archive
from fmri_cli.data.atlases import own_atlas
from fmri_cli.data.exclusions import first_reason
from fmri_cli.data.folders import walk
from fmri_cli.data.people import read_people
from fmri_cli.data.releases import OneOrMore, Release
from fmri_cli.data.series import Download, Origin, SeriesFile, cached, parse
from fmri_cli.data.sheets import Sheet, read_sheet
from fmri_cli.data.source import Listing

TASKS = {
    "adhd_vs_control": ("control", "adhd"),
    "inattentive_vs_combined": ("combined", "inattentive"),
    "three_class": ("control", "inattentive", "combined"),
}
_DIAGNOSES = {0: "control", 1: "combined", 2: "hyperactive", 3: "inattentive"}
_MISSING = ("-999", "pending")
_TR = {"NYU": 2.0}  # the archive does not state it
_TEMPLATES = {
    "aal": "aal_mask_pad.nii.gz",
    "cc200": "ADHD200_parcellate_200.nii.gz",
    "cc400": "ADHD200_parcellate_400.nii.gz",
}
_SHEET = re.compile(r"(?:^|/)(?P<site>\w+)/(?P=site)_phenotypic\.csv$")
_GUIDE = """\
ADHD-200 needs a login, so it cannot be downloaded for you.
  1. Register (free) and log in at https://www.nitrc.org/frs/?group_id=383
  2. From the Athena release of ADHD-200 Preprocessed, download {name}
  3. Put it in {folder}, or name it with data.path. It need not be unpacked."""


class Adhd200(Release):
    path: UserPath | None
    atlas: OneOrMore[Literal["aal", "cc200", "cc400"]]
    sites: OneOrMore[str]
    task: Literal["adhd_vs_control", "inattentive_vs_combined", "three_class"]
    qc: bool
    hyperactive: bool
    filtered: bool
    scans: UserPath | None
    atlas_url: str | None

    def listing(self, progress: Progress) -> Listing:
        releases = {atlas: self._open(atlas) for atlas in self.atlas}
        first = releases[self.atlas[0]]
        scans = pd.concat([self._site(first, site) for site in self._sites(first)], ignore_index=True)
        diagnosis, classes = scans["subtype"], TASKS[self.task]
        if "adhd" in classes:
            scans["label"] = diagnosis.mask(diagnosis.notna() & (diagnosis != "control"), "adhd")
        else:
            scans["label"] = diagnosis
        complete = set.intersection(*(set(release.runs) for release in releases.values()))
        wanted = read_people(self.scans, scans["scan"], "data.scans") if self.scans else scans["scan"]
        rules = [
            (~scans["scan"].isin(complete), "no series in the release"),
            ((diagnosis == "hyperactive") & (not self.hyperactive), "hyperactive subtype"),
            (diagnosis.notna() & ~scans["label"].isin(classes), f"not part of data.task={self.task}"),
            (~scans["scan"].isin(wanted), "not in data.scans"),
            ((scans["qc"] == 0) & self.qc, "failed the release's quality check"),
            ((scans["qc"] != 1) & self.qc, "not rated by the release's quality check"),
        ]
        # Athena's Craddock atlases are not the ones of these names in the other releases.
        names = {atlas: atlas if atlas == "aal" else f"athena_{atlas}" for atlas in self.atlas}
        series = {names[a]: {scan: r.origin(scan) for scan in r.runs} for a, r in releases.items()}
        regions = {names[a]: self._regions(names[a], release) for a, release in releases.items()}
        return Listing(first_reason(scans, rules), classes, series, regions=regions, where=str(first.path))

    def fetch_extras(self, progress: Progress) -> None:
        self.fetch_atlases({"aal"} & set(self.atlas), self.atlas_url, "data.atlas_url", progress)

    def _find(self, atlas: str) -> Path:
        """The archive, or the folder of site folders."""
        if self.path and self.path.is_file():
            return self.path
        name = f"ADHD200_{atlas.upper()}_TCs_filtfix"
        for folder, files in walk(*([self.path] if self.path else [self.root / "adhd200", self.root])):
            for file in files:
                if re.fullmatch(rf"{name}.*\.(tar|tgz|gz)", file, re.IGNORECASE):
                    return folder / file
            if f"{folder.name}_phenotypic.csv" in files and any(folder.glob(f"*/*_{atlas}_TCs.1D")):
                return folder.parent
        guide = _GUIDE.format(name=f"{name}.tar.gz", folder=self.root / "adhd200")
        raise UserError(f"There is no {name} under {self.path or self.root}, packed or unpacked. {guide}")

    def _open(self, atlas: str) -> "_Athena":
        path = self._find(atlas)
        run = re.compile(
            rf"(?:^|/)(?P<site>\w+)/(?P<person>\d{{7}})/s{'f' * self.filtered}nwmrda(?P=person)"
            rf"(?P<run>_session_\d{{1,3}}_rest_\d{{1,3}})_{atlas}_TCs\.1D$"
        )
        template = f"templates/{_TEMPLATES[atlas]}"
        if path.is_dir():
            archive, files = None, [*path.glob("*/*_phenotypic.csv"), *path.glob("*/*/*_TCs.1D")]
            names = sorted(file.relative_to(path).as_posix() for file in files)
            names += [template] * (path / template).exists()
        else:
            wanted = rf"_phenotypic\.csv$|{re.escape(template)}$|{run.pattern}"
            archive = Archive(path, re.compile(wanted))
            names = self.remember([path], ["members", wanted], lambda: sorted(archive.contents()))
        runs = {found["person"] + found["run"]: found for name in names if (found := run.search(name))}
        if not runs:
            kind = "filtered" if self.filtered else "unfiltered"
            raise UserError(f"{path} holds none of Athena's {kind} {atlas} series. See data.atlas.")
        sheets = {found["site"]: name for name in names if (found := _SHEET.search(name))}
        return _Athena(path, archive, runs, sheets, next((n for n in names if n.endswith(template)), None))

    def _sites(self, release: "_Athena") -> list[str]:
        known = {
            site.lower(): site for site in {*release.sheets, *(r["site"] for r in release.runs.values())}
        }
        asked = list(known) if self.sites == ("all",) else [site.lower() for site in self.sites]
        if unknown := [site for site in self.sites if site.lower() not in [*known, "all"]]:
            raise UserError(
                f"data.sites: {release.path} has no site {some(unknown)}. "
                f"Choose from {some(sorted(known.values()), 20)}, or all."
            )
        sites = sorted(known.values() if "all" in asked else {known[site] for site in asked})
        if absent := [f"{site}/{site}_phenotypic.csv" for site in sites if site not in release.sheets]:
            raise UserError(f"{release.path} lacks {some(absent)}, which has the diagnoses.")
        return sites

    def _site(self, release: "_Athena", site: str) -> pd.DataFrame:
        """One row per run, and one for each person without any."""
        name = release.sheets[site]
        runs = [(r["person"], scan) for scan, r in release.runs.items() if r["site"] == site]
        scans = self.remember_table(
            [release.file(name)], [name, runs], lambda: _scans(release.sheet(name), runs)
        )
        scans = scans.astype({"session": "Int64", "run": "Int64"})
        return scans.assign(site=site, motion=np.nan, tr=_TR.get(site, np.nan))

    def _regions(self, atlas: str, release: "_Athena") -> pd.DataFrame | None:
        """The labels in the series' header, with the standard atlas's names or the release's own centres."""
        name = next(iter(release.runs.values())).string
        files = [release.file(file) for file in (name, release.template) if file]
        own = self.remember_table(files, ["regions", name], lambda: release.regions(name))
        if own.empty:
            return None
        named = self.region_table(atlas)
        return own if named is None else own[["id"]].merge(named, on="id", how="left")


def _scans(sheet: Sheet, runs: list[tuple[str, str]]) -> pd.DataFrame:
    people = _people(sheet)
    scans = people.merge(pd.DataFrame(runs, columns=["person", "scan"], dtype=object), how="outer")
    numbers = scans["scan"].str.extract(r"_session_(\d+)_rest_(\d+)").astype("float64")
    scans = scans.assign(session=numbers[0], run=numbers[1], qc=np.nan)
    for (session, run), rows in scans.groupby(["session", "run"]):
        # WashU rates each session's runs; the other sites have one session.
        headings = [f"QC_S{session:.0f}_Rest_{run:.0f}", *[f"QC_Rest_{run:.0f}"] * bool(session == 1)]
        flags = sheet.numbers(*headings, missing=_MISSING).set_axis(people["person"])
        scans.loc[rows.index, "qc"] = rows["person"].map(flags)
    return scans.assign(scan=scans["scan"].fillna(scans["person"]))


def _people(sheet: Sheet) -> pd.DataFrame:
    """Symptom scores and medication are not taken: they give the label away."""
    ids, codes = sheet.ids("ScanDir ID"), sheet.numbers(sheet.require("DX"), missing=_MISSING)
    if ids.empty:
        raise UserError(f"{sheet.where} lists nobody.")
    sheet.refuse(ids, ~ids.str.fullmatch(r"\d{1,7}(\.0)?"), "must be a number of up to 7 digits")
    people = ids.str.removesuffix(".0").str.zfill(7)
    sheet.refuse(ids, people.duplicated(keep=False), "must name each person once")
    sheet.refuse(sheet.text("DX"), codes.notna() & ~codes.isin(_DIAGNOSES), "must be 0, 1, 2 or 3")
    return pd.DataFrame(
        {
            "person": people,
            "subtype": codes.map(_DIAGNOSES).astype(object),
            "age": sheet.numbers("Age", missing=_MISSING),
            "sex": sheet.sexes("Gender", codes={"0": "female", "1": "male", "-999": None}),
            "iq": sheet.numbers("Full4 IQ", missing=_MISSING),
        }
    )


@dataclass(frozen=True)
class _Athena:
    """One atlas's files, by their names inside the archive or folder at `path`."""

    path: Path
    archive: Archive | None
    runs: dict[str, re.Match[str]]  # by scan
    sheets: dict[str, str]  # by site
    template: str | None

    def file(self, name: str) -> Path:
        return self.path if self.archive else self.path / name

    def content(self, name: str) -> bytes:
        return self.archive.contents()[name] if self.archive else (self.path / name).read_bytes()

    def sheet(self, name: str) -> Sheet:
        content = self.content(name) if self.archive else None
        return read_sheet(self.path / name, ("ScanDir ID", "DX", "Age"), content=content)

    def origin(self, scan: str) -> Origin:
        name = self.runs[scan].string
        return _Member(self.archive, name) if self.archive else SeriesFile(self.path / name)

    def regions(self, series: str) -> pd.DataFrame:
        table = pd.DataFrame({"id": []})
        with suppress(OSError, UserError):  # a run does without; a bad series is reported when it is read
            header = self.content(series).partition(b"\n")[0].decode("latin-1")
            table = pd.DataFrame({"id": re.findall(r"Mean_(\d+)", header)}, dtype=object)
            if self.template:
                with tempfile.TemporaryDirectory() as folder:
                    image = Path(folder, PurePosixPath(self.template).name)
                    image.write_bytes(self.content(self.template))
                    table = table.merge(own_atlas(image, None).regions(), on="id", how="left")
        return table


@dataclass(frozen=True)
class _Member:
    archive: Archive
    name: str
    downloads: Sequence[Download] = ()

    @property
    def where(self) -> str:
        return f"{self.archive.path}, member {self.name}"

    def read(self, cache: Cache) -> np.ndarray:
        return cached(
            cache, [self.archive.path], self.name, lambda: parse(self.archive.contents()[self.name])
        )
