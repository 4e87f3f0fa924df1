"""Region tables from files of names.

A region table has one row per column of the series: `id` (text) and, where known, `name`, `network` and
the centre `x`, `y`, `z` in millimetres.
"""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from fmri_cli.core.errors import UserError, some
from fmri_cli.data.limits import MAX_REGIONS
from fmri_cli.data.sheet_rows import read_rows
from fmri_cli.data.sheets import NoHeader, Sheet, read_sheet

XYZ = ["x", "y", "z"]
_ID = ("id", "index", "roi number", "roi label", "number", "roi")
_NAME = ("name", "roi name", "region", "label")
_NETWORK = ("network", "net name", "network label")
_HEADINGS = (*_ID, *_NAME, *_NETWORK, *XYZ)


def read_regions(path: Path) -> pd.DataFrame:
    """A sheet with headings, lines of a label and a name, or one name a line. It may lack `id`."""
    try:
        return _from_sheet(read_sheet(path, _HEADINGS))
    except NoHeader:
        rows = [row[0].split() if len(row) == 1 and row[0][0].isdigit() else row for row in read_rows(path)]
    ids = pd.to_numeric(pd.Series([row[0] if len(row) > 1 else "" for row in rows]), errors="coerce")
    labelled = (ids % 1 == 0).to_numpy()
    if not labelled.any():
        return _with_networks(pd.DataFrame({"name": [" ".join(row) for row in rows]}))
    title = labelled.argmax()
    if odd := [" ".join(row) for row, fine in zip(rows[title:], labelled[title:], strict=True) if not fine]:
        raise UserError(f"{path} has lines of a label and a name, but also {some(map(repr, odd))}.")
    # Numbers after the name are the colours of a look-up table.
    names = [", ".join([row[1], *(cell for cell in row[2:] if not cell.isdecimal())]) for row in rows[title:]]
    return _with_networks(pd.DataFrame({"id": [str(int(label)) for label in ids[title:]], "name": names}))


def read_centres(path: Path) -> pd.DataFrame:
    """The regions of an atlas of spheres."""
    try:
        sheet = read_sheet(path, _HEADINGS)
    except NoHeader:
        raise UserError(f"{path} needs the headings x, y and z: the spheres' centres in mm.") from None
    for axis in XYZ:
        cells = sheet.table[sheet.require(axis, advice="An atlas of spheres needs x, y and z, in mm.")]
        sheet.refuse(cells, sheet.numbers(axis).isna(), "must be a number")
    if not 2 <= len(sheet.table) <= MAX_REGIONS:
        raise UserError(f"{path} has {len(sheet.table):,} spheres, and an atlas needs 2 to {MAX_REGIONS:,}.")
    return numbered(_from_sheet(sheet))


def numbered(table: pd.DataFrame) -> pd.DataFrame:
    """With ids from 1, unless it has its own."""
    ids = table["id"] if "id" in table else [str(row + 1) for row in range(len(table))]
    return table.assign(id=ids).filter(["id", "name", "network", *XYZ])


def regions_named(names: Sequence[str]) -> pd.DataFrame:
    """The region table of series whose columns have these names."""
    return numbered(_with_networks(pd.DataFrame({"name": list(names)})))


def with_names(regions: pd.DataFrame, path: Path, *, by_id: bool) -> pd.DataFrame:
    """Add a file's names to the regions found in an image. Centres that the file states are preferred."""
    names = read_regions(path)
    if by_id and "id" in names:
        names = names.drop_duplicates("id").set_index("id")
        if regions["id"].isin(names.index).mean() < 0.5:
            raise UserError(f"{path} does not name the labels of the atlas image: their ids differ.")
        names = names.reindex(regions["id"]).reset_index(drop=True)
    elif len(names) != len(regions):
        raise UserError(f"{path} has {len(names)} names, and the atlas has {len(regions)} regions.")
    return numbered(names.assign(id=regions["id"]).combine_first(regions))


def _from_sheet(sheet: Sheet) -> pd.DataFrame:
    table = pd.DataFrame(
        {"id": sheet.words(*_ID), "name": sheet.text(*_NAME), "network": sheet.text(*_NETWORK)}
        | {axis: sheet.numbers(axis) for axis in XYZ}
    )
    table["id"] = table["id"].map(lambda text: text.lstrip("0") or "0", na_action="ignore")
    if table["name"].isna().all():  # Craddock's tables give overlaps: ["Precuneus_L": 0.71]["Cuneus_L": 0.2]
        table["name"] = sheet.text("aal").str.extract(r'^\["(?!None")([^"]+)":')[0]
    return _with_networks(table.dropna(axis=1, how="all").reset_index(drop=True))


def _with_networks(table: pd.DataFrame) -> pd.DataFrame:
    """Schaefer's parcels carry their network in their name: `7Networks_LH_Vis_1`, or `LH_Vis_1`."""
    if "name" in table and "network" not in table:
        networks = table["name"].astype(str).str.extract(r"(?:^|Networks_)[LR]H_([A-Za-z]+)_")[0]
        if networks.notna().any():
            return table.assign(network=networks)
    return table
