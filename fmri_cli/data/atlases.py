"""Atlases: where their files are, and which regions they hold. Each has its makers' own terms of use."""

import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from fmri_cli.core.errors import UserError
from fmri_cli.core.files import write_bytes
from fmri_cli.core.progress import Progress
from fmri_cli.data.download import download_missing
from fmri_cli.data.limits import MAX_REGIONS
from fmri_cli.data.regions import XYZ, read_centres, with_names
from fmri_cli.data.series import DamagedFile, stamp

Kind = Literal["labels", "maps", "spheres"]
IMAGE_ENDINGS = (".nii", ".nii.gz")
MAX_ATLAS_VALUES = 2_000_000_000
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

    def regions(self) -> pd.DataFrame:
        """Labels come in ascending order; maps and spheres in the order of their file."""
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


def own_atlas(path: Path, names: Path | None) -> Atlas:
    """A 3D image has labels, a 4D image has maps, and a sheet has the centres of spheres."""
    if not path.name.lower().endswith(IMAGE_ENDINGS):
        return Atlas(path.stem, "spheres", path)
    with reading(path), open_image(path) as image:
        if not 3 <= image.ndim <= 4:
            raise DamagedFile(f"it has {image.ndim} axes, and an atlas has 3 (labels) or 4 (maps)")
        maps = image.ndim == 4 and image.shape[3] > 1
    return Atlas(Path(path.name.removesuffix(".gz")).stem, "maps" if maps else "labels", path, names)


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


def known_regions(name: str, root: Path) -> pd.DataFrame | None:
    """A standard atlas's region table, if its files are at hand. Never downloads, and never fails."""
    atlas = standard_atlas(name, root)
    try:
        return atlas.regions() if atlas and atlas.present else None
    except (UserError, OSError):
        return None


def download_atlas(name: str, root: Path, url: str | None, progress: Progress, key: str = "data.url") -> None:
    """Fetch what `known_regions` needs. Does nothing for a name that is not a standard atlas."""
    if atlas := standard_atlas(name, root, url):
        atlas.download(progress, key)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a damaged atlas file raises into a message that names it."""
    try:
        yield
    except (DamagedFile, OSError, KeyError, zipfile.BadZipFile) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"The atlas file {path} cannot be used: {cause}.") from None


@contextmanager
def open_image(path: Path) -> Iterator[Any]:
    """A NIfTI image. Voxels are read lazily, so damage may only show inside the block."""
    import nibabel
    from nibabel.filebasedimages import ImageFileError
    from nibabel.openers import ImageOpener
    from nibabel.spatialimages import HeaderDataError

    try:
        stamp(path)
        kind = type(nibabel.load(path))
        if not issubclass(kind, nibabel.Nifti1Image):
            raise DamagedFile("it is not a NIfTI volume")
        # One stream for all reads, or each block of frames would unpack the file from its start.
        with ImageOpener(str(path)) as stream:
            files: Any = {"image": stream}
            yield kind.from_file_map(kind.make_file_map(files), mmap=False)
            stream.read(1)  # after the last voxel, this makes gzip compare its checksum
    except (ImageFileError, HeaderDataError, EOFError, zlib.error, OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or "it is not a whole NIfTI image"
        raise DamagedFile(cause) from None


def _centres(path: Path, kind: Kind) -> pd.DataFrame:
    with open_image(path) as image:
        if np.prod(image.shape, dtype=float) > MAX_ATLAS_VALUES:
            raise DamagedFile(f"it holds more than {MAX_ATLAS_VALUES:,} values, which is the limit")
        values = np.nan_to_num(np.asanyarray(image.dataobj))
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
            gzip.decompress(content)
        elif content.startswith(b"PK"):
            zipfile.ZipFile(io.BytesIO(content))
        elif not re.search(rb"(?m)^\d+[,\t]", content):
            raise DamagedFile("it is not an atlas file")
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile):
        raise DamagedFile("it is cut short") from None
