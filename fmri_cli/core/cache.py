"""Arrays that are costly to make, one checksummed file each, shared by any number of processes."""

import errno
import os
import random
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from fmri_cli.core.files import PARTIAL, atomic, remove
from fmri_cli.core.hashing import digest
from fmri_cli.core.progress import Progress

Arrays = dict[str, np.ndarray]
_CHECKSUM_LENGTH = len(digest())
_Entry = tuple[int, int, str]  # when it was last used, its size and its path
_ABANDONED = 3600  # seconds
_FOLDERS, _SAMPLED, _TELLING_SAMPLE = 256, 16, 100
_AFTER_TRIMMING, _ROOMY = 0.8, 0.9  # shares of the limit. The gap spares the next runs a look at every entry
_noting = threading.Lock()
_unwritable: set[Path] = set()  # said once in a process, however many runs it makes


@dataclass(frozen=True, eq=False)
class Mapped:
    """An array that lies at the end of the file at `path` or, without one, in memory."""

    values: np.ndarray
    path: Path | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process maps the file for itself."""
        if self.path and self.path.exists():
            return _map, (self.path, self.values.dtype, self.values.shape)
        return Mapped, (self.values,)


def _map(path: Path, dtype: np.dtype, shape: tuple[int, ...]) -> Mapped:
    import torch  # numpy would keep each file open, and a process may only have about a thousand

    content = torch.from_file(str(path), size=path.stat().st_size, dtype=torch.uint8).numpy()
    return Mapped(content[-dtype.itemsize * int(np.prod(shape)) :].view(dtype).reshape(shape), path)


class Cache:
    """Never needed for a result: a damaged entry is made again, and an unwritable folder is only slower."""

    def __init__(self, folder: Path, limit_bytes: float, progress: Progress) -> None:
        self._folder = folder / "arrays"
        self._limit_bytes = limit_bytes
        self._progress = progress
        self._written = self._trimmed = 0
        self._stored: list[Path] = []
        self._writable = True

    def get(self, key: str, make: Callable[[], Arrays]) -> Arrays:
        """The arrays stored under `key`, a digest of everything that they depend on."""
        path = self._path(key)
        with suppress(OSError), path.open("rb") as file:
            checksum, content = file.read(_CHECKSUM_LENGTH), file.read()
            if checksum == digest(key, content).encode():
                with suppress(OSError):
                    os.utime(path)  # `trim` drops what was used longest ago
                return safetensors.numpy.load(content)
        arrays = {name: np.ascontiguousarray(array) for name, array in make().items()}
        if self._writable and self._written < self._limit_bytes:
            self._store(path, key, safetensors.numpy.save(arrays))
        return arrays

    def mapped(self, key: str, make: Callable[[], np.ndarray]) -> Mapped:
        """One large array, as by `get`, but left on disk for the system to page in and to share."""
        values = self.get(key, lambda: {"values": make()})["values"]
        with suppress(OSError, RuntimeError, ValueError):
            found = _map(self._path(key).absolute(), values.dtype, values.shape)
            # A damaged entry is still there if it could not be replaced.
            if np.array_equal(found.values.view(np.uint8), values.view(np.uint8)):
                return found
        return Mapped(values)

    def _path(self, key: str) -> Path:
        return self._folder / key[:2] / f"{key}.entry"

    def _store(self, path: Path, key: str, content: bytes) -> None:
        try:
            with atomic(path, sync=False, tidy=False) as file:  # `trim` tidies
                file.write(digest(key, content).encode())
                file.write(content)
            self._written += len(content)
            self._stored.append(path)
        except OSError as error:
            self._writable = False
            if error.errno in (errno.ENOSPC, errno.EDQUOT):  # the results may need the same disk
                remove(*self._stored)
            with _noting:
                is_new = (folder := self._folder.absolute()) not in _unwritable
                _unwritable.add(folder)
            if is_new:
                self._progress.note(f"Going on without the cache at {self._folder}: {error.strerror}.")

    def trim(self) -> None:
        """If the cache has outgrown its limit, delete the entries used longest ago."""
        added, self._trimmed = self._written - self._trimmed, self._written
        if not added:
            return
        # Keys spread evenly over the folders, so a few of them show that a large cache has room.
        folders = random.Random().sample(range(_FOLDERS), _FOLDERS)
        entries = self._entries(folders[:_SAMPLED])
        estimate = _size(entries) * _FOLDERS / _SAMPLED + added
        if len(entries) >= _TELLING_SAMPLE and estimate < _ROOMY * self._limit_bytes:
            return
        entries += self._entries(folders[_SAMPLED:])
        if (total := _size(entries)) > self._limit_bytes:
            for _, size, path in sorted(entries):
                if total <= _AFTER_TRIMMING * self._limit_bytes:
                    break
                remove(Path(path))
                total -= size

    def _entries(self, folders: list[int]) -> list[_Entry]:
        """What killed writers have left in these folders is deleted on the way."""
        entries = []
        for number in folders:
            with suppress(OSError), os.scandir(self._folder / f"{number:02x}") as files:
                for file in files:
                    with suppress(OSError):  # another process may be trimming too
                        status = file.stat()
                        if file.name.endswith(".entry"):
                            entries.append((status.st_mtime_ns, status.st_size, file.path))
                        elif PARTIAL.fullmatch(file.name) and time.time() - status.st_mtime > _ABANDONED:
                            remove(Path(file.path))
        return entries


def _size(entries: list[_Entry]) -> int:
    return sum(size for _, size, _ in entries)
