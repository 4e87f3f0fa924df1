"""A leaderboard's rows, and the groups of rows that were tested on the same folds."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from fmri_cli.core.hashing import digest
from fmri_cli.evaluation import metrics
from fmri_cli.evaluation.metrics import METRICS, Tested, Uncertainty
from fmri_cli.reporting.comparing.outside import Outside
from fmri_cli.reporting.comparing.search import Found
from fmri_cli.reporting.privacy import names_a_file
from fmri_cli.reporting.runs import Run
from fmri_cli.reporting.tables import typed

# Keys that change no prediction, or that a row's name and group already tell.
_IDLE = {"action", "out", "cache", "cache_gb", "memory_gb", "device", "baselines", "seed", "as_published"}
_IDLE |= {"model.name", "data.root", "data.url", "data.atlas_url", "train.compile", "dry_run"}
_OF_GROUP = ("data.", "cv.", "protocol.")


@dataclass(eq=False)
class Entry:
    """One row: a setting with its seeds, a baseline, or another tool's predictions."""

    name: str
    model: str
    kind: Literal["run", "baseline", "outside"]
    scores: Mapping[str, Sequence[float]]  # metric -> value, low, high; means over seeds
    runs: tuple[Run, ...] = ()
    outside: Outside | None = None

    @property
    def predictions(self) -> pd.DataFrame:
        """Of the first seed."""
        return self.outside.predictions if self.outside else self.runs[0].predictions_of(self.model)

    @cached_property
    def seeds(self) -> list[Tested]:
        if self.outside:
            return [Tested.of(self.predictions, self.outside.classes)]
        return [run.tested(self.model) for run in self.runs]

    @cached_property
    def settings(self) -> dict[str, Any]:
        return _settings(self.runs[0]) if self.kind == "run" else {}


@dataclass(eq=False)
class Group:
    """Rows with the same people, labels, folds and protocol. Only they can be ranked and paired."""

    title: str
    classes: tuple[str, ...]
    uncertainty: Uncertainty
    marks: list[str]
    strict: bool
    run: Run | None  # any one of its runs
    entries: list[Entry] = field(default_factory=list)
    unpaired: str = ""  # why another tool's predictions joined no group of runs


def groups_of(found: Found) -> list[Group]:
    """Leak-free groups on true labels come first, and among them the larger ones."""
    alike = defaultdict(list)
    for run in found.runs:
        facts = [run.facts.get(key) for key in ("split_fingerprint", "shortcuts", "shuffled_labels")]
        labels = digest(run.tested(run.model).labels)
        alike[digest(run.data, run.classes, run.facts["protocol"], facts, labels)].append(run)
    groups = sorted(map(_group, alike.values()), key=_precedence)
    _name(groups)
    for outside in found.outside:
        _place(outside, groups)
    for group in groups:
        _tell_apart(group.entries)
    return sorted(groups, key=_precedence)


def _precedence(group: Group) -> tuple[bool, bool, bool, int]:
    shuffled = bool(group.run and group.run.facts["shuffled_labels"])
    return not group.strict, shuffled, not group.run, -sum(e.kind != "baseline" for e in group.entries)


def _group(runs: list[Run]) -> Group:
    first = runs[0]
    seeds, seen = defaultdict(list), Counter[tuple[str, Any]]()
    for run in runs:
        setting = digest(run.model, run.facts["data_fingerprint"], _settings(run))
        seen[setting, run.config.get("seed")] += 1  # a seed that comes twice was run with other code
        seeds[setting, seen[setting, run.config.get("seed")]].append(run)
    entries = [_entry(same[0].model, "run", same) for same in seeds.values()]
    known = {_signature(run, run.model) for run in runs}
    for run in runs:
        for baseline in run.facts["baselines"]:
            if (signature := _signature(run, baseline)) not in known:
                known.add(signature)
                entries.append(_entry(baseline, "baseline", [run]))
    return Group(first.title, first.classes, first.uncertainty, first.marks, first.strict, first, entries)


def _signature(run: Run, model: str) -> tuple[str, str]:
    """Most runs hold the same baselines, and a baseline may also be a run of its own."""
    return model.removesuffix("_baseline"), str([run.score(metric, model) for metric in METRICS])


