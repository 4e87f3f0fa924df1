"""ABIDE I, as released by the Preprocessed Connectomes Project, in nilearn's folder layout.

Di Martino et al. 2014 (the data) and Craddock et al. 2013 (the preprocessing). CC BY-NC-SA 3.0.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal, get_args

import pandas as pd

from fmri_cli.core.cache import Cache
from fmri_cli.core.errors import UserError
from fmri_cli.core.progress import Progress
from fmri_cli.data.download import download_missing
from fmri_cli.data.exclusions import first_reason
from fmri_cli.data.image_origins import AtlasFile, ImageFile
from fmri_cli.data.images import ImageKeys
from fmri_cli.data.matrices import Matrix
from fmri_cli.data.releases import OneOrMore, Release
from fmri_cli.data.series import DamagedFile, SeriesFile
from fmri_cli.data.sheets import read_sheet
from fmri_cli.data.source import Listing

PHENOTYPES = "Phenotypic_V1_0b_preprocessed1.csv"
CLASSES = ("control", "autism")
Atlas = Literal["aal", "cc200", "cc400", "dosenbach160", "ez", "ho", "tt"]
_DIAGNOSES = {1: "autism", 2: "control"}
_RADIUS = 5  # of an atlas's spheres, in millimetres
_MISSING = ("-9999", "-9999.0")


class Abide(Release):
    """Both releases' phenotype tables have the same columns."""

    def people_in(self, path: Path, url: str | None, key: str, progress: Progress) -> pd.DataFrame:
        """With a `url`, which the setting `key` names, the table is downloaded if it is missing."""

        def check(content: bytes) -> None:
            try:
                _read_phenotypes(Path(path.name), content)
            except UserError as error:
                raise DamagedFile(str(error).rstrip(".")) from None

        download_missing({path: url} if url else {}, check, progress, key)
        try:
            return self.remember_table([path], "phenotypes", lambda: _read_phenotypes(path))
        except UserError as error:
            raise UserError(f"{error}{' Delete it to download it again.' * bool(url)}") from None


class Abide1(Abide):
    atlas: OneOrMore[Atlas]
    pipeline: Literal["cpac", "ccs", "dparsf", "niak"]
    strategy: Literal["filt_global", "filt_noglobal", "nofilt_global", "nofilt_noglobal"]
    url: str
    image_atlas: str | None
    atlas_url: str | None

    def listing(self, progress: Progress) -> Listing:
        path = self.root / "ABIDE_pcp" / PHENOTYPES
        try:
            table = self.people_in(path, f"{self.url.rstrip('/')}/{PHENOTYPES}", "data.url", progress)
        except UserError as error:
            wanted = [file for atlas in self.atlas for file in self._files(["<FILE_ID>"], atlas).values()]
            places = "".join(f"\n  {file.url}\n    -> {file.path}" for file in wanted)
            more = f"\nThe series are needed too, for each FILE_ID in that table:{places}"
            raise UserError(f"{error}{more * (not path.exists())}") from None
        files = table.pop("file")
        # The id becomes a file name, so it must not be able to name another folder.
        if not files.str.fullmatch(r"[A-Za-z0-9_]{1,100}", na=False).all():
            raise UserError(f"{path} is damaged: a row has no valid FILE_ID. Delete it to download it again.")
        unreleased = files == "no_filename"
        scans = table.assign(scan=files.mask(unreleased, table["person"]))
        scans = first_reason(scans, [(unreleased, "not in the preprocessed release")])
        names = scans["scan"].tolist()
        series = {str(atlas): self._files(names, atlas) for atlas in self.atlas}
        images = self._places(names, "func_preproc", ".nii.gz")
        return Listing(
            scans,
            CLASSES,
            series,
            regions={atlas: self.region_table(atlas) for atlas in series},
            where=str(path),
            images={scan: ImageFile(path, url=url) for scan, path, url in images},
            image_atlas=lambda: self._image_atlas(progress),
        )

    def fetch_extras(self, progress: Progress) -> None:
        self.fetch_atlases(self.atlas, f"{self.url.rstrip('/')}/Resources", "data.url", progress)

    def _files(self, scans: list[str], atlas: str) -> dict[str, SeriesFile]:
        kind = _Dosenbach if atlas == "dosenbach160" else SeriesFile
        return {scan: kind(path, url) for scan, path, url in self._places(scans, f"rois_{atlas}", ".1D")}

    def _places(self, scans: list[str], derivative: str, ending: str) -> Iterator[tuple[str, Path, str]]:
        """Each scan, with its file's path and address."""
        folder = self.root / "ABIDE_pcp" / self.pipeline / self.strategy
        url = f"{self.url.rstrip('/')}/Outputs/{self.pipeline}/{self.strategy}/{derivative}"
        for scan in scans:
            name = f"{scan}_{derivative}{ending}"
            yield scan, folder / name, f"{url}/{name}"

    def _image_atlas(self, progress: Progress) -> AtlasFile:
        name = self.image_atlas or self.atlas[0]
        in_release = f"{self.url.rstrip('/')}/Resources" if name.lower() in get_args(Atlas) else None
        keys = ImageKeys(atlas_names=None, atlas_url=self.atlas_url or in_release, radius=_RADIUS)
        return AtlasFile(keys.parcellation(name, self.root, progress, self._cache, "data.image_atlas"))


class _Dosenbach(SeriesFile):
    """The release's mask has a 161st label, which is one stray voxel."""

    def matrix(self, cache: Cache) -> Matrix:
        matrix = super().matrix(cache)
        return replace(matrix, values=matrix.values[:, :160]) if matrix.values.shape[1] == 161 else matrix


def _read_phenotypes(path: Path, content: bytes | None = None) -> pd.DataFrame:
    sheet = read_sheet(path, ("SUB_ID", "SITE_ID", "DX_GROUP"), content=content)
    ids = sheet.ids("SUB_ID", "participant_id")
    if ids.empty:
        raise UserError(f"{path} lists nobody.")
    people = ids.str.extract(r"^(?:sub-)?0*(\d+)(?:\.0)?$")[0]
    sheet.refuse(ids, people.isna(), "must be a number")
    sheet.ids("SITE_ID")
    codes = sheet.numbers(sheet.require("DX_GROUP"), missing=_MISSING)
    sheet.refuse(sheet.text("DX_GROUP"), codes.notna() & ~codes.isin(_DIAGNOSES), "must be 1 (autism) or 2")
    columns = {
        "person": people,
        "site": sheet.words("SITE_ID"),
        "label": codes.map(_DIAGNOSES).astype(object),
        "age": sheet.numbers("AGE_AT_SCAN", missing=_MISSING),
        "sex": sheet.sexes("SEX", codes={"1": "male", "2": "female"} | dict.fromkeys(_MISSING)),
        "motion": sheet.numbers("func_mean_fd", missing=_MISSING),
        # For `confounds` and `cv.group`. The symptom scores are left out: they give the diagnosis away.
        **{name: sheet.numbers(name, missing=_MISSING) for name in ("FIQ", "VIQ", "PIQ")},
        **{
            name: sheet.words(name, missing=_MISSING)
            for name in ("EYE_STATUS_AT_SCAN", "HANDEDNESS_CATEGORY")
        },
        "file": sheet.text("FILE_ID"),
    }
    return pd.DataFrame(columns)
