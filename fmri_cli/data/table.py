"""A lab's own cohort: a sheet with one row per scan, and the series or images that it points to."""

import json
import os
import re
import unicodedata
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import pandas as pd
from pydantic import BeforeValidator, Field, PositiveFloat

from fmri_cli.core.errors import UserError, some
from fmri_cli.core.progress import Progress
from fmri_cli.core.settings import ONE_OR_LIST, Settings, UserPath
from fmri_cli.data.atlases import IMAGE_ENDINGS, STANDARD, atlas_name
from fmri_cli.data.image_origins import AtlasFile, ImageFile
from fmri_cli.data.images import ImageKeys, ImageSeries, is_image
from fmri_cli.data.labels import choose_classes
from fmri_cli.data.nifti import repetition_time
from fmri_cli.data.people import plain_id
from fmri_cli.data.series import Origin, SeriesFile
from fmri_cli.data.sheets import PERSON, NoHeader, Sheet, one_spelling, read_sheet
from fmri_cli.data.source import ADDED_COLUMNS, UNNAMED, Listing, Rows, Source

# Hydra reads `true` as a boolean, and a sheet's labels are text.
Word = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, bool) else value)]
Words = Annotated[tuple[Word, ...], ONE_OR_LIST]
ATLAS = "{atlas}"  # in a path, stands for each of `data.atlas`
_USUAL = {
    "person": PERSON,
    "label": ("label", "diagnosis", "dx", "group"),
    "path": ("path", "file", "filename", "filepath"),
    "scan": ("scan", "scan_id"),
    "site": ("site", "site_id"),
    "age": ("age", "age_at_scan", "age (years)"),
    "sex": ("sex", "gender"),
    "motion": ("motion", "mean_fd", "fd_mean", "func_mean_fd"),
    "tr": ("tr", "repetition_time"),
    "mask": ("mask",),
}
_AN_ID = re.compile(r"0\d|\d{16}")  # as a number, it would lose digits
_FILE, _MASK = " file", " mask"  # no heading starts with a space


class Columns(Settings):
    person: str | None
    label: str | None
    path: str | None
    scan: str | None
    site: str | None
    age: str | None
    sex: str | None
    motion: str | None
    tr: str | None
    mask: str | None

    def headings(self) -> list[str]:
        """Those by which the sheet's header is known."""
        return [name for role, given in self for name in ([given] if given else _USUAL[role])]

    def of(self, sheet: Sheet) -> dict[str, str]:
        """The sheet's heading for each role; empty if it has none. Of two that fit, none is guessed."""
        found = {}
        taken = {sheet.find(given) for _, given in self if given}
        for role, given in self:
            advice = f"Name the right one with data.columns.{role}."
            fitting = [name for name in map(sheet.find, _USUAL[role]) if name and name not in taken]
            if given:
                found[role] = sheet.require(given, advice=advice)
            elif not fitting and role in ("person", "path"):
                found[role] = sheet.require(role, advice=advice)
            elif len(fitting) > 1 and fitting[0] != sheet.find(role):
                raise UserError(f"In {sheet.where}, each of {some(fitting)} could be the {role}. {advice}")
            else:
                found[role] = fitting[0] if fitting else ""
        return found


