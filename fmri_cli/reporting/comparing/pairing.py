"""What would put a group of runs on the first group's splits."""

from dataclasses import dataclass

from fmri_cli.core.hashing import digest
from fmri_cli.reporting.comparing.entries import Group
from fmri_cli.reporting.privacy import names_a_file
from fmri_cli.reporting.runs import Run
from fmri_cli.reporting.tables import typed

_WHO = ("max_motion", "max_dead", "frames", "size", "task", "sites", "release", "ages", "min_site", "qc")


@dataclass(frozen=True)
class Advice:
    text: str
    people: tuple[str, ...] = ()
    file: str = ""  # to write `people` to. Named by its content, as commands may go on reading an earlier one


def advise(group: Group, first: Group) -> Advice:
    """Why `group` is not paired with `first`, and the keys that would pair them."""
    if not group.strict:
        return Advice(
            "Runs that are not leak-free are never ranked among others. protocol=strict would pair them."
        )
    if group.run is None or first.run is None:
        cause = f": {group.unpaired}" if group.unpaired else ""
        return Advice(
            f"Not paired with group 1{cause}. Have both tools use the same folds (a run's splits.csv, or "
            "cv.splits), and give each row's fold."
        )
    ours, theirs = group.run, first.run
    if ours.facts["shuffled_labels"] or theirs.facts["shuffled_labels"]:
        return Advice("Not paired with group 1: its labels are shuffled.")
    if (ours.data, ours.classes) != (theirs.data, theirs.classes):
        return Advice("Not paired with group 1: it has another dataset or other classes.")
    keys = _keys(ours, theirs, "cv")
    people = set(theirs.people.index)
    shared = people & set(ours.people.index)
    if not shared:
        return Advice("Not paired with group 1: they have nobody in common.")
    if len(shared) == len(people) == len(ours.people):
        keys = keys or _keys(ours, theirs, "data") or ["cv.splits=<a folder of group 1>"]
        return Advice(f"Not paired with group 1: its splits differ. Run it again with {' '.join(keys)}.")
    who = [key for key in _keys(ours, theirs, "data") if key.partition("=")[0].removeprefix("data.") in _WHO]
    ids = tuple(sorted(shared))
    file = f"people-{digest(ids)[:10]}.csv"
    again = "it" if shared == people else "both groups"
    text = (
        f"Not paired with group 1: its people differ, and {len(shared):,} are in both. "
        f"Run {again} again with {' '.join([f'data.people={file}', *keys])}."
    )
    return Advice(text + f" Group 1 has {' '.join(who)}." * bool(who), ids, file)


def _keys(ours: Run, theirs: Run, section: str) -> list[str]:
    """Their keys of this section, where ours differ."""
    keys = []
    for key, value in theirs.settings.items():
        if key.startswith(f"{section}.") and value != ours.settings.get(key) and "._target_" not in key:
            text = "<group 1's file>" if names_a_file(key, value) else typed(value)
            keys.append(f"{key.removesuffix('.name')}={text}")
    return [key for key in keys if not key.startswith(("data.root=", "data.url="))]