def _entry(model: str, kind: Literal["run", "baseline"], runs: list[Run]) -> Entry:
    means = np.mean([[run.score(metric, model) for metric in METRICS] for run in runs], axis=0)
    return Entry(model, model, kind, dict(zip(METRICS, means.tolist(), strict=True)), tuple(runs))


def _place(outside: Outside, groups: list[Group]) -> None:
    """Into the first group with its folds, or else into one of its own."""
    causes = []
    for group in (group for group in groups if group.strict and not outside.published):
        aligned = outside.on_folds_of(group.entries[0].predictions, group.classes)
        if isinstance(aligned, Outside):
            outside = aligned
            break
        causes.append(aligned)
    else:
        marks = [f"Not leak-free: {outside.published}."] if outside.published else []
        people = outside.predictions["person"].nunique()
        uncertainty = Uncertainty.of_table(outside.predictions, people)
        group = Group(
            f"{outside.name}, {people:,} people", outside.classes, uncertainty, marks, not marks, None
        )
        group.unpaired = min(causes, key=lambda cause: "people" in cause, default="")
        groups.append(group)
    table = metrics.summarise(outside.predictions, group.classes, group.uncertainty).set_index("metric")
    scores = dict(zip(table.index, table.to_numpy().tolist(), strict=True))
    group.entries.append(Entry(outside.name, outside.name, "outside", scores, outside=outside))


def _settings(run: Run) -> dict[str, Any]:
    idle = {*_IDLE, *run.facts["ignored"], *(run.facts.get("tuned") or ())}
    return {k: v for k, v in run.settings.items() if k not in idle and k.partition(".")[0] not in idle}


def _name(groups: Sequence[Group]) -> None:
    """Name rows by the settings in which one model's rows differ, and groups by their data and splits."""
    rows = {group: [entry for entry in group.entries if entry.kind == "run"] for group in groups}
    by_model, by_title = defaultdict(list), defaultdict(list)
    for group in groups:
        by_title[group.title, *group.marks].append(group)
        for entry in rows[group]:
            by_model[entry.model].append((group, entry))
    for members in by_model.values():
        for key, texts in _differences([entry.settings for _, entry in members]):
            within = defaultdict(set)
            for (group, _), text in zip(members, texts, strict=True):
                within[group].add(text)
            for (group, entry), text in zip(members, texts, strict=True):
                if text and (len(within[group]) > 1 or not key.startswith(_OF_GROUP)):
                    entry.name += f" {text}"
    for alike in by_title.values():
        shared = [
            {k: v for k, v in rows[g][0].settings.items() if all(e.settings.get(k) == v for e in rows[g])}
            for g in alike
        ]
        for key, texts in _differences(shared):
            for group, text in zip(alike, texts, strict=True):
                group.title += f", {text}" * bool(text and key.startswith(_OF_GROUP))


def _differences(settings: Sequence[Mapping[str, Any]]) -> Iterator[tuple[str, list[str]]]:
    """The keys with several values, each with everybody's `key=value`; empty for those without the key."""
    for key in dict.fromkeys(key for values in settings for key in values):
        texts = {row: typed(values[key]) for row, values in enumerate(settings) if key in values}
        numbers = {text: number for number, text in enumerate(dict.fromkeys(texts.values()), 1)}
        # Having a key tells too, if it is a tuned one or if others switch its whole section off.
        section = key.rpartition(".")[0]
        added = len(texts) < len(settings) and (
            key.startswith("tune.") or any(section in s for s in settings)
        )
        if (len(numbers) > 1 or added) and (not key.endswith("._target_") or key.startswith("model.")):
            shown = [""] * len(settings)
            for row, text in texts.items():
                shown[row] = (
                    f"{key}={f'file{numbers[text]}' if names_a_file(key, settings[row][key]) else text}"
                )
            yield key, shown


def _tell_apart(entries: list[Entry]) -> None:
    taken = {entry.name for entry in entries if entry.kind != "baseline"}
    counts = Counter[str]()
    for entry in entries:
        if entry.kind == "baseline" and entry.name in taken:
            entry.name += "_baseline"
        counts[entry.name] += 1
        if counts[entry.name] > 1:
            entry.name += f" ({counts[entry.name]})"
