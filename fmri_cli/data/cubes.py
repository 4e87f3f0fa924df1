"""Resampling a 4D image to a small cube that spans its whole field of view.

The cube's axes run to the right, the front and the top, whichever way the file stores them.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fmri_cli.data.matrices import DamagedFile

BLOCK = 2**21  # values read at a time: few enough for the processor's cache, and for memory to be reused
_LEAST_COVER = 0.5  # of a cube's voxel by the brain


@dataclass(frozen=True)
class Grid:
    """Where an image's voxels lie."""

    shape: tuple[int, ...]
    flat_affine: tuple[float, ...]

    @classmethod
    def of(cls, image: Any) -> "Grid":
        return cls(tuple(map(int, image.shape[:3])), tuple(map(float, image.affine.flat)))

    @property
    def affine(self) -> np.ndarray:
        return np.reshape(self.flat_affine, (4, 4))

    @property
    def bounds(self) -> np.ndarray:
        """The lowest and highest x, y and z of the field of view, `(2, 3)`, in millimetres."""
        corners = np.indices((2, 2, 2)).reshape(3, -1).T * self.shape - 0.5
        places = corners @ self.affine[:3, :3].T + self.affine[:3, 3]
        return np.stack([places.min(axis=0), places.max(axis=0)])


def blocks(shape: tuple[int, ...]) -> Iterator[slice]:
    """Pieces of the last axis of an `(x, y, z, volumes)` image."""
    step = max(1, BLOCK // int(np.prod(shape[:3])))
    return (slice(start, start + step) for start in range(0, shape[3], step))


def resample(volumes: np.ndarray, grid: Grid, size: int) -> np.ndarray:
    """From `(x, y, z, volumes)` on `grid` to float32 `(volumes, size, size, size)`."""
    from nibabel.orientations import apply_orientation, io_orientation

    x, y, z = (_weights(length, size) for length in grid.shape)
    values = np.ascontiguousarray(volumes.T, np.float32)  # no copy, as NIfTI stores x fastest
    values = z @ values.reshape(len(values), grid.shape[2], -1)
    values = y @ values.reshape(-1, grid.shape[1], grid.shape[0])
    values = (values.reshape(-1, grid.shape[0]) @ x.T).reshape(-1, size, size, size)
    return np.moveaxis(apply_orientation(values.T, io_orientation(grid.affine)), 3, 0)


def _weights(length: int, size: int) -> np.ndarray:
    """Linear interpolation, `(size, length)`. The kernel widens with the voxels, so nothing is aliased."""
    step = length / size
    distances = np.abs(np.arange(length) + 0.5 - step * (np.arange(size)[:, None] + 0.5))
    weights = np.maximum(0, 1 - distances / max(step, 1))
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def cube_of(
    image: Any, inside: np.ndarray, size: int, clean: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Float16 `(frames, size, size, size)`: each voxel z-scored over time, and zero outside the brain.

    The brain is the voxels `inside` whose signal changes. `clean` does to `(frames, voxels)` what was done
    to the scan's region series.
    """
    grid, pieces, first = Grid.of(image), [], None
    changes = np.zeros_like(inside)
    for frames in blocks(image.shape):
        block = np.array(image.dataobj[..., frames], np.float32, order="F")
        block[~inside] = 0
        if not np.isfinite(block).all():
            raise DamagedFile("it has missing or infinite values in some frames")
        first = block[..., :1].copy() if first is None else first
        block -= first  # or rounding a bright, still voxel would look like a signal
        changes |= block.any(axis=3)
        pieces.append(resample(block, grid, size))
    brain = resample(changes[..., None], grid, size)[0] >= _LEAST_COVER
    if not brain.any():
        raise DamagedFile(f"too few of its voxels change over time to fill one of {size} x {size} x {size}")
    signals = clean(np.concatenate([piece[:, brain] for piece in pieces])).astype(np.float64)
    signals -= signals.mean(axis=0)
    spread = signals.std(axis=0)
    cube = np.zeros((len(signals), size, size, size), np.float16)
    cube[:, brain] = (signals / np.where(spread > 0, spread, 1)).astype(np.float32)
    return cube
