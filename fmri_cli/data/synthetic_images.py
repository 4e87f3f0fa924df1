"""The simulated cohort's images: each region's series painted into a block of voxels, plus noise."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fmri_cli.core.hashing import digest
from fmri_cli.data.cubes import Grid, blocks, cube_of
from fmri_cli.data.series import Download

_SIDE = 12  # voxels, unless the regions need more
_MILLIMETRES = 140
_NOISE = 1.0  # in each voxel; the series have a standard deviation of about 1.7


@dataclass(frozen=True)
class BlockAtlas:
    count: int

    @cached_property
    def labels(self) -> np.ndarray:
        """Regions 1 to `count` as equal blocks, inside a margin of background."""
        across = next(side for side in range(1, self.count + 1) if side**3 >= self.count)
        cells = np.arange(1, across**3 + 1).reshape(across, across, across)
        cells[cells > self.count] = 0
        return np.pad(np.kron(cells, np.ones([max(2, _SIDE // across)] * 3, int)), 1)

    @property
    def grid(self) -> Grid:
        side = len(self.labels)
        affine = np.diag([*[_MILLIMETRES / side] * 3, 1])
        affine[:3, 3] = -affine[0, 0] * (side - 1) / 2
        return Grid(self.labels.shape, tuple(map(float, affine.flat)))

    @property
    def regions(self) -> pd.DataFrame:
        return pd.DataFrame({"id": [str(number + 1) for number in range(self.count)]})

    def version(self) -> Any:
        return self.count

    def maps(self, grid: Grid) -> Iterator[np.ndarray]:
        ids = np.arange(self.count) + 1
        return (self.labels[..., None] == ids[piece] for piece in blocks((*grid.shape, self.count)))


@dataclass(frozen=True)
class Painted:
    where: str
    series: np.ndarray
    atlas: BlockAtlas
    downloads: Sequence[Download] = ()

    def version(self) -> Any:
        return digest(self.series)

    def grid(self) -> Grid:
        return self.atlas.grid

    def cube(self, size: int) -> np.ndarray:
        from nibabel.spatialimages import SpatialImage

        labels, random = self.atlas.labels, np.random.default_rng(int(self.version(), 16))
        signals = self.series.T[labels[labels > 0] - 1]
        values = np.zeros((*labels.shape, len(self.series)), np.float32, order="F")
        values[labels > 0] = signals + _NOISE * random.standard_normal(signals.shape, np.float32)
        return cube_of(SpatialImage(values, self.grid().affine), labels > 0, size, np.asarray)
