"""Atlases: where their files are, and which regions they hold. Each has its makers' own terms of use."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from isal import igzip

from fmri_cli.core.cache import Cache
from fmri_cli.core.errors import UserError
from fmri_cli.core.files import write_bytes
from fmri_cli.core.progress import Progress
from fmri_cli.data.download import download_missing
from fmri_cli.data.limits import MAX_REGIONS
from fmri_cli.data.matrices import DamagedFile, cause_of
from fmri_cli.data.memo import remembered, remembered_table
from fmri_cli.data.nifti import open_image, volumes_of
from fmri_cli.data.regions import XYZ, read_centres, with_names
from fmri_cli.data.series import GZIP_ERRORS

Kind = Literal["labels", "maps", "spheres"]
IMAGE_ENDINGS = (".nii", ".nii.gz")
STANDARD = "schaefer100 to schaefer1000, aal, cc200, cc400, ho, ez, tt, msdl, dosenbach160, power264"

_PCP_URL = "https://s3.amazonaws.com/fcp-indi/data/Projects/ABIDE_Initiative/Resources"
_MSDL_URL = "https://team.inria.fr/parietal/files/2015/01"
_SCHAEFER_URL = (
    "https://raw.githubusercontent.com/ThomasYeoLab/CBIG/v0.14.3-Update_Yeo2011_Schaefer2018_labelname/"
    "stable_projects/brain_parcellation/Schaefer2018_LocalGlobal/Parcellations/MNI"
)
# The Preprocessed Connectomes Project's atlases: the file of names, and the image's name in its repository.
_PCP = {
    "aal": ("aal_labels.csv", "aal_mask_pad.nii.gz"),
    "cc200": ("CC200_ROI_labels.csv", "CC200.nii.gz"),
    "cc400": ("CC400_ROI_labels.csv", "CC400.nii.gz"),
    "ez": ("ez_labels.csv", "ez_mask_pad.nii.gz"),
    "ho": ("ho_labels.csv", "ho_mask_pad.nii.gz"),
    "tt": ("tt_labels.csv", "tt_mask_pad.nii.gz"),
}
_IN_NILEARN = {"dosenbach160": "dosenbach_2010.csv", "power264": "power_2011.csv"}
_CUT_SHORT: tuple[type[Exception], ...] = (*GZIP_ERRORS, zipfile.BadZipFile)
_SCHAEFER = re.compile(r"schaefer([1-9]00|1000)(?:_(7|17))?")


@dataclass(frozen=True)
class Atlas:
    name: str
    kind: Kind
    path: Path  # the image or, for spheres, the table of centres
    names: Path | None = None
    urls: Mapping[Path, str] = field(default_factory=dict)

    @property
    def present(self) -> bool:
        return all(path.exists() for path in (self.path, self.names) if path)

    def download(self, progress: Progress, key: str) -> None:
        """`key` is the setting that names a mirror."""
        if self.present:
            return
        download_missing(self.urls, _check_download, progress, key)
        for archive in (path for path in self.urls if path.suffix == ".zip"):
            with reading(archive), zipfile.ZipFile(archive) as members:
                for path in filter(None, (self.path, self.names)):
                    write_bytes(path, members.read(path.relative_to(archive.parent).as_posix()))

    def regions(self, cache: Cache | None = None) -> pd.DataFrame:
        """Labels come in ascending order; maps and spheres in the order of their file."""
        files = filter(None, (self.path, self.names))
        return remembered_table(cache, files, self.kind, self._regions)

    def _regions(self) -> pd.DataFrame:
        if self.kind == "spheres":
            return read_centres(self.path)
        with reading(self.path):
            table = _centres(self.path, self.kind)
        return with_names(table, self.names, by_id=self.kind == "labels") if self.names else table


@dataclass(frozen=True, eq=False)
class Parcellation:
    """An atlas that is at hand, ready to be applied to images."""

    atlas: Atlas
    regions: pd.DataFrame
    radius: float  # of spheres, in millimetres


def own_atlas(path: Path, names: Path | None, cache: Cache | None = None) -> Atlas:
    """A 3D image has labels, a 4D image has maps, and a sheet has the centres of spheres."""
    if not path.name.lower().endswith(IMAGE_ENDINGS):
        return Atlas(path.stem, "spheres", path)

    def kind() -> Kind:
        with reading(path), open_image(path) as image:
            return "maps" if image.ndim == 4 and image.shape[3] > 1 else "labels"

    return Atlas(atlas_name(path.name), remembered(cache, [path], "kind", kind), path, names)


def atlas_name(typed: str) -> str:
    """Without its folder and ending, so that moving the data changes no result."""
    return Path(typed.removesuffix(".gz")).stem


def standard_atlas(name: str, root: Path, url: str | None = None) -> Atlas | None:
    """The atlas of this name, under `root`. `url` is a mirror: a folder that holds the atlas's files."""

    def at(home: str, *paths: Path) -> dict[Path, str]:
        return {path: f"{(url or home).rstrip('/')}/{path.name}" for path in paths}

    name = name.lower()
    if name in _PCP:
        names, other = (root / "atlases" / file for file in _PCP[name])
        image = other if other.exists() else other.with_name(f"{name}_roi_atlas.nii.gz")
        return Atlas(name, "labels", image, names, at(_PCP_URL, image, names))
    if name in _IN_NILEARN:
        package = find_spec("nilearn")  # importing it would take a second
        assert package and package.origin
        return Atlas(name, "spheres", Path(package.origin).parent / "datasets" / "data" / _IN_NILEARN[name])
    # The rest lie where nilearn keeps them, so that its downloads are reused.
    if name == "msdl":
        folder = root / "msdl_atlas" / "MSDL_rois"
        urls = at(_MSDL_URL, folder.with_suffix(".zip"))
        return Atlas(name, "maps", folder / "msdl_rois.nii", folder / "msdl_rois_labels.csv", urls)
    if size := _SCHAEFER.fullmatch(name):
        stem = root / "schaefer_2018" / f"Schaefer2018_{size[1]}Parcels_{size[2] or 7}Networks_order"
        image, names = Path(f"{stem}_FSLMNI152_2mm.nii.gz"), Path(f"{stem}.txt")
        return Atlas(name, "labels", image, names, at(_SCHAEFER_URL, image, names))
    return None


