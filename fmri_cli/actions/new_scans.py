"""Reading scans for a run that is already trained: its atlas, its classes, and who among them it knows."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pandas as pd

from fmri_cli.core.cache import Cache
from fmri_cli.core.errors import UserError, some
from fmri_cli.core.progress import Progress
from fmri_cli.data.cohort import Cohort
from fmri_cli.data.external import in_both, region_mismatch
from fmri_cli.data.loading import load_cohort
from fmri_cli.data.sheets import Sheet
from fmri_cli.data.source import UNNAMED, Source
from fmri_cli.data.table import Table
from fmri_cli.data.text import fold
from fmri_cli.training.seen import Seen

Regions = Mapping[str, pd.DataFrame]


class OneScan(Table):
    """`path` is the scan itself, and its name is the person's id."""

    def _sheet(self, path: Path, no_header: str) -> Sheet:
        person = Path(path.name.removesuffix(".gz")).stem
        return Sheet(str(path), pd.DataFrame({"person": [person], "path": [path.name]}))


def load_new(source: Source, regions: Regions, cache: Cache, progress: Progress) -> Cohort:
    """The source's scans. What a few of them cannot show is settled by the run."""

    def load(**keys: object) -> Cohort:
        return load_new(source.model_copy(update=keys), regions, cache, Progress())

    try:
        return load_cohort(source, cache, progress, need_labels=False)
    except UserError as error:
        if undecided := re.search(r"data\.positive=(.*) or data\.positive=", str(error)):
            return load(positive=undecided[1])  # the run's own order of classes is what counts
        if "data.rows=frames" not in str(error):
            raise
        sizes, fitting = {len(table) for table in regions.values()}, []
        for rows in ("frames", "regions"):
            with suppress(UserError):
                found = load(rows=rows, max_dead=1, frames=None).regions
                fitting += [rows] * (sizes <= {len(table) for table in found.values()})
        if len(fitting) > 1:
            raise
        return load(rows=(*fitting, "frames")[0])


def in_atlases(cohort: Cohort, regions: Regions, progress: Progress) -> Cohort:
    """With just the run's atlases, under its names and in its order. Stops unless they are the same."""
    by_name = {fold(atlas): atlas for atlas in cohort.series}
    series = {}
    for position, (atlas, ours) in enumerate(regions.items()):
        other = by_name.get(fold(atlas), list(cohort.series)[position % len(cohort.series)])
        problem = region_mismatch(atlas, ours, other, cohort.regions[other])
        if problem is not None or len(cohort.series) < len(regions):
            raise UserError(
                f"The run reads {_describe(regions)}, and these scans have {_describe(cohort.regions)}."
                f"{problem or ''} They need the same atlas: see data.atlas."
            )
        if UNNAMED in (atlas, other) and not ("name" in ours and "name" in cohort.regions[other]):
            progress.note(
                f"Only the number of regions could be checked. Be sure that they are the run's {len(ours)}, "
                "in the same order."
            )
        series[atlas] = cohort.series[other]
    return replace(cohort, series=series, regions=regions)


def in_classes(cohort: Cohort, classes: Sequence[str], meanings: Mapping[str, str]) -> Cohort:
    """With labels spelled as the run spells them. Any other label stays as it is, and is not scored."""
    spelling = {fold(name): name for name in classes}
    if unknown := [name for name in meanings.values() if fold(name) not in spelling]:
        raise UserError(f"labels names {some(unknown)}, but the run's classes are {some(classes, 10)}.")
    spelling |= {fold(label): spelling[fold(name)] for label, name in meanings.items()}
    labels = cohort.scans["label"].map(lambda label: spelling.get(fold(label), label), na_action="ignore")
    return replace(cohort, scans=cohort.scans.assign(label=labels), classes=tuple(classes))


def already_met(
    cohort: Cohort, seen: Seen, trained_on: Sequence[frozenset[str]], shared_ids: bool
) -> list[set[str]]:
    """For each fit, the cohort's people that it was trained on, and the others of their `cv.group`."""
    copies = seen.copies(cohort)
    new = cohort.listed.assign(digest=cohort.listed["digest"].map(lambda own: copies.get(own, own)))
    anybody = in_both(seen.listed, new, shared_ids)  # as a rule nobody, which settles it for every fit
    found: dict[frozenset[str], set[str]] = {}
    for people in set(trained_on):
        old = seen.listed.assign(included=seen.listed["included"] & seen.listed["person"].isin(people))
        found[people] = in_both(old, new, shared_ids) if anybody else set()
        if shared_ids and seen.group in new and seen.group != "site":
            related = new[seen.group].isin(old.loc[old["included"], seen.group].dropna())
            found[people].update(new.loc[related, "person"])
    return [found[people] for people in trained_on]


def _describe(regions: Regions) -> str:
    return some(f"{atlas} ({len(table)} regions)" for atlas, table in regions.items())
