"""MATLAB's version 5 to 7 files. SciPy reads them, but trusts their sizes and crashes on a wrong type."""

import io
import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from isal import isal_zlib

from fmri_cli.data.matrices import DamagedFile, check_bytes

_HEADER = 128
_MATRIX, _COMPRESSED = 14, 15  # types of element
_VALUES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
_CELL, _STRUCT, _CHAR, _NUMERIC = 1, 2, 4, range(6, 16)  # classes of matrix
_COMPLEX = 0x800
_MAX_ELEMENTS = 100_000
_BLANKS = 1_000  # MATLAB may store no values for a text of blanks


@dataclass(frozen=True)
class Variable:
    name: str
    shape: tuple[int, ...]
    kind: str  # MATLAB's class
    file: bytes  # an uncompressed file that holds nothing else

    def load(self, **options: Any) -> Any:
        from scipy.io import loadmat

        _check(memoryview(self.file)[_HEADER + 8 :], _order(self.file), iter(range(_MAX_ELEMENTS)))
        return loadmat(io.BytesIO(self.file), **options)[self.name]


def variables(content: bytes, most: int) -> dict[str, Variable]:
    """Unpacks `most` bytes at most. Damaged content raises nearly any kind of error."""
    from scipy.io import whosmat

    found: dict[str, Variable] = {}
    order, total = _order(content), 0
    for number, (kind, data) in enumerate(_elements(memoryview(content)[_HEADER:], order)):
        if number == _MAX_ELEMENTS:
            raise DamagedFile(f"it has more than {_MAX_ELEMENTS:,} variables, which is the limit")
        stream = isal_zlib.decompressobj() if kind == _COMPRESSED else None
        tag = stream.decompress(data, 8) if stream else struct.pack(f"{order}II", kind, len(data))
        (size,) = struct.unpack_from(f"{order}I", tag, 4)
        check_bytes(total := total + size, most)
        body = stream.decompress(stream.unconsumed_tail, size + 1) if stream else data
        if len(body) != size or (stream and not stream.eof):  # only at its end is the checksum compared
            raise ValueError("a variable is incomplete")
        (_, flags), *_ = islice(_elements(memoryview(body), order), 3)  # with the shape and the name
        if len(flags) != 8:
            raise ValueError("a variable has no header")
        file = b"".join((content[:_HEADER], tag, body))
        found |= {name: Variable(name, shape, of, file) for name, shape, of in whosmat(io.BytesIO(file))}
    return found


def _order(content: bytes) -> str:
    return "<" if content[_HEADER - 2 : _HEADER] == b"IM" else ">"


def _elements(data: memoryview, order: str) -> Iterator[tuple[int, memoryview]]:
    start = 0
    while start < len(data):
        kind, size = struct.unpack_from(f"{order}II", data, start)
        if kind >> 16:  # up to four bytes share their tag's eight
            yield kind & 0xFFFF, data[start + 4 : start + 4 + min(kind >> 16, 4)]
            start += 8
        elif start + 8 + size > len(data):
            raise ValueError("a variable is incomplete")
        else:
            yield kind, data[start + 8 : start + 8 + size]
            start += 8 + size + (0 if kind == _COMPRESSED else -size % 8)


def _check(matrix: memoryview, order: str, allowance: Iterator[int]) -> None:
    """A matrix must have just the parts that SciPy will read: flags, shape, name, and then its values."""
    parts = []
    for part in _elements(matrix, order):
        if next(allowance, None) is None:
            raise DamagedFile(f"a variable has more than {_MAX_ELEMENTS:,} parts, which is the limit")
        parts.append(part)
    if not parts:
        return
    (_, flags), (_, shape), _, *rest = parts
    flags_word, _ = struct.unpack(f"{order}II", flags)
    count, kind = math.prod(struct.unpack(f"{order}{len(shape[:128]) // 4}I", shape)), flags_word & 0xFF
    fields = 1
    if kind == _STRUCT:
        (_, longest), (_, names), *rest = rest
        fields = len(names) // struct.unpack(f"{order}I", longest)[0]
    if kind in (_CELL, _STRUCT):
        fits = count <= _MAX_ELEMENTS and count * fields == len(rest)
        fits = fits and all(type_ == _MATRIX for type_, _ in rest)
    else:
        fits = len(rest) == 1 + bool(flags_word & _COMPLEX) and (kind == _CHAR or kind in _NUMERIC)
        fits = fits and all(type_ in _VALUES and count <= len(values) + _BLANKS for type_, values in rest)
    if not fits:
        raise ValueError("a variable's parts do not fit its header")
    for type_, inner in rest:
        if type_ == _MATRIX:
            _check(inner, order, allowance)
