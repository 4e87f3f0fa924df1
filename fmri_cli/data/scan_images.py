"""A cohort's 4D images. Nothing is downloaded or read until a model asks for them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from fmri_cli.core.cache import Cache, Mapped
from fmri_cli.core.errors import UserError, some
from fmri_cli.core.hashing import code_version, digest
from fmri_cli.core.parallel import thread_map
from fmri_cli.core.progress import Progress
from fmri_cli.data.cubes import Grid, resample
from fmri_cli.data.download import announce_size, download_missing
from fmri_cli.data.image_origins import ImageAtlas, ImageOrigin
from fmri_cli.data.images import IMAGE_CODE
from fmri_cli.data.series import DamagedFile, Download

_CODE = (*IMAGE_CODE, "data/scan_images.py", "data/image_origins.py", "data/synthetic_images.py")


@dataclass(frozen=True)
class Cube:
    """One scan, resampled."""

    frames: Mapped  # float16 (frames, size, size, size)
    digest: str
    grid: Grid  # of the image that it came from


@dataclass(frozen=True)
class ScanImages:
    """Everything is by scan name, so a cohort of some of the scans, or of their segments, can share it."""

    origins: Mapping[str, ImageOrigin]
    frames: Mapping[str, int]  # of the scans' series
    find_atlas: Callable[[], ImageAtlas]
    cache: Cache
    progress: Progress
    _cubes: dict[tuple[str, int], Cube] = field(default_factory=dict, init=False, repr=False)
    _announced: set[str] = field(default_factory=set, init=False, repr=False)

    @cached_property
    def atlas(self) -> ImageAtlas:
        return self.find_atlas()

    @property
    def regions(self) -> pd.DataFrame:
        """One row for each of `region_maps`."""
        return self.atlas.regions

    def announce(self, scans: Iterable[str]) -> None:
        """Say how much must be downloaded for these scans, unless that was said before."""
        new = [scan for scan in dict.fromkeys(scans) if scan not in self._announced]
        announce_size({file.path: file.url for file in self._downloads(new)}, self.progress)
        self._announced.update(new)

    def cubes(self, scans: Iterable[str], size: int) -> dict[str, Cube]:
        """Download, resample and check these scans' images, unless that was done before."""
        scans = list(dict.fromkeys(scans))
        if new := [scan for scan in scans if (scan, size) not in self._cubes]:
            self.announce(new)
            if files := self._downloads(new):
                download_missing({file.path: file.url for file in files}, files[0].check, self.progress)
            self._resample(new, size)
        return {scan: self._cubes[scan, size] for scan in scans}

    def region_maps(self, grid: Grid, size: int) -> np.ndarray:
        """The atlas on the cubes of such images, `(regions, size, size, size)`. A map adds up to 1, or 0."""

        def make() -> dict[str, np.ndarray]:
            maps = np.concatenate([resample(piece, grid, size) for piece in self.atlas.maps(grid)])
            if not maps.any():
                raise UserError("No region of the atlas lies in the images, so their spaces differ.")
            return {"maps": maps / maps.sum(axis=(1, 2, 3), keepdims=True).clip(min=1e-30)}

        key = digest(code_version(*_CODE), self.atlas.version(), grid.shape, grid.flat_affine, size)
        return self.cache.get(key, make)["maps"]

    def _downloads(self, scans: list[str]) -> list[Download]:
        return [file for scan in scans for file in self.origins[scan].downloads]

    def _resample(self, scans: list[str], size: int) -> None:
        def make(scan: str) -> Cube | DamagedFile:
            origin = self.origins[scan]
            try:
                frames = self.cache.mapped(
                    digest(code_version(*_CODE), origin.version(), size), lambda: origin.cube(size)
                )
                if len(frames.values) != self.frames[scan]:
                    return DamagedFile(
                        f"it has {len(frames.values)} frames, and the scan's series has {self.frames[scan]}"
                    )
                return Cube(frames, digest(frames.values), origin.grid())
            except DamagedFile as error:
                return error.with_traceback(None)  # or the image would stay in memory

        damaged = {}
        with (self.progress if len(scans) > 1 else Progress()).task("Reading images", len(scans)) as advance:
            for scan, result in zip(scans, thread_map(make, scans), strict=True):
                if isinstance(result, Cube):
                    self._cubes[scan, size] = result
                else:
                    damaged[scan] = f"{self.origins[scan].where}: {result}"
                advance(1)
        if damaged:
            downloaded = all(self.origins[scan].downloads for scan in damaged)
            raise UserError(
                f"{len(damaged)} of the images cannot be used. "
                f"{'Delete them to download them again' if downloaded else 'Repair them'}, "
                "or leave their people out with data.people.\n  " + some(damaged.values(), 1000, "\n  ")
            )
        if len(scans) > 1:
            self._remark_on([cube for (_, side), cube in self._cubes.items() if side == size], size)

    def _remark_on(self, cubes: list[Cube], size: int) -> None:
        bounds = np.stack([grid.bounds for grid in {cube.grid for cube in cubes}])
        if (apart := np.ptp(bounds, axis=0).max()) > np.ptp(bounds[0], axis=0).min() / size / 2:
            self.progress.note(
                f"The images' fields of view differ by up to {apart:.0f} mm, so a voxel of their cubes is "
                "not the same place in all. That can give a site away: resample them to one grid."
            )
        if held := sum(cube.frames.values.nbytes for cube in cubes if not cube.frames.path):
            self.progress.note(
                f"{held / 1e9:.2g} GB of resampled images are not in the cache, and stay in memory. "
                "See cache and cache_gb."
            )
