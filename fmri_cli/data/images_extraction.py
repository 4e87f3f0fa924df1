"""From the voxels of one 4D image to region series, as nilearn's maskers make them.

A few frames are read at a time, and are reduced at once, so a scan is never in memory whole.
"""

import functools
import gc
import importlib
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from fmri_cli.data.atlases import Parcellation, reading
from fmri_cli.data.cubes import Grid, blocks
from fmri_cli.data.matrices import DamagedFile
from fmri_cli.data.nifti import open_image, volumes_of
from fmri_cli.data.regions import XYZ

_IMPORTING, _RESAMPLING = threading.Lock(), threading.Lock()


@functools.cache
def slow_module(name: str) -> ModuleType:
    """A module that imports nilearn, whose circular imports can fail in several threads at once."""
    with _IMPORTING:
        module = importlib.import_module(name)
    # nilearn collects garbage at each look at an image. Going through torch's objects every time would
    # take longer than the extraction, and on one core.
    gc.freeze()
    return module


def extract(image: Any, mask: Path | None, parcellation: Parcellation) -> np.ndarray:
    """`(frames, regions)`. A region that the image does not cover keeps its column, as zeros."""
    grid, kind = Grid.of(image), parcellation.atlas.kind
    with np.errstate(over="ignore", invalid="ignore"):  # reported below
        inside = usable_voxels(image, mask).ravel("F")  # voxels are numbered as NIfTI stores them
        if kind == "maps":
            maps = atlas_on_grid(parcellation, grid).reshape(len(inside), -1, order="F")
            covered, found = _fit_maps(image, maps, inside)
        else:
            members = [voxels[inside[voxels]] for voxels in region_voxels(parcellation, grid)]
            covered, found = _average(image, members)
    if not covered.any():
        raise DamagedFile(f"no region of {parcellation.atlas.name} lies in it, so their spaces differ")
    if not np.isfinite(found).all():
        raise DamagedFile("it has missing or infinite values in some frames")
    series = np.zeros((image.shape[3], len(covered)))
    series[:, covered] = found
    return series


def _frames(image: Any, voxels: np.ndarray) -> Iterator[np.ndarray]:
    """Pieces of `(frames, voxels)`."""
    for frames in blocks(image.shape):
        block = image.dataobj[..., frames].T
        yield block.reshape(len(block), -1).take(voxels, axis=1)


def _average(image: Any, members: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Which regions have voxels, and the means of those."""
    sizes = np.array(list(map(len, members)))
    starts = (sizes.cumsum() - sizes)[sizes > 0]
    pieces = _frames(image, np.concatenate(members))
    sums = [np.add.reduceat(piece, starts, axis=1, dtype=np.float64) for piece in pieces]
    return sizes > 0, np.vstack(sums) / sizes[sizes > 0]


def _fit_maps(image: Any, maps: np.ndarray, inside: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which maps have voxels, and the weights with which those fit each frame by least squares."""
    voxels = np.flatnonzero(inside & maps.any(axis=1))
    covered = np.asarray(maps[voxels].any(axis=0))
    design = maps[voxels][:, covered].astype(np.float64)
    products, first, changes = [], None, np.zeros(len(voxels), bool)
    for piece in _frames(image, voxels):
        first = piece[0] if first is None else first
        changes |= (piece != first).any(axis=0)
        products.append(piece @ design)
    series = np.vstack(products) @ np.linalg.pinv(design.T @ design, hermitian=True)
    # The maps are fitted together, so one over constant voxels would get its neighbours' signals.
    return covered, series * design[changes].any(axis=0)


def usable_voxels(image: Any, mask: Path | None) -> np.ndarray:
    inside = np.isfinite(image.dataobj[..., 0])  # SPM writes NaN outside the brain
    if mask:
        try:
            with open_image(mask) as brain:
                if brain.shape[3:] not in ((), (1,)):
                    raise DamagedFile(f"it has the shape {brain.shape}, and a mask is one volume")
                inside &= _on_grid(brain, Grid.of(image), "nearest")[..., 0] != 0
        except DamagedFile as error:
            raise DamagedFile(f"its brain mask {mask.name} cannot be used: {error}") from None
    return inside


@functools.lru_cache(maxsize=8)
def region_voxels(parcellation: Parcellation, grid: Grid) -> list[np.ndarray]:
    """The numbers of the voxels in each label or sphere."""
    if parcellation.atlas.kind == "labels":
        labels = atlas_on_grid(parcellation, grid).ravel("F").round()
        order, ids = np.argsort(labels, kind="stable"), parcellation.regions["id"].to_numpy(float)
        return [
            order[start:stop] for start, stop in np.searchsorted(labels[order], ids[:, None] + [-0.5, 0.5])
        ]
    from scipy.spatial import KDTree

    places = np.indices(grid.shape).T.reshape(-1, 3) @ grid.affine[:3, :3].T + grid.affine[:3, 3]
    centres = parcellation.regions[XYZ].to_numpy(float)
    found = KDTree(places, balanced_tree=False).query_ball_point(centres, parcellation.radius)
    return [np.array(voxels, int) for voxels in found]


def atlas_on_grid(parcellation: Parcellation, grid: Grid) -> np.ndarray:
    with _RESAMPLING:  # one thread does it for all
        return _atlas_on_grid(parcellation, grid)


@functools.lru_cache(maxsize=2)
def _atlas_on_grid(parcellation: Parcellation, grid: Grid) -> np.ndarray:
    atlas = parcellation.atlas
    with reading(atlas.path), open_image(atlas.path) as image:
        return np.asfortranarray(_on_grid(image, grid, "nearest" if atlas.kind == "labels" else "linear"))


def _on_grid(image: Any, grid: Grid, interpolation: str) -> np.ndarray:
    """An image's volumes, `(x, y, z, volumes)`, on another grid."""
    values = volumes_of(image)
    if values.shape[:3] == grid.shape and np.allclose(image.affine, grid.affine, atol=1e-3):
        return values
    from nibabel import Nifti1Image

    resampling = slow_module("nilearn.image.resampling")
    try:
        moved = resampling.resample_img(
            Nifti1Image(values, image.affine), grid.affine, grid.shape, interpolation
        )
    except resampling.BoundingBoxError:
        return np.zeros((*grid.shape, values.shape[3]), dtype=np.float32)
    return np.asarray(moved.dataobj)
