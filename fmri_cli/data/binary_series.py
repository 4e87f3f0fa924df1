"""Series as `.npy`, `.mat` or CIFTI `.ptseries.nii`. Sizes are checked first, and nothing is unpickled."""

import io
import logging
import warnings
from collections.abc import Mapping

import numpy as np

from fmri_cli.core.errors import some
from fmri_cli.data.matrices import DamagedFile, Matrix, check_size

_DPABI = "ROISignals"
_NUMERIC = ("double", "single", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")


def parse_binary(content: bytes, variable: str | None) -> Matrix | None:
    """None if the content starts like none of the formats. `variable` chooses among a .mat file's."""
    try:
        if content.startswith(b"\x93NUMPY"):
            return _npy(content)
        if content.startswith(b"MATLAB 7.3"):
            return _mat_hdf5(content, variable)
        if content.startswith(b"MATLAB") and b"\0" in content[:132]:
            return _mat(content, variable)
        if content[4:8] == b"n+2\0":
            return _cifti(content)
    except (DamagedFile, ImportError):
        raise
    except Exception as error:  # on damaged content, these libraries raise nearly every kind of error
        cause = str(error).partition("\n")[0][:100] or type(error).__name__
        raise DamagedFile(f"it is cut off or damaged ({cause})") from None
    return None


def _check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        raise DamagedFile(f"it holds an array of shape {shape}, and a series has two axes")
    check_size(shape)


def _real(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind not in "fiu":
        raise DamagedFile(f"it holds values of type {values.dtype}, and not real numbers")
    return values


def _npy(content: bytes) -> Matrix:
    file, npy = io.BytesIO(content), np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, kind = read_header(file)
    if kind.hasobject:
        raise DamagedFile("it holds pickled Python objects, which are never loaded; save an array of numbers")
    _real(np.empty(0, kind))
    _check_shape(shape)
    return Matrix(np.load(io.BytesIO(content), allow_pickle=False))


def _choose(shapes: Mapping[str, tuple[int, ...]], variable: str | None) -> str:
    """The variable that holds the series."""
    matrices = [name for name, shape in shapes.items() if len(shape) > 1 and sorted(shape)[-2] > 1]
    if not matrices:
        raise DamagedFile("none of its variables is a matrix of numbers")
    name = variable or (matrices[0] if len(matrices) == 1 else _DPABI)
    if name not in matrices:
        raise DamagedFile(f"its matrices are {some(matrices)}; name the series with data.variable")
    _check_shape(shapes[name])
    return name


def _named(variable: str, values: np.ndarray) -> Matrix:
    return Matrix(values, region_axis=1 if variable == _DPABI else None)


def _mat(content: bytes, variable: str | None) -> Matrix:
    from scipy.io import loadmat, whosmat

    listed = whosmat(io.BytesIO(content))
    name = _choose({name: shape for name, shape, kind in listed if kind in _NUMERIC}, variable)
    values = loadmat(io.BytesIO(content), variable_names=[name])[name]
    return _named(name, _real(values))


def _mat_hdf5(content: bytes, variable: str | None) -> Matrix:
    import h5py

    with h5py.File(io.BytesIO(content)) as file:
        # Links, and data kept elsewhere, would read files that the user never named.
        own = {name: file[name] for name in file if isinstance(file.get(name, getlink=True), h5py.HardLink)}
        shapes = {
            name: item.shape
            for name, item in own.items()
            if isinstance(item, h5py.Dataset) and item.dtype.kind in "fiu"
            if not item.external and not item.is_virtual
        }
        name = _choose(shapes, variable)
        return _named(name, own[name][()].T)  # MATLAB's order is by column


def _cifti(content: bytes) -> Matrix:
    from nibabel import cifti2

    logging.getLogger("nibabel.global").setLevel(logging.ERROR)  # or each file's unused voxel size is logged
    with warnings.catch_warnings(action="ignore"):
        image = cifti2.Cifti2Image.from_bytes(content)
    _check_shape(image.shape)
    axes = [image.header.get_axis(index) for index in range(2)]
    kinds = [type(axis) for axis in axes]
    if set(kinds) != {cifti2.SeriesAxis, cifti2.ParcelsAxis}:
        raise DamagedFile("it is a CIFTI file, but not a series of parcels (.ptseries.nii)")
    parcels = kinds.index(cifti2.ParcelsAxis)
    values = np.asarray(image.dataobj)
    return Matrix(
        _real(values if parcels else values.T), tuple(map(str, axes[parcels].name)), 1, certain=True
    )
