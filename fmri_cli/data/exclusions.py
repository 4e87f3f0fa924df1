"""The rules that leave scans out. A scan keeps the first reason that applies to it."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from fmri_cli.data.people import read_people
from fmri_cli.data.source import Source

Rule = tuple[Any, str | pd.Series]  # which scans, and why


def first_reason(scans: pd.DataFrame, rules: Sequence[Rule]) -> pd.DataFrame:
    """Give each scan that has no `reason` that of the first rule which holds for it."""
    reasons = scans["reason"] if "reason" in scans else pd.Series("", scans.index, dtype=object)
    for which, reason in rules:
        reasons = reasons.mask(which & (reasons == ""), reason)
    return scans.assign(reason=reasons)


def before_reading(table: pd.DataFrame, source: Source, need_labels: bool = True) -> pd.DataFrame:
    """Rules that need no series, so that what they exclude is never downloaded."""
    rules: list[Rule] = [(table["label"].isna() & need_labels, "no label")]
    if source.people:
        listed = read_people(source.people, table["person"])
        rules.append((~table["person"].isin(listed), "not in data.people"))
    if source.max_motion is not None:
        rules.append((table["motion"].isna(), "motion unknown, and data.max_motion is set"))
        rules.append((table["motion"] >= source.max_motion, f"motion of {source.max_motion} mm or more"))
    table = first_reason(table, rules)
    return _sampled(table, source.sample) if source.sample else table


def _sampled(table: pd.DataFrame, size: int) -> pd.DataFrame:
    """Equally many people of each label, at even steps through their ids, which spreads them over sites."""
    groups, kept = table[table["reason"] == ""].groupby("label", dropna=False)["person"], []
    for _, people in groups:
        ids = sorted(set(people))
        count = min(len(ids), max(1, size // groups.ngroups))
        kept += [ids[number * len(ids) // count] for number in range(count)]
    return first_reason(table, [(~table["person"].isin(kept), "not in data.sample")])


def damaged(table: pd.DataFrame, causes: Mapping[str, str]) -> pd.DataFrame:
    """`causes` is by scan."""
    reasons = table["scan"].map({scan: f"damaged file: {cause}" for scan, cause in causes.items()})
    return first_reason(table, [(reasons.notna(), reasons)])


def after_reading(table: pd.DataFrame, source: Source) -> pd.DataFrame:
    rules: list[Rule] = []
    if source.frames is not None:
        rules.append((table["frames"].fillna(0) != source.frames, f"not {source.frames} frames long"))
    rules.append(
        (table["dead_share"] > source.max_dead, f"more than {100 * source.max_dead:g}% of regions dead")
    )
    return _merge_copies(first_reason(table, rules))


def _merge_copies(table: pd.DataFrame) -> pd.DataFrame:
    """Identical series are one scan of one person, whatever ids they are listed under.

    One copy stays, and the other scans of these people go to the first id; `listed_as` keeps the source's.
    Scans excluded for their content still link ids. If the ids' labels disagree, none can be trusted.
    """
    read = table[table["dead_share"] < 1]  # blank scans are alike without being copies
    read = read[read["digest"].duplicated(keep=False)]
    if read.empty:
        return table.assign(listed_as=table["person"])
    first_id = {person: person for person in table["person"].tolist()}

    def find(person: str) -> str:
        while first_id[person] != person:
            person = first_id[person]
        return person

    for _, people in read.groupby("digest")["person"]:
        ids = {find(person) for person in people}
        first_id |= dict.fromkeys(ids, min(ids))
    merged = table["person"].map(find)
    conflict = table.groupby(merged)["label"].transform("nunique") > 1
    table = first_reason(table, [(conflict, "shares a series with a person who has another label")])
    original = (
        read.sort_values(["person", "scan"]).groupby("digest")["scan"].transform("first").reindex(table.index)
    )
    copies = original.notna() & (original != table["scan"])
    table = first_reason(table, [(copies, "same series as " + original.fillna("").astype(str))])
    return table.assign(
        listed_as=table["person"], person=merged.where(table["reason"] == "", table["person"])
    )
