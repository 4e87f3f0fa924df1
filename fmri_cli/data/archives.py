"""Reading files out of a tar archive. Nothing is unpacked to disk, so no member can be written anywhere."""

import re
import tarfile
import threading
from collections.abc import Iterator
from pathlib import Path

from isal import igzip, isal_zlib

from fmri_cli.core.errors import UserError

# The largest real archive has about 2,500 members of under 1 MB each.
MAX_UNPACKED_BYTES = 8_000_000_000
MAX_MEMBER_BYTES = 100_000_000
MAX_MEMBERS = 100_000


class Archive:
    """The regular files whose names hold `pattern`. All are read in one pass, on first use."""

    def __init__(self, path: Path, pattern: re.Pattern[str]) -> None:
        self.path = path
        self._pattern = pattern
        self._contents: dict[str, bytes] | None = None
        self._lock = threading.Lock()

    def contents(self) -> dict[str, bytes]:
        with self._lock:
            if self._contents is None:
                try:
                    self._contents = dict(self._read())
                except (tarfile.TarError, EOFError, isal_zlib.IsalError, igzip.BadGzipFile) as error:  # type: ignore[misc]
                    raise UserError(
                        f"{self.path} is cut off, damaged or not a tar archive ({error}). Download it again."
                    ) from None
            return self._contents

    def _read(self) -> Iterator[tuple[str, bytes]]:
        with self.path.open("rb") as raw:
            # Browsers unpack the gzip layer, and may keep the name.
            file = igzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
            with tarfile.open(fileobj=file, mode="r:", tarinfo=_Header) as archive:
                total = 0
                for count, member in enumerate(archive, 1):
                    total += member.size
                    if total > MAX_UNPACKED_BYTES or member.size > MAX_MEMBER_BYTES or count > MAX_MEMBERS:
                        raise _too_large(self.path)
                    if member.name.startswith("/") or ".." in re.split(r"[/\\]", member.name):
                        raise UserError(
                            f"{self.path} is not the release: its member {member.name!r} lies outside it."
                        )
                    wanted = member.isfile() and self._pattern.search(member.name)
                    if wanted and (content := archive.extractfile(member)):
                        yield member.name, content.read()
            # tarfile takes a cut between two members for the end. Reading on also checks gzip's checksum.
            if not file.read(MAX_MEMBER_BYTES).startswith(bytes(tarfile.BLOCKSIZE)):
                raise EOFError("it has no end mark")


class _Header(tarfile.TarInfo):
    """Long names and extended headers are read whole before their member is seen, so check them here."""

    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        if not 0 <= self.size <= MAX_MEMBER_BYTES:
            raise _too_large(archive.name)
        return super()._proc_member(archive)  # type: ignore[misc]


def _too_large(path: object) -> UserError:
    return UserError(
        f"{path} is too large when unpacked. The limits are {MAX_UNPACKED_BYTES / 1e9:g} GB in all, "
        f"{MAX_MEMBER_BYTES / 1e6:g} MB a file and {MAX_MEMBERS:,} files."
    )
