"""The file of ids named by `data.people`."""

from collections.abc import Iterable
from pathlib import Path

from fmri_cli.core.errors import UserError, some
from fmri_cli.data.sheet_rows import read_rows
from fmri_cli.data.sheets import PERSON, NoHeader, read_sheet
from fmri_cli.data.text import fold


def read_people(path: Path, known: Iterable[str], key: str = "data.people") -> set[str]:
    """The listed people, as the source spells them. An id that the source lacks is an error."""
    known = set(known)
    try:
        try:
            ids = list(filter(None, (sheet := read_sheet(path, PERSON)).table[sheet.require(*PERSON)]))
        except NoHeader:
            cells = [cell for row in read_rows(path) for cell in row]
            ids = [name for cell in cells for name in ([cell] if cell in known else cell.split())]
    except UserError as error:
        raise UserError(f"{key}: {error}") from None
    return set(match_ids(ids, known, f"{key}: {path}").values())


def match_ids(ids: Iterable[str], known: Iterable[str], where: str) -> dict[str, str]:
    """Each id as the source spells it. Matches exactly, else as `plain_id` does."""
    exact = set(known)
    alike: dict[str, list[str]] = {}
    for person in exact:
        alike.setdefault(plain_id(person), []).append(person)
    matches = {name: [name] if name in exact else alike.get(plain_id(name), []) for name in ids}
    if unknown := [name for name, found in matches.items() if len(found) != 1]:
        raise UserError(f"{where} names people that the dataset does not have: {some(unknown)}.")
    return {name: found[0] for name, found in matches.items()}


def plain_id(person: str) -> str:
    """An id without what typing and spreadsheets change: letter case, `sub-`, leading zeros and `.0`."""
    return fold(person).removeprefix("sub-").removesuffix(".0").lstrip("0")
