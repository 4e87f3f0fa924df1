"""Series as `.npy`, `.mat` or CIFTI `.ptseries.nii`. Sizes are checked first, and nothing is unpickled."""

import io
import struct
from collections.abc import Mapping
from xml.etree import ElementTree

import numpy as np

from fmri_cli.core.errors import some
from fmri_cli.data import matlab
from fmri_cli.data.limits import MAX_SERIES_BYTES
from fmri_cli.data.matrices import DamagedFile, Matrix, cause_of, check_size

_NIFTI2_HEADER, _CIFTI_EXTENSION = 540, 32
_DPABI = "ROISignals"
_NUMERIC = ("double", "single", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")


def parse_binary(content: bytes, variable: str | None) -> Matrix | None:
    """None if the content starts like none of the formats. `variable` chooses among a .mat file's."""
    try:
        with np.errstate(over="ignore", invalid="ignore"):  # reported later, as infinite or missing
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
        raise DamagedFile(f"it is cut off or damaged ({cause_of(error)})") from None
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
    shape, by_column, kind = read_header(file)
    if kind.hasobject:
        raise DamagedFile("it holds pickled Python objects, which are never loaded; save an array of numbers")
    _real(np.empty(0, kind))
    _check_shape(shape)
    values = np.ndarray(shape, kind, content, file.tell(), order="F" if by_column else "C")
    return Matrix(values.astype(np.float32, order="C"))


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
    found = matlab.variables(content, MAX_SERIES_BYTES)
    name = _choose({name: one.shape for name, one in found.items() if one.kind in _NUMERIC}, variable)
    return _named(name, _real(found[name].load()))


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
    """nibabel's `Cifti2Image` makes an object of every vertex in the header, which takes 30 times as long."""
    from nibabel import Nifti2Header

    header = Nifti2Header(content[:_NIFTI2_HEADER], check=False)
    shape, axes, start = header.get_data_shape()[4:], {}, _NIFTI2_HEADER + 4
    while start + 8 < header.get_data_offset():
        size, code = struct.unpack_from(f"{header.endianness}II", content, start)
        if code == _CIFTI_EXTENSION:
            xml = ElementTree.fromstring(content[start + 8 : start + size].rstrip(b"\0"))
            axes = {axis.get("IndicesMapToDataType"): axis for axis in xml.iterfind("*/MatrixIndicesMap")}
            break
        start += max(size, 16)
    if axes.keys() != {"CIFTI_INDEX_TYPE_SERIES", "CIFTI_INDEX_TYPE_PARCELS"}:
        raise DamagedFile("it is a NIfTI-2 file, but not a series of parcels (.ptseries.nii)")
    _check_shape(shape)
    parcels = axes["CIFTI_INDEX_TYPE_PARCELS"]
    names = tuple(parcel.attrib["Name"] for parcel in parcels.iterfind("Parcel"))
    stored = np.ndarray(shape, header.get_data_dtype(), content, header.get_data_offset(), order="F")
    slope, intercept = header.get_slope_inter()
    values = _real(stored) * np.float64(slope or 1) + (intercept or 0)
    values = values.T if parcels.get("AppliesToMatrixDimension") == "0" else values
    if len(names) != values.shape[1]:
        raise DamagedFile(f"it names {len(names)} parcels, and has values for {values.shape[1]}")
    return Matrix(values, names, 1, certain=True)
