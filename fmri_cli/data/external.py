"""Joining a training cohort and a test cohort, so that nobody is in both."""

from dataclasses import replace
from itertools import permutations, product
from typing import Literal

import pandas as pd

from fmri_cli.core.errors import UserError, some
from fmri_cli.data.cohort import Cohort
from fmri_cli.data.people import plain_id
from fmri_cli.data.scan_images import ScanImages
from fmri_cli.data.source import EXTERNAL, UNNAMED
from fmri_cli.data.text import fold

PREFIX = "test:"  # for an id that both cohorts use, each for somebody else
# ABIDE II id -> ABIDE I id. These scans were released twice, and their series are alike but not identical.
# Found by the neuroasd project (github.com/aaron-zhlg/neuroasd) from motion traces and connectivity.
RELEASED_TWICE = {
    "29345": "50775",
    "29351": "50778",
    "29352": "50779",
    "29353": "50780",
    "29354": "50781",
    "29355": "50810",
    "29357": "50811",
    "29358": "50783",
    "29360": "50785",
    "29364": "50790",
    "29506": "50509",
}
ABIDE1_ID = r"5[01]\d{3}"
# ABIDE II's longitudinal sites scanned people of these ABIDE I sites again, under their old ids.
_RESCANNED = {"ucla_?long$": r"^ucla(?:_[12])?$", "upsm_?long$": "^pitt$"}


def join(
    train: Cohort, test: Cohort, shared_ids: Literal["auto"] | bool, group: str | None, shuffled: bool
) -> Cohort:
    """One cohort with the column `EXTERNAL`. Whoever is in both stays in training, and is not tested."""
    regions = _same_regions(train, test)
    listed = test.listed.assign(label=test.listed["label"].replace(_same_classes(train, test)))
    simulated = train.simulated or test.simulated
    if shared_ids == "auto":
        shared_ids = not simulated  # every simulation counts from 1
        if shared_ids:
            _check_ids(train.scans, listed[listed["included"]], ["sex"] if shuffled else ["sex", "label"])
    listed = _set_apart(train, listed, shared_ids, group)

    # `_row` is a scan's place among the training series followed by the test series.
    ours = train.listed.assign(_row=pd.Index(train.scans["scan"]).get_indexer(train.listed["scan"]))
    theirs = listed.assign(_row=len(train.scans) + pd.Index(test.scans["scan"]).get_indexer(listed["scan"]))
    kept = theirs["included"]
    theirs["reason"] = theirs["reason"].where(kept, theirs["reason"] + " (test cohort)")
    for column in ("person", "scan"):
        while theirs.loc[kept, column].isin(train.scans[column]).any():
            theirs[column] = theirs[column].mask(kept, PREFIX + theirs[column])
    both = pd.concat([ours.assign(**{EXTERNAL: False}), theirs.assign(**{EXTERNAL: True})], ignore_index=True)
    scans = both[both["included"]].sort_values(["person", "scan"], ignore_index=True)
    rows, series = scans.pop("_row"), {}
    for (atlas, first), second in zip(train.series.items(), test.series.values(), strict=True):
        arrays = [*first, *second]
        series[atlas] = [arrays[row] for row in rows]
    both = both.drop(columns="_row")
    images = _images(train, test, dict(zip(listed["scan"][kept], theirs["scan"][kept], strict=True)))
    return Cohort(both, scans, train.classes, series, simulated, regions, images)


def _images(train: Cohort, test: Cohort, renamed: dict[str, str]) -> ScanImages | None:
    """Both cohorts' images, with the training cohort's atlas. `renamed` has the test scans' new names."""
    if not (ours := train.images):
        return None
    origins, frames = {scan: ours.origins[scan] for scan in ours.frames if scan in ours.origins}, {}
    if theirs := test.images:
        origins |= {new: theirs.origins[old] for old, new in renamed.items() if old in theirs.origins}
        frames = {new: theirs.frames[old] for old, new in renamed.items()}
    return replace(ours, origins=origins, frames={**ours.frames, **frames})


def _set_apart(train: Cohort, test: pd.DataFrame, shared_ids: bool, group: str | None) -> pd.DataFrame:
    """Leave out the test people who are trained on, and those whose `group` is."""
    rules = {"also in the training cohort": in_both(train.listed, test, shared_ids)}
    if shared_ids and group in train.scans and group in test:
        related = test[group].isin(train.scans[group].dropna())
        rules[f"same {group} as somebody in the training cohort"] = set(test.loc[related, "person"])
    counts = []
    for reason, people in rules.items():
        out = test["person"].isin(people) & test["included"]
        test = test.assign(included=test["included"] & ~out, reason=test["reason"].mask(out, reason))
        counts.append(f"{test.loc[out, 'person'].nunique()} x {reason}")
    if absent := [name for name in train.classes if name not in set(test.loc[test["included"], "label"])]:
        raise UserError(
            f"Nobody labelled {' or '.join(absent)} is left to test: {some(counts)}. "
            "If the cohorts only use the same ids for different people, set cv.shared_ids=false."
        )
    return test


