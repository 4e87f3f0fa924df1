"""The inputs that come from a scan's 4D image, resampled to a cube of S voxels a side.

| Name          | Shape per scan |                                                                     |
|---------------|----------------|---------------------------------------------------------------------|
| `volumes`     | `(T, S, S, S)` | each voxel z-scored over the whole scan; zeros pad to the longest   |
| `region_maps` | `(N, S, S, S)` | each voxel's weight in each region's mean; N is 0 without an atlas  |
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from fmri_cli.core.cache import Cache, Mapped
from fmri_cli.core.errors import UserError, some
from fmri_cli.core.hashing import digest
from fmri_cli.core.progress import Progress
from fmri_cli.core.settings import Settings
from fmri_cli.data.cohort import Cohort
from fmri_cli.data.scan_images import ScanImages
from fmri_cli.features.scans import Rows

NAMES = ("volumes", "region_maps")


class Volumes(Settings):
    size: Annotated[int, Field(ge=4, le=128)]
    regions: Literal["latent", "atlas"]

    def check(self, cohort: Cohort) -> None:
        """Refuse a cohort that has no images, and say how large their download is."""
        _images(cohort).announce(cohort.scans["scan"])

    def fetch(self, cohort: Cohort) -> int:
        """Download and resample all that these inputs need. Returns the bytes that it takes in the cache."""
        return self._region_maps(cohort).nbytes + self._clips(cohort).nbytes

    def fingerprint(self, cohort: Cohort) -> str:
        """A hash of the resampled images and the atlas. This is where they are downloaded and read."""
        maps = self._region_maps(cohort)
        cubes = _images(cohort).cubes(cohort.scans["scan"], self.size)
        return digest([cube.digest for cube in cubes.values()], maps.values.numpy(), maps.index.numpy())

    def compute(
        self, cohort: Cohort, device: torch.device, cache: Cache, progress: Progress
    ) -> dict[str, Rows]:
        """Both inputs, on the host. The cohort's images have their own cache and progress."""
        return {"region_maps": self._region_maps(cohort), "volumes": self._clips(cohort)}

    def _clips(self, cohort: Cohort) -> "Clips":
        scans = cohort.scans
        cubes = _images(cohort).cubes(scans["scan"], self.size)
        numbers = scans["scan"].map({scan: number for number, scan in enumerate(cubes)})
        spans = np.column_stack([numbers, scans.get("start", np.zeros(len(scans))), scans["frames"]])
        return Clips([cube.frames for cube in cubes.values()], spans.astype(np.int64))

    def _region_maps(self, cohort: Cohort) -> "Gathered":
        images, scans = _images(cohort), cohort.scans["scan"]
        if self.regions == "latent":
            return Gathered(torch.empty(1, 0, *[self.size] * 3), torch.zeros(len(scans), dtype=torch.int64))
        cubes = images.cubes(scans, self.size)
        grids = {grid: index for index, grid in enumerate(dict.fromkeys(c.grid for c in cubes.values()))}
        maps = np.stack([images.region_maps(grid, self.size) for grid in grids])
        return Gathered(torch.from_numpy(maps), torch.tensor([grids[cubes[scan].grid] for scan in scans]))


def _images(cohort: Cohort) -> ScanImages:
    scans = cohort.scans["scan"].drop_duplicates()
    lacking = scans[~scans.isin(list(cohort.images.origins))] if cohort.images else scans
    if cohort.images and lacking.empty:
        return cohort.images
    which = "these data have" if len(lacking) == len(scans) else f"for {some(lacking)} there are"
    raise UserError(
        f"This model needs each scan's 4D image, and {which} only region series. Images come from "
        "data=abide1 (a large download), data=table with NIfTI files in its path column, data=bids on "
        "fMRIPrep's folder, or data=synthetic. For region series, choose another model."
    )


@dataclass(frozen=True, eq=False)
class Clips:
    """Rows that are stretches of frames. They are read from the scans' own files, batch by batch."""

    scans: Sequence[Mapped]
    spans: np.ndarray  # (rows, 3): the scan, the first frame and the number of frames
    device = torch.device("cpu")

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.spans), int(self.spans[:, 2].max()), *self.scans[0].values.shape[1:]

    @property
    def nbytes(self) -> int:
        return sum(scan.values.nbytes for scan in self.scans)

    def index_select(self, dim: int, index: Tensor, /) -> Tensor:
        batch = np.zeros((len(index), *self.shape[1:]), np.float16)
        for clip, (scan, start, frames) in zip(batch, self.spans[index.numpy()], strict=True):
            clip[:frames] = self.scans[scan].values[start : start + frames]
        return torch.from_numpy(batch)

    def to(self, device: torch.device, /) -> Rows:
        return self if device.type == "cpu" else self.gathered(device)

    def gathered(self, device: torch.device) -> "Gathered":
        """The same rows from one tensor that has every frame once, and then a blank one."""
        firsts = np.cumsum([0, *(len(scan.values) for scan in self.scans)])
        frames = torch.zeros(firsts[-1] + 1, *self.shape[2:], dtype=torch.float16, device=device)
        for scan, first in zip(self.scans, firsts, strict=False):
            frames[first : first + len(scan.values)] = torch.from_numpy(scan.values)
        (scans, starts, lengths), steps = self.spans.T[..., None], np.arange(self.shape[1])
        index = np.where(steps < lengths, firsts[scans] + starts + steps, firsts[-1])
        return Gathered(frames, torch.from_numpy(index).to(device))


@dataclass(frozen=True, eq=False)
class Gathered:
    """`values[index]`, of which only the rows asked for are ever made."""

    values: Tensor
    index: Tensor

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.index.shape, *self.values.shape[1:]

    @property
    def device(self) -> torch.device:
        return self.values.device

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + self.index.nbytes

    def index_select(self, dim: int, index: Tensor, /) -> Tensor:
        if len(self.values) == 1:  # one grid for all scans, as is usual
            return self.values[0].expand(len(index), *self.shape[1:])
        return self.values[self.index[index]]

    def to(self, device: torch.device, /) -> "Gathered":
        return Gathered(self.values.to(device), self.index.to(device))