class Table(Source, ImageKeys):
    path: UserPath | None
    worksheet: str | None
    columns: Columns
    classes: Annotated[Words, Field(min_length=2)] | None
    positive: Word | None
    missing: Words
    female: Word | None
    male: Word | None
    tr: PositiveFloat | None
    rows: Rows
    variable: str | None
    atlas: Annotated[Words, Field(min_length=1)] | None

    def listing(self, progress: Progress) -> Listing:
        if (path := self.path) is None:
            raise UserError("data=table needs data.path: a sheet with the columns person, label and path.")
        scans = self._remembered_rows(path)
        files = {"file": scans.pop(_FILE), "mask": scans.pop(_MASK)}
        listed = scans[["scan"]].assign(**files).dropna(subset="file")
        scans, classes = choose_classes(scans, self.classes, self.positive, str(path))
        series, regions = {}, {}
        for atlas in self.atlas or [None]:
            name = atlas_name(atlas) if atlas else UNNAMED
            if name in series:
                raise UserError(f"data.atlas lists two atlases called {name}.")
            series[name], regions[name] = self._origins(listed, atlas, path, progress)
        first = next(iter(series.values()))
        scans["tr"] = self._repetition_times(scans, first)
        listing = Listing(scans, classes, series, regions=regions, rows=self.rows, where=str(path))
        found = {scan: origin for scan, origin in first.items() if isinstance(origin, ImageSeries)}
        if not found:
            return listing
        images = {scan: ImageFile(origin.path, origin.mask) for scan, origin in found.items()}
        parcellation = next(iter(found.values())).parcellation
        return replace(listing, images=images, image_atlas=partial(AtlasFile, parcellation))

    def fetch_extras(self, progress: Progress) -> None:
        self.fetch_atlases(self.atlas or (), self.atlas_url, "data.atlas_url", progress)

    def _sheet(self, path: Path, no_header: str) -> Sheet:
        try:
            sheet = read_sheet(path, self.columns.headings(), worksheet=self.worksheet)
        except NoHeader:
            raise UserError(f"{path} has {no_header}") from None
        if sheet.table.empty:
            raise UserError(f"{path} has no rows under its headings.")
        return sheet

    def _remembered_rows(self, path: Path) -> pd.DataFrame:
        keys = json.dumps(self.model_dump(), default=str)
        return self.remember_table([path], keys, lambda: self._rows(path))

    def _rows(self, path: Path) -> pd.DataFrame:
        """The scans, with their files."""
        sheet = self._sheet(
            path,
            "no row with the headings person, label and path. "
            "Name its own with data.columns.person, data.columns.label and data.columns.path.",
        )
        column = self.columns.of(sheet)
        files = sheet.text(column["path"])
        if self.atlas and len(self.atlas) > 1:
            fixed = files.dropna().map(lambda file: ATLAS not in file and not is_image(Path(file)))
            sheet.refuse(files.dropna(), fixed, f"must hold {ATLAS} when data.atlas lists several")
        return self._scans(sheet, column, files).assign(**{_FILE: files, _MASK: sheet.text(column["mask"])})

    def _scans(self, sheet: Sheet, column: dict[str, str], files: pd.Series) -> pd.DataFrame:
        person = _people(sheet, column["person"])
        codes = {code: sex for code, sex in ((self.female, "female"), (self.male, "male")) if code}
        advice = "If these are codes, say what they mean, as in data.male=1 data.female=2."
        scans = pd.DataFrame(
            {
                "person": person,
                "scan": _scan_names(person, sheet.text(column["scan"]), files),
                "site": sheet.words(column["site"], missing=self.missing).fillna("unknown"),
                "label": sheet.words(column["label"], missing=self.missing),
                "sex": sheet.sexes(column["sex"], codes=dict.fromkeys(self.missing) | codes, advice=advice),
                "reason": files.isna().map({True: "no file in the sheet", False: ""}),
            }
        )
        for role in ("age", "motion", "tr"):
            scans[role] = sheet.numbers(column[role], missing=self.missing)
            low, bound = (
                (scans[role] <= 0, "be above 0") if role == "tr" else (scans[role] < 0, "not be negative")
            )
            advice = "If that is a code for a missing value, list it in data.missing."
            sheet.refuse(sheet.text(column[role]), low, f"must {bound}", advice)
        used = {column[role] for role in ("person", "label", "path", "mask")}
        used |= {role for role, heading in column.items() if role == heading}
        further = {}
        for heading, cells in sheet.table.loc[:, ~sheet.table.columns.duplicated(keep=False)].items():
            if heading not in used:
                taken = heading in scans or heading in ADDED_COLUMNS or heading.startswith("_")
                further[f"sheet_{heading}" if taken else heading] = self._further(sheet, cells)
        return scans.join(pd.DataFrame(further))

    def _further(self, sheet: Sheet, cells: pd.Series) -> pd.Series:
        """A column for `confounds` or `cv.group`: numbers if it has only those, and no id's leading zero."""
        alone, name = Sheet(sheet.where, cells.rename("value").to_frame(), sheet.delimiter), "value"
        if not any(map(_AN_ID.match, set(cells.tolist()))):
            with suppress(UserError):
                return alone.numbers(name, missing=self.missing)
        return alone.words(name, missing=self.missing)

    def _origins(
        self, listed: pd.DataFrame, atlas: str | None, sheet: Path, progress: Progress
    ) -> tuple[dict[str, Origin], pd.DataFrame | None]:
        """Where each scan's series in this atlas is, and the atlas's regions."""
        if atlas is None and listed["file"].str.contains(ATLAS, regex=False).any():
            raise UserError(f"The paths in {sheet} hold {ATLAS}. Say what it stands for with data.atlas.")
        folder = sheet.parent
        paths = [_locate(file.replace(ATLAS, atlas or ""), folder) for file in listed["file"]]
        if len(paths) > 1 and not any(map(os.path.lexists, paths)):
            raise UserError(
                f"None of the files in {sheet} exists, such as {paths[0]}. Paths start at the sheet's folder."
            )
        images = list(map(is_image, paths))
        parcellation = None
        if any(images) and atlas is None:
            raise UserError(f"{sheet} lists images, so set data.atlas to a file or to one of: {STANDARD}.")
        if atlas and (any(images) or atlas.lower().endswith(IMAGE_ENDINGS)):
            parcellation = self.parcellation(atlas, self.root, progress, self._cache)
        origins: dict[str, Origin] = {}
        for scan, path, image, mask in zip(listed["scan"], paths, images, listed["mask"], strict=True):
            if image and parcellation:
                brain = _locate(mask, folder) if isinstance(mask, str) else None
                origins[scan] = ImageSeries(path, parcellation, brain)
            else:
                origins[scan] = SeriesFile(path, variable=self.variable)
        if parcellation:
            return origins, parcellation.regions
        return origins, self.region_table(atlas) if atlas else None

    def _repetition_times(self, scans: pd.DataFrame, origins: dict[str, Origin]) -> pd.Series:
        """The sheet's, else `data.tr`, else the image's own: converters often leave a wrong one there."""
        if self.tr:
            return scans["tr"].fillna(self.tr)
        unknown = {scan: origins.get(scan) for scan in scans.loc[scans["tr"].isna(), "scan"]}
        paths = {scan: origin.path for scan, origin in unknown.items() if isinstance(origin, ImageSeries)}
        if not paths:
            return scans["tr"]
        found = self.remember(paths.values(), "tr", lambda: list(map(repetition_time, paths.values())))
        stated = dict(zip(paths, found, strict=True))
        return scans["tr"].fillna(scans["scan"].map(stated).astype("float64"))


