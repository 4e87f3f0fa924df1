"""Joining a training cohort and a test cohort, so that nobody is in both."""

import re
from dataclasses import replace
from typing import Literal

import pandas as pd

from fmri_cli.core.errors import UserError, some
from fmri_cli.data.cohort import Cohort

EXTERNAL = "in_test_cohort"  # the column that tells the two apart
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


def join(
    train: Cohort, test: Cohort, shared_ids: Literal["auto"] | bool, group: str | None, shuffled: bool
) -> Cohort:
    """One cohort with the column `EXTERNAL`. Whoever is in both stays in training, and is not tested."""
    _check_regions(train, test)
    listed = test.listed.assign(label=test.listed["label"].replace(_same_classes(train, test)))
    if shared_ids == "auto":
        shared_ids = not (train.simulated or test.simulated)  # every simulation counts from 1
        if shared_ids:
            _check_ids(train.people, listed[listed["included"]], ["sex"] if shuffled else ["sex", "label"])

    shared = listed["person"].isin(_in_both(train.listed, listed, shared_ids))
    listed = _leave_out(listed, shared, "also in the training cohort")
    if shared_ids and group in train.scans and group in listed:
        related = listed.loc[listed[group].isin(train.scans[group].dropna()), "person"]
        listed = _leave_out(listed, listed["person"].isin(related), f"same {group} as a training person")
    kept = listed[listed["included"]]
    if absent := [name for name in train.classes if name not in set(kept["label"])]:
        raise UserError(
            f"Nobody labelled {' or '.join(absent)} is left to test: {len(test.people) - kept['person'].nunique()}"
            f" of the test cohort's {len(test.people)} people are in the training cohort too"
            f"{f', or share their {group} with it' if group else ''}. "
            "If the cohorts only use the same ids for different people, set cv.shared_ids=false."
        )

    listed["reason"] = listed["reason"].where(listed["included"], listed["reason"] + " (test cohort)")
    listed["_row"] = len(train.scans) + pd.Index(test.scans["scan"]).get_indexer(listed["scan"])
    for column in ("person", "scan"):
        while (listed["included"] & listed[column].isin(train.scans[column])).any():
            listed[column] = listed[column].mask(listed["included"], PREFIX + listed[column])
    ours = train.listed.assign(_row=pd.Index(train.scans["scan"]).get_indexer(train.listed["scan"]))
    both = pd.concat([ours.assign(**{EXTERNAL: False}), listed.assign(**{EXTERNAL: True})], ignore_index=True)
    scans = both[both["included"]].sort_values(["person", "scan"], ignore_index=True)
    rows, series = scans.pop("_row"), {}
    for (atlas, first), second in zip(train.series.items(), test.series.values(), strict=True):
        arrays = [*first, *second]
        series[atlas] = [arrays[row] for row in rows]
    simulated = train.simulated or test.simulated
    return replace(train, listed=both.drop(columns="_row"), scans=scans, series=series, simulated=simulated)


def _leave_out(listed: pd.DataFrame, which: pd.Series, reason: str) -> pd.DataFrame:
    which = which & listed["included"]
    return listed.assign(included=listed["included"] & ~which, reason=listed["reason"].mask(which, reason))


def _bare(person: str) -> str:
    """An id without what pipelines and spreadsheets add to it or drop from it."""
    return re.sub(r"^(sub-)?0*(?=.)", "", person.casefold())


def _in_both(train: pd.DataFrame, test: pd.DataFrame, shared_ids: bool) -> set[str]:
    """The test people whom any chain of ids and identical series links to somebody who is trained on."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = [(f"train {person}", "trained on") for person in train.loc[train["included"], "person"]]
    for side, table in (("train", train), ("test", test)):
        for person, listed_as in zip(table["person"], table["listed_as"], strict=True):
            links.append((f"{side} {person}", f"{side} {listed_as}"))
            name = RELEASED_TWICE.get(_bare(listed_as), _bare(listed_as))
            if shared_ids or name in RELEASED_TWICE.values():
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
        t.assign(id=t["listed_as"].map(_bare))[["id", "listed_as", *traits]] for t in (train, test)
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


def _check_regions(train: Cohort, test: Cohort) -> None:
    def describe(cohort: Cohort) -> str:
        return some(f"{atlas} ({series[0].shape[1]} regions)" for atlas, series in cohort.series.items())

    ours, theirs = ([series[0].shape[1] for series in cohort.series.values()] for cohort in (train, test))
    if ours != theirs:
        raise UserError(
            f"The training cohort is in {describe(train)}, and the test cohort in {describe(test)}. "
            "cv=external needs the same atlas in both: see data.atlas and cv.test_data.atlas."
        )
