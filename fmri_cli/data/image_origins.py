"""Where a scan's 4D image comes from, and the atlas that can be laid over it."""

import gzip
import io
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd

from fmri_cli.data.atlases import Parcellation, open_image
from fmri_cli.data.cubes import Grid, blocks, cube_of
from fmri_cli.data.images import check_scan, slow_module
from fmri_cli.data.series import DamagedFile, Download, stamp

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
            inside = slow_module("images_extraction").usable_voxels(image, self.mask)
            return cube_of(image, inside, size, clean)


def _check_download(content: bytes) -> None:
    """Refuse a web page, or half a file."""
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(content)) as stream:
            header = stream.read(_NIFTI_HEADER)
            while stream.read(2**24):
                pass
    except (OSError, EOFError, zlib.error):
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
        kind, regions = self.parcellation.atlas.kind, self.regions
        pieces = blocks((*grid.shape, len(regions)))
        if kind == "spheres":
            return (self._spheres(grid, regions[piece]) for piece in pieces)
        values = slow_module("images_extraction").atlas_on_grid(self.parcellation, grid)
        if kind == "maps":
            return (values[..., piece].clip(min=0) for piece in pieces)
        return (values.round() == regions["id"][piece].to_numpy(int) for piece in pieces)

    def _spheres(self, grid: Grid, regions: pd.DataFrame) -> np.ndarray:
        from scipy.spatial.distance import cdist

        places = np.indices(grid.shape).reshape(3, -1).T @ grid.affine[:3, :3].T + grid.affine[:3, 3]
        distances = cdist(places, regions[["x", "y", "z"]].to_numpy(float))
        return (distances <= self.parcellation.radius).reshape(*grid.shape, -1)
