"""From the voxels of one 4D image to region series, by nilearn. Imported only when the cache lacks them."""

import math
import threading
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from nibabel import Nifti1Image
from nibabel.affines import apply_affine
from nilearn.image import resample_img
from nilearn.image.resampling import BoundingBoxError
from nilearn.maskers import NiftiSpheresMasker
from nilearn.regions import img_to_signals_labels, img_to_signals_maps
from scipy.spatial import KDTree

from fmri_cli.data.atlases import Parcellation, open_image, reading
from fmri_cli.data.cubes import Grid, blocks
from fmri_cli.data.regions import XYZ
from fmri_cli.data.series import DamagedFile

# The voxels that are used, the regions that have any, and a function from `(voxels, frames)` to their series.
Plan = tuple[np.ndarray, np.ndarray, Callable[[np.ndarray], np.ndarray]]
_RESAMPLING = threading.Lock()


def extract(image: Any, mask: Path | None, parcellation: Parcellation) -> np.ndarray:
    """`(frames, regions)`. A region that the image does not cover keeps its column, as zeros."""
    inside = usable_voxels(image, mask)
    if parcellation.atlas.kind == "spheres":
        voxels, columns, reduce = _spheres(inside, image.affine, parcellation)
    else:
        values = atlas_on_grid(parcellation, Grid.of(image))
        plan = _maps if parcellation.atlas.kind == "maps" else _labels
        voxels, columns, reduce = plan(inside, values, parcellation)
    if not len(columns):
        raise DamagedFile(f"no region of {parcellation.atlas.name} lies in it, so their spaces differ")

    used = np.empty((voxels.sum(), image.shape[3]), dtype=np.float32)
    for frames in blocks(image.shape):
        used[:, frames] = image.dataobj[..., frames][voxels]
    if not np.isfinite(used).all():
        raise DamagedFile("it has missing or infinite values in some frames")
    series = np.zeros((image.shape[3], len(parcellation.regions)), dtype=np.float32)
    series[:, columns] = reduce(used)
    return series


def usable_voxels(image: Any, mask: Path | None) -> np.ndarray:
    inside = np.isfinite(image.dataobj[..., 0])  # SPM writes NaN outside the brain
    if mask:
        try:
            with open_image(mask) as brain:
                inside &= _on_grid(brain, Grid.of(image), "nearest").any(axis=3)
        except DamagedFile as error:
            raise DamagedFile(f"its brain mask {mask.name} cannot be used: {error}") from None
    return inside


def atlas_on_grid(parcellation: Parcellation, grid: Grid) -> np.ndarray:
    with _RESAMPLING:  # one thread does it for all
        return _atlas_on_grid(parcellation, grid)


@lru_cache(maxsize=2)
def _atlas_on_grid(parcellation: Parcellation, grid: Grid) -> np.ndarray:
    atlas = parcellation.atlas
    with reading(atlas.path), open_image(atlas.path) as image:
        return _on_grid(image, grid, "nearest" if atlas.kind == "labels" else "linear")


def _on_grid(image: Any, grid: Grid, interpolation: str) -> np.ndarray:
    """An image's volumes, `(x, y, z, volumes)`, on another grid."""
    shape, affine = grid.shape, grid.affine
    values = np.nan_to_num(image.get_fdata(dtype=np.float32)).reshape(*image.shape[:3], -1)
    if values.shape[:3] == shape and np.allclose(image.affine, affine, atol=1e-3):
        return values
    try:
        resampled = resample_img(Nifti1Image(values, image.affine), affine, shape, interpolation)
    except BoundingBoxError:
        return np.zeros((*shape, values.shape[3]), dtype=np.float32)
    return np.asarray(resampled.dataobj)


def _packed(values: np.ndarray) -> Nifti1Image:
    """`(voxels, ...)` as one square slice, filled up with zeros. This spares nilearn the background."""
    side = math.isqrt(len(values)) + 1
    square = np.zeros((side * side, *values.shape[1:]), values.dtype)
    square[: len(values)] = values
    return Nifti1Image(square.reshape(side, side, 1, *values.shape[1:]), np.eye(4))


def _labels(inside: np.ndarray, labels: np.ndarray, parcellation: Parcellation) -> Plan:
    voxels = inside & (labels[..., 0] != 0)
    row = labels[voxels, 0].round().astype(np.int32)
    columns = pd.Index(parcellation.regions["id"]).get_indexer(np.unique(row).astype(str))
    return voxels, columns, lambda used: img_to_signals_labels(_packed(used), _packed(row))[0]


def _maps(inside: np.ndarray, maps: np.ndarray, parcellation: Parcellation) -> Plan:
    voxels = inside & maps.any(axis=3)
    columns = np.flatnonzero(maps[voxels].any(axis=0))
    row = maps[voxels][:, columns].astype(np.float64)

    def reduce(used: np.ndarray) -> np.ndarray:
        series = img_to_signals_maps(_packed(used), _packed(row))[0]
        # The maps are fitted together, so one over constant voxels would get its neighbours' signals.
        return series * row[np.ptp(used, axis=1) > 0].any(axis=0)

    return voxels, columns, reduce


def _spheres(inside: np.ndarray, affine: np.ndarray, parcellation: Parcellation) -> Plan:
    centres, radius = parcellation.regions[XYZ].to_numpy(float), parcellation.radius
    where = np.argwhere(inside)
    members = KDTree(apply_affine(affine, where), balanced_tree=False).query_ball_point(centres, radius)
    columns = np.flatnonzero([len(found) for found in members])
    voxels = np.zeros_like(inside)
    voxels[tuple(where[np.concatenate(members).astype(int)].T)] = True

    def reduce(used: np.ndarray) -> np.ndarray:
        mask = Nifti1Image(voxels.astype(np.uint8), affine)
        masker = NiftiSpheresMasker(
            centres[columns], radius, mask, allow_overlap=True, standardize=None, reports=False
        ).fit()
        pieces = []
        for frames in blocks((*voxels.shape, used.shape[1])):
            block = np.zeros((*voxels.shape, used[:, frames].shape[1]), dtype=np.float32)
            block[voxels] = used[:, frames]
            pieces.append(masker.transform(Nifti1Image(block, affine)))
        return np.vstack(pieces)

    return voxels, columns, reduce
