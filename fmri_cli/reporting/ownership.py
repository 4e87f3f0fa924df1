"""No action writes over what something else has made."""

import json
from collections.abc import Iterable
from pathlib import Path

from fmri_cli.core.errors import UserError, some


def check_ours(folder: Path, record: str, identity: str, files: Iterable[str]) -> None:
    """Refuse a folder that holds a run or any of `files` (patterns), unless its `record` has this identity.

    Whoever passes writes the record, a JSON file, before anything else.
    """
    try:
        ours = json.loads((folder / record).read_bytes())["identity"] == identity
    except (OSError, ValueError, KeyError, TypeError):
        ours = False
    taken = sorted({found.name for pattern in (record, "run.json", *files) for found in folder.glob(pattern)})
    if taken and not ours:
        raise UserError(
            f"{folder} holds files that this command did not make ({some(taken)}). "
            "Choose another out, or move that folder away."
        )
