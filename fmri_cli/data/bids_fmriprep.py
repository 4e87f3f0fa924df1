"""fMRIPrep's images as series: extracted, filtered, censored and freed of confounds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from fmri_cli.core.cache import Cache
from fmri_cli.core.hashing import code_version, digest
from fmri_cli.data.atlases import Parcellation
from fmri_cli.data.bids_files import BidsFile, Derivatives
from fmri_cli.data.bids_sidecars import (
    DISPLACEMENT,
    MAX_TR,
    Facts,
    mean_motion,
    metadata,
    read_columns,
    stated_tr,
)
from fmri_cli.data.cubes import Grid
from fmri_cli.data.image_origins import ImageFile
from fmri_cli.data.images import ImageSeries
from fmri_cli.data.images_extraction import slow_module
from fmri_cli.data.memo import stamp
from fmri_cli.data.nifti import count_frames, repetition_time
from fmri_cli.data.series import DamagedFile, Download, cached

STRATEGIES = ("simple", "scrubbing", "compcor", "ica_aroma", "none")
_UNSTEADY = "non_steady_state_outlier"
# The rest of nilearn's scrubbing rule. It is applied here, so that listing a cohort needs no nilearn.
_MAX_DVARS, _SHORTEST_STRETCH = 1.5, 5


@dataclass(frozen=True)
class Denoising:
    strategy: str
    global_signal: bool
    components: int
    high_pass: float | None
    low_pass: float | None
    censor: float | None

    @property
    def desc(self) -> str:
        """Of the images that it starts from."""
        return "smoothAROMAnonaggr" if self.strategy == "ica_aroma" else "preproc"

    @property
    def needs_confounds(self) -> bool:
        return self.strategy != "none" or self.global_signal or self.censor is not None

    def kept(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        """Which frames stay, from `motion_columns`."""
        kept = np.ones(len(columns[DISPLACEMENT]), dtype=bool)
        if self.censor is not None:
            kept &= ~(columns[DISPLACEMENT] > self.censor)
        if self.strategy == "scrubbing":
            if "std_dvars" not in columns:
                raise DamagedFile("its confounds have no column std_dvars, which scrubbing needs")
            kept &= ~(columns["std_dvars"] > _MAX_DVARS)
            stretch = np.cumsum(~kept)
            kept &= np.bincount(stretch, kept)[stretch] >= _SHORTEST_STRETCH
        for name, flags in columns.items():
            if name.startswith(_UNSTEADY):
                kept &= flags == 0
        return kept


def describe_image(folder: Derivatives, image: BidsFile, how: Denoising, given_tr: float | None) -> Facts:
    tr = stated_tr(metadata(folder, image)) or given_tr or repetition_time(image.path)
    if tr is None or tr > MAX_TR:
        raise DamagedFile("neither its sidecar nor its header gives its repetition time; set data.tr")
    tables = [file for suffix in ("regressors", "timeseries") for file in folder.beside(image, suffix, "tsv")]
    confounds = next((file for file in reversed(tables) if file.entities.get("desc") == "confounds"), None)
    masks = [
        file.name
        for file in folder.beside(image, "mask", "nii", "nii.gz")
        if file.entities.get("desc") == "brain" and file.entities.get("space") == image.entities.get("space")
    ]
    if confounds:
        columns = motion_columns(confounds.path)
        frames, motion = int(how.kept(columns).sum()), mean_motion(columns[DISPLACEMENT])
    elif how.needs_confounds:
        raise DamagedFile("there is no *_desc-confounds_timeseries.tsv beside it")
    else:
        frames, motion = count_frames(image.path), None
    table, mask = confounds.name if confounds else None, masks[-1] if masks else None
    return Facts(tr=tr, motion=motion, frames=frames, confounds=table, mask=mask)


def image_origin(image: BidsFile, facts: Facts, how: Denoising, parcellation: Parcellation) -> "Denoised":
    mask, confounds = (image.folder / name if name else None for name in (facts["mask"], facts["confounds"]))
    assert facts["tr"]
    return Denoised(ImageSeries(image.path, parcellation, mask), confounds, facts["tr"], how)


def motion_columns(confounds: Path) -> dict[str, np.ndarray]:
    columns = read_columns(confounds, DISPLACEMENT, "std_dvars", prefix=_UNSTEADY)
    if DISPLACEMENT not in columns:
        raise DamagedFile(f"{confounds.name}, beside it, has no column {DISPLACEMENT}")
    return columns


@cache
def _nilearn_version() -> str:
    return version("nilearn")


@dataclass(frozen=True)
class Denoised:
    """The origin of a scan's series and of its cube, whose voxels are denoised as the regions are.

    The extraction is cached by itself, so that trying other settings on series never reads the image again.
    """

    image: ImageSeries
    confounds: Path | None
    tr: float
    denoising: Denoising
    downloads: Sequence[Download] = ()

    @property
    def where(self) -> str:
        return self.image.where

    def read(self, cache: Cache) -> np.ndarray:
        raw = self.image.read(cache)
        return cached(cache, self._files, [*self._settings, digest(raw)], lambda: self._clean(raw))

    def version(self) -> Any:
        return [self._file.version(), list(map(stamp, self._files)), self._settings]

    def grid(self) -> Grid:
        return self._file.grid()

    def cube(self, size: int) -> np.ndarray:
        return self._file.cube(size, self._clean)

    @property
    def _file(self) -> ImageFile:
        return ImageFile(self.image.path, self.image.mask)

    @property
    def _files(self) -> list[Path]:
        files = [self.confounds, self.confounds.with_suffix(".json")] if self.confounds else []
        return [path for path in files if path.exists()]

    @property
    def _settings(self) -> list[Any]:
        code = code_version("data/bids_cleaning.py", "data/bids_fmriprep.py", "data/bids_sidecars.py")
        return [code, _nilearn_version(), self.tr, vars(self.denoising)]

    def _clean(self, raw: np.ndarray) -> np.ndarray:
        kept = np.ones(len(raw), dtype=bool)
        if self.confounds:
            kept = self.denoising.kept(motion_columns(self.confounds))
        if len(kept) != len(raw):
            raise DamagedFile(f"it has {len(raw)} frames, and its confounds have {len(kept)} rows")
        cleaning = slow_module("fmri_cli.data.bids_cleaning")
        cleaned: np.ndarray = cleaning.clean(raw, self.image.path, kept, self.tr, self.denoising)
        return cleaned
