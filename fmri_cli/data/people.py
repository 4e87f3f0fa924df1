"""The file of ids named by `data.people`."""

import re
from collections.abc import Iterable
from pathlib import Path

from fmri_cli.core.errors import UserError, some

_HEADINGS = {"person", "id", "sub_id", "subject", "participant_id"}


def read_people(path: Path, known: Iterable[str]) -> set[str]:
    """The listed people, as the source spells them. An id that the source lacks is an error."""
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise UserError(f"data.people: {path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    rows = [[cell.strip().strip('"') for cell in re.split(r"[,;\t]", line)] for line in lines]
    rows = [row for row in rows if any(row) and not row[0].startswith("#")]
    for number, row in enumerate(rows):
        if columns := [index for index, cell in enumerate(row) if cell.lower() in _HEADINGS]:
            rows = [row[columns[0] : columns[0] + 1] for row in rows[number + 1 :]]
            break
    return match_ids([cell for row in rows for cell in row if cell], known, f"data.people: {path}")


def match_ids(ids: Iterable[str], known: Iterable[str], where: str) -> set[str]:
    """Match exactly, else without the leading zeros that spreadsheets drop."""
    exact = set(known)
    unpadded: dict[str, list[str]] = {}
    for person in exact:
        unpadded.setdefault(person.lstrip("0"), []).append(person)
    matches = {name: [name] if name in exact else unpadded.get(name.lstrip("0"), []) for name in ids}
    if unknown := [name for name, found in matches.items() if len(found) != 1]:
        raise UserError(f"{where} names people that the dataset does not have: {some(unknown)}.")
    return {found[0] for found in matches.values()}
