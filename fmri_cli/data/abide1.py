"""ABIDE I, as released by the Preprocessed Connectomes Project, in nilearn's folder layout.

Di Martino et al. 2014 (the data) and Craddock et al. 2013 (the preprocessing). CC BY-NC-SA 3.0.
"""

import io
from typing import Annotated, Literal

import pandas as pd
from pydantic import BeforeValidator, Field

from fmri_cli.core.errors import UserError
from fmri_cli.core.progress import Progress
from fmri_cli.data.download import download_missing
from fmri_cli.data.series import DamagedFile, SeriesFile
from fmri_cli.data.source import Listing, Source

PHENOTYPES = "Phenotypic_V1_0b_preprocessed1.csv"
Atlas = Literal["aal", "cc200", "cc400", "dosenbach160", "ez", "ho", "tt"]
_TEXT = ("SUB_ID", "SITE_ID", "FILE_ID")
_NUMBERS = ("DX_GROUP", "AGE_AT_SCAN", "SEX", "func_mean_fd")


class Abide1(Source):
    atlas: Annotated[
        tuple[Atlas, ...], BeforeValidator(lambda v: [v] if isinstance(v, str) else v), Field(min_length=1)
    ]
    pipeline: Literal["cpac", "ccs", "dparsf", "niak"]
    strategy: Literal["filt_global", "filt_noglobal", "nofilt_global", "nofilt_noglobal"]
    url: str

    def listing(self, progress: Progress) -> Listing:
        path = self.root / "ABIDE_pcp" / PHENOTYPES
        download_missing({path: f"{self.url.rstrip('/')}/{PHENOTYPES}"}, _parse_phenotypes, progress)
        try:
            table = _parse_phenotypes(path.read_bytes())
        except DamagedFile as error:
            raise UserError(f"{path} is damaged: {error}. Delete it to download it again.") from None
        released = table["FILE_ID"] != "no_filename"
        scans = table.assign(
            person=table["SUB_ID"],
            scan=table["FILE_ID"].where(released, table["SUB_ID"]),
            site=table["SITE_ID"],
            label=table["DX_GROUP"].map({1: "autism", 2: "control"}),
            age=table["AGE_AT_SCAN"],
            sex=table["SEX"].map({1: "male", 2: "female"}),
            motion=table["func_mean_fd"],
            reason=released.map({True: "", False: "not in the preprocessed release"}),
        )
        series = {
            str(atlas): {scan: self._file(scan, atlas) for scan in scans["scan"]} for atlas in self.atlas
        }
        return Listing(scans, ("control", "autism"), series)

    def _file(self, scan: str, atlas: str) -> SeriesFile:
        folder, name = f"{self.pipeline}/{self.strategy}", f"{scan}_rois_{atlas}.1D"
        url = f"{self.url.rstrip('/')}/Outputs/{folder}/rois_{atlas}/{name}"
        return SeriesFile(self.root / "ABIDE_pcp" / folder / name, url)


def _parse_phenotypes(content: bytes) -> pd.DataFrame:
    types = dict.fromkeys(_TEXT, "str") | dict.fromkeys(_NUMBERS, "float64")
    try:
        table = pd.read_csv(io.BytesIO(content), dtype=types, na_values=["-9999"]).copy()
    except ValueError as error:
        raise DamagedFile(str(error).strip()) from None
    if absent := [column for column in types if column not in table]:
        raise DamagedFile(f"it has no column {', '.join(absent)}")
    # The id becomes a file name, so it must not be able to name another folder.
    if table[list(_TEXT)].isna().any(axis=None) or not table["FILE_ID"].str.fullmatch(r"\w+").all():
        raise DamagedFile("a row has no valid SUB_ID, SITE_ID or FILE_ID")
    return table