def _people(sheet: Sheet, heading: str) -> pd.Series:
    """One person under two spellings would be split between training and test."""
    person = one_spelling(sheet.ids(heading))
    alike = person.groupby(person.map(plain_id)).transform("nunique") > 1
    advice = "Spell one person's id in one way, and give different people clearly different ids."
    sheet.refuse(person, alike, "must not have ids that differ only in leading zeros or 'sub-'", advice)
    return person


def _scan_names(person: pd.Series, given: pd.Series, files: pd.Series) -> pd.Series:
    """Unique names that do not depend on the order of the rows. A sheet may count each person's runs."""
    if given.notna().all() and given.is_unique:
        return given
    number = (
        person[files.str.replace("\\", "/").sort_values(kind="stable").index].groupby(person).cumcount() + 1
    )
    counted = ("_scan" + number.reindex(person.index).astype(str)).where(person.duplicated(keep=False), "")
    return person + ("_" + given).fillna(counted)


def _locate(typed: str, folder: Path) -> Path:
    """Relative to the sheet. Windows writes backslashes, and macOS stores an accent as two characters."""
    forward = typed.strip('"').replace("\\", "/")
    spellings = dict.fromkeys([forward, typed, *(unicodedata.normalize(f, forward) for f in ("NFC", "NFD"))])
    paths = [Path.home() / text[2:] if text.startswith("~/") else folder / text for text in spellings]
    with suppress(OSError):  # reported when the file is read
        return next(filter(Path.exists, paths), paths[0]) if len(paths) > 1 else paths[0]
    return paths[0]
