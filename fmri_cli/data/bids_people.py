"""Joining the scans found in a derivatives folder to the rows of a participants sheet."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from fmri_cli.core.errors import UserError, some
from fmri_cli.data.bids_files import BidsFile
from fmri_cli.data.people import plain_id
from fmri_cli.data.text import fold

_SESSION = ("session_id", "session", "ses")


def find_participants(folder: Path) -> Path | None:
    """In the folder, or in the raw dataset whose `derivatives` hold it. Others may be another study's."""
    raw = [above.parent for above in (folder, *folder.parents) if above.name == "derivatives"]
    return next(filter(Path.exists, (place / "participants.tsv" for place in (folder, *raw[:1]))), None)


def with_people(files: Mapping[str, BidsFile], people: pd.DataFrame | None, where: str) -> pd.DataFrame:
    """One row per scan, and one for each of the sheet's people who has none."""
    rows = [
        (f"sub-{file.entities['sub']}", scan, file.entities.get("ses", "")) for scan, file in files.items()
    ]
    scans = pd.DataFrame(sorted(rows), columns=["person", "scan", "_session"])
    scans = scans.assign(_id=scans["person"].map(plain_id), _session=scans["_session"].map(_plain_session))
    if len(alike := scans.loc[scans.groupby("_id")["person"].transform("nunique") > 1, "person"].unique()):
        raise UserError(f"These ids differ only in letter case or leading zeros: {some(alike)}. Rename them.")
    if people is None:
        unknown = dict.fromkeys(("age", "motion", "tr"), float("nan")) | dict.fromkeys(("label", "sex"))
        return scans[["person", "scan"]].assign(site="unknown", reason="", **unknown)

    people = people.drop(columns="scan").assign(_id=people["person"].map(plain_id))
    if not people["_id"].isin(scans["_id"]).any():
        raise UserError(
            f"{where} has none of the people in the folder: it has {some(people['person'], 3)}, "
            f"and the folder has {some(scans['person'].unique(), 3)}."
        )
    people, keys = _one_row_each(people, where)
    found = scans.merge(people.drop(columns="person"), how="left", on=keys)
    found = found.fillna({"site": "unknown", "reason": "not in the participants sheet"})
    without = people[~people["_id"].isin(scans["_id"])].drop_duplicates("_id")
    without = without.assign(scan=without["person"], reason="no matching file in the folder")
    return pd.concat([found, without], ignore_index=True).drop(columns=["_id", "_session"])


def _one_row_each(people: pd.DataFrame, where: str) -> tuple[pd.DataFrame, list[str]]:
    """The rows, and the columns that tell them apart. A sheet may have a row for each session."""
    people, keys = people.drop_duplicates(), ["_id"]
    sessions = [name for name in people if fold(name).replace(" ", "_") in _SESSION]
    if sessions and people["_id"].duplicated().any():
        people = people.assign(_session=people[sessions[0]].fillna("").astype(str).map(_plain_session))
        keys.append("_session")
    if len(twice := people.loc[people.duplicated(keys), "person"].unique()):
        raise UserError(
            f"{where} has differing rows for {some(twice)}. Keep one row per person, "
            "or one per session with a column session_id."
        )
    return people, keys


def _plain_session(label: str) -> str:
    return plain_id(fold(label).removeprefix("ses-"))
