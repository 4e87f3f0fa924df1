"""Where a scan's 4D image comes from, and the atlas that can be laid over it."""

import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd
from isal import igzip

from fmri_cli.data.atlases import Parcellation
from fmri_cli.data.cubes import Grid, blocks, cube_of
from fmri_cli.data.images_extraction import atlas_on_grid, region_voxels, usable_voxels
from fmri_cli.data.memo import stamp
from fmri_cli.data.nifti import check_scan, open_image
from fmri_cli.data.series import GZIP_ERRORS, DamagedFile, Download

_NIFTI_HEADER = 348


class ImageOrigin(Protocol):
    """One scan's image. Its methods are called from several threads, and raise `DamagedFile`."""

    @property
    def where(self) -> str:
        """Names it in messages."""

    @property
    def downloads(self) -> Sequence[Download]:
        """The files to fetch first, if they are missing."""

    def version(self) -> Any:
        """What changes whenever its cube would, as JSON."""

    def grid(self) -> Grid: ...

    def cube(self, size: int) -> np.ndarray:
        """As `cubes.cube_of` makes it, with the frames that the scan's series has."""


class ImageAtlas(Protocol):
    @property
    def regions(self) -> pd.DataFrame:
        """As in `Cohort.regions`."""

    def version(self) -> Any:
        """What changes whenever its maps would, as JSON."""

    def maps(self, grid: Grid) -> Iterator[np.ndarray]:
        """Each voxel's weight in each region, in pieces of `(x, y, z, regions)`."""


@dataclass(frozen=True)
class ImageFile:
    """With a `url`, it is downloaded when missing."""

    path: Path
    mask: Path | None = None
    url: str | None = None

    @property
    def where(self) -> str:
        return str(self.path)

    @property
    def downloads(self) -> Sequence[Download]:
        return [Download(self.path, self.url, _check_download)] if self.url else []

    def version(self) -> Any:
        return [stamp(path) for path in (self.path, self.mask) if path]

    def grid(self) -> Grid:
        with open_image(self.path) as image:
            return Grid.of(image)

    def cube(self, size: int, clean: Callable[[np.ndarray], np.ndarray] = np.asarray) -> np.ndarray:
        with open_image(self.path) as image:
            check_scan(image)
            return cube_of(image, usable_voxels(image, self.mask), size, clean)


def _check_download(content: bytes) -> None:
    """Refuse a web page, or half a file."""
    try:
        with igzip.GzipFile(fileobj=io.BytesIO(content)) as stream:
            header = stream.read(_NIFTI_HEADER)
            while stream.read(2**24):
                pass
    except GZIP_ERRORS:
        raise DamagedFile("it is not a whole compressed image") from None
    if not header.endswith(b"n+1\0"):
        raise DamagedFile("it is not a NIfTI image")


@dataclass(frozen=True)
class AtlasFile:
    parcellation: Parcellation

    @property
    def regions(self) -> pd.DataFrame:
        return self.parcellation.regions

    def version(self) -> Any:
        return [stamp(self.parcellation.atlas.path), self.parcellation.radius]

    def maps(self, grid: Grid) -> Iterator[np.ndarray]:
        for piece in blocks((*grid.shape, len(self.regions))):
            if self.parcellation.atlas.kind == "maps":
                yield atlas_on_grid(self.parcellation, grid)[..., piece].clip(min=0)
                continue
            members = region_voxels(self.parcellation, grid)[piece]
            inside = np.zeros((len(members), *grid.shape[::-1]), bool)
            for region, voxels in zip(inside, members, strict=True):
                region.flat[voxels] = True
            yield inside.T
