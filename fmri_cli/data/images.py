"""A 4D image and an atlas as the origin of a scan's series."""

import functools
import gc
import importlib
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from fmri_cli.core.cache import Cache
from fmri_cli.core.errors import UserError
from fmri_cli.core.hashing import digest
from fmri_cli.core.progress import Progress
from fmri_cli.core.settings import Settings, UserPath
from fmri_cli.data.atlases import IMAGE_ENDINGS, STANDARD, Parcellation, open_image, own_atlas, standard_atlas
from fmri_cli.data.limits import MAX_FRAMES, MIN_FRAMES
from fmri_cli.data.series import DamagedFile, Download, cached

MAX_VOXELS = 100_000_000  # in one frame; a head at 1 mm has under 10 million
_VERSION = digest(
    *(Path(__file__).with_stem(name).read_bytes() for name in ("images_extraction", "atlases", "cubes")),
    version("nilearn"),
)
_SECONDS = {"sec": 1, "msec": 1e-3, "usec": 1e-6}
_IMPORTING = threading.Lock()


class ImageKeys(Settings):
    """The `data` keys of a source that may hold images."""

    atlas_names: UserPath | None
    atlas_url: str | None
    radius: Annotated[float, Field(gt=0, le=50)]

    def parcellation(
        self, atlas: str, root: Path, progress: Progress, key: str = "data.atlas"
    ) -> Parcellation:
        """The atlas with this name or path. A standard one is downloaded if it is missing."""
        found = standard_atlas(atlas, root, self.atlas_url)
        if found is None:
            if not (path := Path(atlas).expanduser()).exists():
                raise UserError(f"{key}={atlas} is neither a file nor one of: {STANDARD}.")
            found = own_atlas(path, self.atlas_names)
        found.download(progress, "data.atlas_url")
        return Parcellation(found, found.regions(), self.radius)


@dataclass(frozen=True)
class ImageSeries:
    """The image's signal in each region, within the brain `mask`. Nothing is filtered or regressed out."""

    path: Path
    parcellation: Parcellation
    mask: Path | None = None

    @property
    def where(self) -> str:
        return str(self.path)

    @property
    def downloads(self) -> Sequence[Download]:
        return []

    def read(self, cache: Cache) -> np.ndarray:
        atlas = self.parcellation.atlas
        files = [path for path in (self.path, atlas.path, self.mask) if path]
        radius = self.parcellation.radius if atlas.kind == "spheres" else None
        return cached(cache, files, [_VERSION, radius], self._extract)

    def _extract(self) -> np.ndarray:
        with open_image(self.path) as image:
            check_scan(image)
            series: np.ndarray = slow_module("images_extraction").extract(image, self.mask, self.parcellation)
        return series


@functools.cache
def slow_module(name: str) -> ModuleType:
    """A module that imports nilearn, whose circular imports can fail in several threads at once."""
    with _IMPORTING:
        module = importlib.import_module(f"{__package__}.{name}")
    # nilearn collects garbage at each look at an image. Going through torch's objects every time would
    # take longer than the extraction, and on one core.
    gc.freeze()
    return module


def is_image(path: Path) -> bool:
    """Whether a file is named like a volume. CIFTI files end in `.nii` too."""
    name = path.name.lower()
    return name.endswith(IMAGE_ENDINGS) and not name.removesuffix(".gz").endswith("tseries.nii")


def repetition_time(path: Path) -> float | None:
    """In seconds, if the image's header states it with its unit."""
    try:
        with open_image(path) as image:
            step, unit = float(image.header["pixdim"][4]), image.header.get_xyzt_units()[1]
    except (DamagedFile, KeyError):  # reported when the image is read
        return None
    return round(step * _SECONDS[unit], 6) if unit in _SECONDS and step > 0 else None


def check_scan(image: Any) -> None:
    if image.ndim != 4:
        raise DamagedFile(
            f"it has the shape {image.shape}, and a scan has three axes of space and one of time"
        )
    if not MIN_FRAMES <= image.shape[3] <= MAX_FRAMES or np.prod(image.shape[:3], dtype=float) > MAX_VOXELS:
        raise DamagedFile(
            f"it has the shape {image.shape}; the limits are {MIN_FRAMES} to {MAX_FRAMES:,} frames "
            f"and {MAX_VOXELS:,} voxels"
        )
    if image.get_data_dtype().kind not in "fiu":
        raise DamagedFile(f"it holds values of type {image.get_data_dtype()}, and not real numbers")
    if not (image.header["sform_code"] or image.header["qform_code"]):
        raise DamagedFile("its header does not say where its voxels lie, so left and right are unknown")
