"""Going through a tree of folders."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

from fmri_cli.core.errors import UserError
from fmri_cli.data.limits import MAX_FOLDERS


def walk(
    *tops: Path, enter: Callable[[str, int], bool] = lambda name, depth: True, strict: bool = False
) -> Iterator[tuple[Path, list[str]]]:
    """Each folder once, shallowest first, with its files' names. What is hidden is skipped.

    Links are followed, as cohorts are often put together from them; a dangling one counts as a file.
    A folder that cannot be listed is passed over, unless `strict`.
    """
    seen = set()
    for top in tops:
        queue = deque([(top, 1)])
        while queue:
            folder, depth = queue.popleft()
            try:
                if (identity := ((status := folder.stat()).st_dev, status.st_ino)) in seen:
                    continue
                seen.add(identity)
                with os.scandir(folder) as entries:
                    found = sorted((entry.name, _is_folder(entry)) for entry in entries)
            except OSError as error:
                if strict:
                    raise UserError(f"{folder} cannot be listed: {error.strerror}.") from None
                continue
            if len(seen) > MAX_FOLDERS:
                raise UserError(f"{top} holds more than {MAX_FOLDERS:,} folders, which is the limit.")
            found = [entry for entry in found if not entry[0].startswith((".", "~$", "__MACOSX"))]
            queue += [(folder / name, depth + 1) for name, inner in found if inner and enter(name, depth)]
            yield folder, [name for name, inner in found if not inner]


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a loop of links
        return False
