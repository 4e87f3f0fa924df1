"""Whether the rows of a cohort's files are frames or regions, where the cohort shows it."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from fmri_cli.core.errors import UserError
from fmri_cli.data.matrices import Matrix

_SCANS, _SIZE = 60, 60  # a sample of this many scans, cut to this many rows and columns, is enough
_CLEAR = 5  # standard errors
_FACTOR = 5


def region_axis(matrices: Sequence[Matrix]) -> int:
    """The axis along which the files whose format leaves it open have their regions. No label is used."""
    for evidence in (_by_structure, _by_sizes, _by_names, _by_certain_files):
        if (axis := evidence(matrices)) is not None:
            return axis
    (rows, columns), _ = Counter(matrix.values.shape for matrix in matrices).most_common(1)[0]
    raise UserError(
        f"The series have {rows} rows and {columns} columns, and do not show which are the frames. Add "
        f"data.rows=frames if there are {columns} regions, or data.rows=regions if there are {rows}."
    )


def _by_structure(matrices: Sequence[Matrix]) -> int | None:
    """Which regions go together is alike in everybody. Which frames do depends only on their distance."""
    arrays = [matrix.values for matrix in matrices if not matrix.certain]
    arrays = arrays[:: -(-len(arrays) // _SCANS)]
    rows, columns = (min(_SIZE, int(np.quantile([a.shape[axis] for a in arrays], 0.2))) for axis in (0, 1))
    sample = [a[:rows, :columns] for a in arrays if len(a) >= rows and a.shape[1] >= columns]
    if len(sample) < 4 or min(rows, columns) < 4:
        return None
    stack = np.nan_to_num(np.array(sample, dtype=np.float64))
    stack -= stack.mean(axis=1, keepdims=True)
    stack -= stack.mean(axis=2, keepdims=True)
    (of_rows, row_error), (of_columns, column_error) = _shared(stack), _shared(stack.swapaxes(1, 2))
    if of_rows > max(_CLEAR * row_error, _FACTOR * (max(of_columns, 0) + column_error)):
        return 0
    if of_columns > max(_CLEAR * column_error, _FACTOR * (max(of_rows, 0) + row_error)):
        return 1
    return None


def _shared(stack: np.ndarray) -> tuple[float, float]:
    """What scans share of their rows' correlations, beyond the rows' distance; and its standard error."""
    unit = stack / np.maximum(np.linalg.norm(stack, axis=2, keepdims=True), 1e-30)
    correlations = unit @ unit.swapaxes(1, 2)
    diagonals = [np.diagonal(correlations, lag, 1, 2) for lag in range(1, stack.shape[1] - 1)]
    rest = np.hstack([diagonal - diagonal.mean(axis=1, keepdims=True) for diagonal in diagonals])
    products = (rest @ rest.T)[np.triu_indices(len(rest), 1)] / rest.shape[1]
    return products.mean(), products.std() / np.sqrt(len(products))


def _by_names(matrices: Sequence[Matrix]) -> int | None:
    named = {matrix.region_axis for matrix in matrices if not matrix.certain}
    return _only([axis in named for axis in (0, 1)])


def _by_certain_files(matrices: Sequence[Matrix]) -> int | None:
    """Images and CIFTI files in the cohort give the number of regions."""
    counts = {matrix.values.shape[1] for matrix in matrices if matrix.certain}
    return _only([all(m.values.shape[axis] in counts for m in matrices if not m.certain) for axis in (0, 1)])


def _by_sizes(matrices: Sequence[Matrix]) -> int | None:
    """Scans differ in length. An odd one or two prove nothing, as they could have lost a region."""
    shapes = [matrix.values.shape for matrix in matrices if not matrix.certain]
    odd = [len(shapes) - max(Counter(sizes).values()) for sizes in zip(*shapes, strict=True)]
    return _only([odd[1 - axis] > max(2, len(shapes) / 5, 3 * odd[axis]) for axis in (0, 1)])


def _only(fits: list[bool]) -> int | None:
    return fits.index(True) if sum(fits) == 1 else None
