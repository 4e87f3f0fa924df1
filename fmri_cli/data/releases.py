"""What the adapters of public releases share: finding files, region tables, and keeping slow listings."""

import functools
import json
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

import numpy as np
import pandas as pd
from pydantic import AfterValidator, Field, PrivateAttr

from fmri_cli.core.cache import Arrays, Cache
from fmri_cli.core.errors import UserError, some
from fmri_cli.core.hashing import digest
from fmri_cli.core.progress import Progress
from fmri_cli.core.settings import ONE_OR_LIST
from fmri_cli.data.atlases import download_atlas, known_regions, standard_atlas
from fmri_cli.data.exclusions import damaged
from fmri_cli.data.series import DamagedFile, stamp
from fmri_cli.data.source import Source

T = TypeVar("T")
OneOrMore = Annotated[
    tuple[T, ...],
    ONE_OR_LIST,
    AfterValidator(lambda values: tuple(dict.fromkeys(values))),
    Field(min_length=1),
]


class Release(Source):
    _cache: Cache | None = PrivateAttr(None)

    def with_cache(self, cache: Cache) -> Self:
        copy = self.model_copy()
        copy._cache = cache
        return copy

    def remember(self, files: Iterable[Path], settings: Any, make: Callable[[], T]) -> T:
        """`make()`, which JSON must hold. Made again when the files, the settings or the code change."""
        try:
            key = digest(_code_version(), settings, list(map(stamp, files)))
        except DamagedFile:  # `make` reports it
            return make()

        def encoded() -> Arrays:
            return {"json": np.frombuffer(json.dumps(make()).encode(), np.uint8)}

        return json.loads((self._cache.get(key, encoded) if self._cache else encoded())["json"].tobytes())

    def region_table(self, name: str) -> pd.DataFrame | None:
        """A standard atlas's regions, if its files are at hand."""
        atlas = standard_atlas(name, self.root)
        if not (atlas and atlas.present):
            return None

        def columns() -> dict[str, list] | None:
            table = known_regions(name, self.root)
            return None if table is None else table.to_dict("list")

        found = self.remember(filter(None, (atlas.path, atlas.names)), ["regions", name], columns)
        return pd.DataFrame(found) if found else None

    def fetch_atlases(self, names: Iterable[str], url: str | None, key: str, progress: Progress) -> None:
        for name in names:
            try:
                download_atlas(name, self.root, url, progress, key)
            except UserError as error:
                progress.note(f"The regions of {name} will go by number. {error}")

    def report_damage(self, scans: pd.DataFrame, causes: Mapping[str, tuple[Path, str]]) -> pd.DataFrame:
        """Treat bad motion files as `data.damaged` treats series. `causes` is by scan."""
        bad = scans["scan"].isin(list(causes)) & (scans["reason"] == "")
        if bad.any() and self.damaged == "stop":
            lines = ["{}: {}".format(*causes[scan]) for scan in scans.loc[bad, "scan"]]
            raise UserError(
                f"{len(lines)} of the motion files cannot be used. Get them again, or leave their scans out "
                "with data.damaged=exclude.\n  " + some(lines, 1000, "\n  ")
            )
        return damaged(scans, {scan: cause for scan, (_, cause) in causes.items()})


@functools.cache
def _code_version() -> str:
    return digest(*(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))


def walk(*folders: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder and its files' names, shallowest first. Follows links; skips what is hidden or locked."""
    seen = set()
    for top in folders:
        queue = deque([top])
        while queue:
            folder, names = queue.popleft(), []
            with suppress(OSError):
                if (identity := ((status := folder.stat()).st_dev, status.st_ino)) in seen:
                    continue
                seen.add(identity)
                for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
                    if not entry.name.startswith((".", "~$", "__MACOSX")):
                        if entry.is_dir():
                            queue.append(folder / entry.name)
                        else:
                            names.append(entry.name)
            yield folder, names