def in_both(train: pd.DataFrame, test: pd.DataFrame, shared_ids: bool) -> set[str]:
    """The test people whom any chain of ids and identical series links to somebody who is trained on."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    sides = {"train": train, "test": test}
    links = [(f"train {person}", "trained on") for person in train.loc[train["included"], "person"]]
    known = set(RELEASED_TWICE.values())
    for rescans, first in _RESCANNED.items():
        for (side, table), (other, rest) in permutations(sides.items()):
            people = table.loc[table["site"].str.contains(rescans, case=False, na=False), "person"]
            kept_id = people.map(plain_id).astype(object).str.fullmatch(ABIDE1_ID).astype(bool)
            known.update(people[kept_id].map(plain_id))
            # Under a new id, it could be anybody from that site.
            anybody = rest.loc[rest["site"].str.contains(first, case=False, na=False), "person"]
            links += product(side + " " + people[~kept_id], other + " " + anybody)
    for side, table in sides.items():
        for person, listed_as in zip(table["person"], table["listed_as"], strict=True):
            links.append((f"{side} {person}", f"{side} {listed_as}"))
            name = RELEASED_TWICE.get(plain_id(listed_as), plain_id(listed_as))
            if shared_ids or name in known:
                links.append((f"{side} {person}", f"id {name}"))
        read = table[table["dead_share"] < 1]  # blank scans are alike without being copies
        links += zip(side + " " + read["person"], "series " + read["digest"], strict=True)
    codes, nodes = pd.factorize(pd.Series([node for link in links for node in link]))
    graph = coo_array(([True] * len(links), (codes[::2], codes[1::2])), shape=(len(nodes),) * 2)
    part = dict(zip(nodes, connected_components(graph, directed=False)[1], strict=True))
    return {person for person in test["person"] if part[f"test {person}"] == part["trained on"]}


def _check_ids(train: pd.DataFrame, test: pd.DataFrame, traits: list[str]) -> None:
    """Two labs both count from sub-01. Taking those for the same people would silently shrink the test."""
    ours, theirs = (
        t.assign(id=t["listed_as"].map(plain_id))[["id", "listed_as", *traits]] for t in (train, test)
    )
    pairs = ours.merge(theirs, on="id", suffixes=("", "_test"))
    for trait in traits:
        known = pairs.dropna(subset=[trait, f"{trait}_test"])
        if len(odd := known.loc[known[trait] != known[f"{trait}_test"], "listed_as"].unique()):
            raise UserError(
                f"The training and test cohorts share {pairs['id'].nunique()} ids, but give another {trait} "
                f"for {some(odd)}. Set cv.shared_ids=false if these are different people, "
                "or cv.shared_ids=true to keep them all out of the test."
            )


def _same_classes(train: Cohort, test: Cohort) -> dict[str, str]:
    """The test cohort's classes, as the training cohort spells them."""
    spelling = {name.casefold(): name for name in train.classes}
    if sorted(spelling) != sorted(name.casefold() for name in test.classes):
        raise UserError(
            f"The training cohort's classes are {some(train.classes, 10)}, and the test cohort's are "
            f"{some(test.classes, 10)}. cv=external needs the same classes, by name, in both."
        )
    return {name: spelling[name.casefold()] for name in test.classes}


def _same_regions(train: Cohort, test: Cohort) -> dict[str, pd.DataFrame]:
    """For each atlas, the fuller of the two region tables. Stops unless the columns mean the same."""

    def describe(cohort: Cohort) -> str:
        return some(f"{atlas} ({len(table)} regions)" for atlas, table in cohort.regions.items())

    problem = (
        f"The training cohort's atlas is {describe(train)}, and the test cohort's is {describe(test)}. "
        "cv=external needs the same in both: see data.atlas and cv.test_data.atlas."
    )
    if len(train.regions) != len(test.regions):
        raise UserError(problem)
    regions = {}
    for (atlas, ours), (other, theirs) in zip(train.regions.items(), test.regions.items(), strict=True):
        if (detail := region_mismatch(atlas, ours, other, theirs)) is not None:
            raise UserError(problem + detail)
        regions[atlas] = max(ours, theirs, key=lambda table: table.shape[1])
    return regions


def region_mismatch(atlas: str, ours: pd.DataFrame, other: str, theirs: pd.DataFrame) -> str | None:
    """None if two atlases' regions mean the same. Otherwise, what their names and sizes do not show."""
    named, alike = UNNAMED not in (atlas, other), fold(atlas) == fold(other)
    if len(ours) != len(theirs):
        return ""
    if "name" not in ours or "name" not in theirs:
        return "" if named and not alike else None
    first, second = ([fold(str(name)) for name in table["name"]] for table in (ours, theirs))
    # Under one atlas's name, regions may be spelled in two ways, but not be in two orders.
    if first == second or (named and alike and sorted(first) != sorted(second)):
        return None
    at = next(row for row in range(len(first)) if first[row] != second[row])
    return f" Region {at + 1} is {ours['name'][at]} in one and {theirs['name'][at]} in the other."
