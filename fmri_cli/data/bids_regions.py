"""Names, networks and centres for the columns of a pipeline's series."""

import re
from contextlib import suppress
from pathlib import Path

import pandas as pd

from fmri_cli.core.cache import Cache
from fmri_cli.core.errors import UserError
from fmri_cli.data.atlases import Atlas, known_regions
from fmri_cli.data.bids_files import BidsFile, pipeline_of
from fmri_cli.data.limits import MAX_SERIES_BYTES
from fmri_cli.data.memo import content_of
from fmri_cli.data.regions import numbered, read_regions, regions_named
from fmri_cli.data.series import DamagedFile, parse_matrix


def standard_name(label: str) -> str:
    """Our name for a pipeline's atlas, where it is surely the same one; HALFpipe's schaefer400 is not."""
    size, networks = re.search(r"(\d00|1000)Parcels", label), re.search(r"(17|7)Networks", label)
    return (
        f"schaefer{size[1]}_{networks[1]}" if label.startswith("Schaefer2018") and size and networks else ""
    )


def series_regions(
    file: BidsFile, names: Path | None, root: Path, cache: Cache | None
) -> pd.DataFrame | None:
    """From `names`, else the atlas that the pipeline saved, else a standard one, else the file's header."""
    header: tuple[str, ...] = ()
    width = None
    with suppress(DamagedFile):  # reported when the series are read
        matrix = parse_matrix(content_of(file.path, MAX_SERIES_BYTES))
        header, width = matrix.names, matrix.values.shape[1]
    if names:
        table = _without_background(read_regions(names))
        if width is not None and len(table) != width:
            raise UserError(f"{names} names {len(table)} regions, and {file.path} has {width}.")
        return table
    label = file.entities["atlas"]
    table = _saved(pipeline_of(file.folder), label, cache)
    table = known_regions(standard_name(label), root, cache) if table is None else table
    if not header:
        return table
    if table is not None and "name" in table and sorted(table["name"].fillna("")) == sorted(set(header)):
        return numbered(table.set_index("name").loc[list(header)].reset_index())
    return regions_named(header)


def _saved(pipeline: Path, label: str, cache: Cache | None) -> pd.DataFrame | None:
    """XCP-D copies each atlas into its output."""
    places = (pipeline, pipeline / "atlases", pipeline / "atlases" / f"atlas-{label}")
    for place in filter(Path.is_dir, places):
        files = (BidsFile.of(place, path.name) for path in sorted(place.glob("*_dseg.*")))
        own = [file for file in files if file.entities.get("atlas") == label]
        names = [file.path for file in own if file.ending == "tsv"]
        images = [file.path for file in own if file.ending in ("nii", "nii.gz")]
        if names:
            with suppress(UserError, OSError):  # a run needs no names
                table = _without_background(read_regions(names[0]))
                with suppress(UserError):
                    placed = Atlas(label, "labels", images[0], names[0]).regions(cache) if images else table
                    return placed if len(placed) == len(table) else table
                return table
    return None


def _without_background(table: pd.DataFrame) -> pd.DataFrame:
    table = numbered(table)
    return table[table["id"] != "0"].reset_index(drop=True)
