"""A 4D image and an atlas as the origin of a scan's series."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from fmri_cli.core.cache import Cache
from fmri_cli.core.errors import UserError
from fmri_cli.core.hashing import code_version
from fmri_cli.core.progress import Progress
from fmri_cli.core.settings import Settings, UserPath
from fmri_cli.data import images_extraction
from fmri_cli.data.atlases import IMAGE_ENDINGS, STANDARD, Parcellation, own_atlas, standard_atlas
from fmri_cli.data.nifti import check_scan, open_image
from fmri_cli.data.series import Download, cached

# What turns an image and an atlas into numbers.
IMAGE_CODE = (
    "data/images_extraction.py",
    "data/atlases.py",
    "data/regions.py",
    "data/cubes.py",
    "data/nifti.py",
)


class ImageKeys(Settings):
    """The `data` keys of a source that may hold images."""

    atlas_names: UserPath | None
    atlas_url: str | None
    radius: Annotated[float, Field(gt=0, le=50)]

    def parcellation(
        self, atlas: str, root: Path, progress: Progress, cache: Cache | None = None, key: str = "data.atlas"
    ) -> Parcellation:
        """The atlas with this name or path. A standard one is downloaded if it is missing."""
        found = standard_atlas(atlas, root, self.atlas_url)
        if found is None:
            if not (path := Path(atlas).expanduser()).exists():
                raise UserError(f"{key}={atlas} is neither a file nor one of: {STANDARD}.")
            found = own_atlas(path, self.atlas_names, cache)
        found.download(progress, "data.atlas_url")
        return Parcellation(found, found.regions(cache), self.radius)


@dataclass(frozen=True)
class ImageSeries:
    """The image's signal in each region, within the brain `mask`. Nothing is filtered or regressed out."""

    path: Path
    parcellation: Parcellation
    mask: Path | None = None
    downloads: Sequence[Download] = ()

    @property
    def where(self) -> str:
        return str(self.path)

    def read(self, cache: Cache) -> np.ndarray:
        atlas = self.parcellation.atlas
        files = [path for path in (self.path, atlas.path, self.mask) if path]
        radius = self.parcellation.radius if atlas.kind == "spheres" else None
        return cached(cache, files, [code_version(*IMAGE_CODE), radius], self._extract)

    def _extract(self) -> np.ndarray:
        with open_image(self.path) as image:
            check_scan(image)
            return images_extraction.extract(image, self.mask, self.parcellation)


def is_image(path: Path) -> bool:
    """Whether a file is named like a volume. CIFTI files end in `.nii` too."""
    name = path.name.lower()
    return name.endswith(IMAGE_ENDINGS) and not name.removesuffix(".gz").endswith("tseries.nii")