def known_regions(name: str, root: Path, cache: Cache | None = None) -> pd.DataFrame | None:
    """A standard atlas's region table, if its files are at hand. Never downloads, and never fails."""
    atlas = standard_atlas(name, root)
    try:
        return atlas.regions(cache) if atlas and atlas.present else None
    except (UserError, OSError):
        return None


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a damaged atlas file raises into a message that names it."""
    try:
        yield
    except (DamagedFile, OSError, KeyError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"The atlas file {path} cannot be used: {cause_of(error)}.") from None


def _centres(path: Path, kind: Kind) -> pd.DataFrame:
    with open_image(path) as image:
        values = volumes_of(image)
    if kind == "maps":
        # A map often has a blob in each hemisphere, and its centre of mass in neither: take its peak.
        peaks = values.reshape(-1, values.shape[3]).argmax(axis=0)
        ids, voxels = np.arange(len(peaks)) + 1, np.column_stack(np.unravel_index(peaks, values.shape[:3]))
    else:
        where = np.nonzero(values)
        if (np.abs(values[where] - values[where].round()) > 0.01).any():
            raise DamagedFile("its labels are not whole numbers; was it resampled with interpolation?")
        ids, region, sizes = np.unique(values[where].round(), return_inverse=True, return_counts=True)
        voxels = np.column_stack([np.bincount(region, axis) / sizes for axis in where[:3]])
    if not 2 <= len(ids) <= MAX_REGIONS:
        raise DamagedFile(f"it has {len(ids):,} regions, and an atlas needs 2 to {MAX_REGIONS:,}")
    centres = voxels @ image.affine[:3, :3].T + image.affine[:3, 3]
    return pd.DataFrame(
        {"id": ids.astype(int).astype(str), **dict(zip(XYZ, centres.T.round(1), strict=True))}
    )


def _check_download(content: bytes) -> None:
    """Refuse a web page, or half a file."""
    try:
        if content.startswith(b"\x1f\x8b"):
            igzip.decompress(content)
        elif content.startswith(b"PK"):
            zipfile.ZipFile(io.BytesIO(content))
        elif not re.search(rb"(?m)^\d+[,\t]", content):
            raise DamagedFile("it is not an atlas file")
    except _CUT_SHORT:
        raise DamagedFile("it is cut short") from None
