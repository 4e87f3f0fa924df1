"""Opening NIfTI images. What a header claims is checked before any voxel is read."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from isal import igzip

from fmri_cli.data.limits import MAX_ATLAS_VALUES, MAX_FRAMES, MAX_VOXELS, MIN_FRAMES
from fmri_cli.data.matrices import DamagedFile
from fmri_cli.data.memo import stamp
from fmri_cli.data.series import GZIP_ERRORS

_BEST_COMPRESSION = 1032  # that gzip can reach
_SECONDS = {"sec": 1, "msec": 1e-3, "usec": 1e-6}


@contextmanager
def open_image(path: Path) -> Iterator[Any]:
    """Voxels are read lazily, so damage may only show inside the block."""
    from nibabel import Nifti1Image, Nifti2Image
    from nibabel.arrayproxy import ArrayProxy
    from nibabel.spatialimages import HeaderDataError
    from nibabel.wrapstruct import WrapStructError

    logging.getLogger("nibabel.global").setLevel(logging.CRITICAL)  # it would name no file
    errors: Any = (*GZIP_ERRORS, HeaderDataError, WrapStructError, ValueError, OverflowError)
    size, packed = stamp(path)[1], path.name.lower().endswith(".gz")
    try:
        # One stream for all reads, or each block of frames would unpack the file from its start.
        with igzip.open(path) if packed else path.open("rb") as stream:
            start = stream.read(Nifti2Image.header_class.sizeof_hdr)
            kind: Any = Nifti2Image if start[4:8] == b"n+2\0" else Nifti1Image
            header = kind.header_class(start[: kind.header_class.sizeof_hdr])
            _check_header(header, size * (_BEST_COMPRESSION if packed else 1))
            yield kind(ArrayProxy(stream, header, mmap=False), header.get_best_affine(), header)
            stream.read(1)  # after the last voxel, this makes gzip compare its checksum
    except errors as error:
        cause = getattr(error, "strerror", None) or "it is not a whole NIfTI image"
        raise DamagedFile(cause) from None


def _check_header(header: Any, most_bytes: int) -> None:
    shape, kind, start = header.get_data_shape(), header.get_data_dtype(), header.get_data_offset()
    if len(shape) < 3 or min(shape) < 1 or math.prod(shape[:3]) > MAX_VOXELS:
        raise DamagedFile(f"it has the shape {shape}, and a volume has 3 axes and 1 to {MAX_VOXELS:,} voxels")
    if kind.kind not in "fiu":
        raise DamagedFile(f"it holds values of type {kind}, and not real numbers")
    if not header.single_vox_offset <= start <= most_bytes - math.prod(shape) * kind.itemsize:
        raise ValueError("its voxels are not in the file")
    with np.errstate(all="ignore"):
        affine = header.get_best_affine()
        if not (np.isfinite(affine).all() and np.linalg.cond(affine[:3, :3]) < 1e6):
            raise DamagedFile("its header gives its voxels no extent in space")


def check_scan(image: Any) -> None:
    if image.ndim != 4:
        raise DamagedFile(
            f"it has the shape {image.shape}, and a scan has three axes of space and one of time"
        )
    if not MIN_FRAMES <= image.shape[3] <= MAX_FRAMES:
        raise DamagedFile(f"it has {image.shape[3]:,} frames; the limits are {MIN_FRAMES} to {MAX_FRAMES:,}")
    if not (image.header["sform_code"] or image.header["qform_code"]):
        raise DamagedFile("its header does not say where its voxels lie, so left and right are unknown")


def volumes_of(image: Any) -> np.ndarray:
    """An atlas or a mask as float32 `(x, y, z, volumes)`, with zeros for missing values."""
    if image.ndim > 4:
        raise DamagedFile(f"it has {image.ndim} axes, and may have 3 or 4")
    if math.prod(image.shape) > MAX_ATLAS_VALUES:
        raise DamagedFile(f"it holds more than {MAX_ATLAS_VALUES:,} values, which is the limit")
    with np.errstate(all="ignore"):
        values = np.asarray(image.dataobj).astype(np.float32)
    return np.nan_to_num(values, copy=False, posinf=0, neginf=0).reshape(*image.shape[:3], -1)


def count_frames(path: Path) -> int:
    with open_image(path) as image:
        check_scan(image)
        return int(image.shape[3])


def repetition_time(path: Path) -> float | None:
    """In seconds, if the image's header states it with its unit."""
    try:
        with open_image(path) as image:
            step, unit = float(image.header["pixdim"][4]), image.header.get_xyzt_units()[1]
    except (DamagedFile, KeyError):  # reported when the image is read
        return None
    seconds = round(step * _SECONDS.get(unit, 0), 6)
    return seconds if 0 < seconds < math.inf else None
