"""What one table is made from: its rows, their finished runs, and what must be said about them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from fmri_cli.evaluation import metrics
from fmri_cli.papers.declaration import Column, Dataset, Level, Paper, Reported, Row, Table
from fmri_cli.reporting import marks
from fmri_cli.reporting.runs import Run

HEADINGS: dict[Column, str] = {
    "published": "Ours, its protocol",
    "strict": "Ours, strict",
    "shuffled": "Its protocol, shuffled labels",
}
PLURAL: dict[Level, str] = {"person": "people", "scan": "scans", "segment": "segments"}
NOT_AVAILABLE = "not available"
QUICK = "QUICK: a cut-down version on a few people, which checks the steps and is no result."


@dataclass(frozen=True)
class Variant:
    """How the command departs from the full reproduction."""

    quick: bool
    data: str | None
    overrides: Mapping[str, str]  # as typed, by key
    typed: frozenset[str]  # every typed key, also those that only say where data lies

    @property
    def marks(self) -> list[str]:
        changed = f"Changed from the declared settings: {' '.join(self.overrides.values())}."
        return [QUICK] * self.quick + [changed] * bool(self.overrides)


@dataclass(frozen=True)
class Finished:
    run: Run
    parameters: int | None  # None for what is not a network
    _tested: dict[tuple[Level, bool], "Tested"] = field(default_factory=dict, repr=False, compare=False)

    def tested(self, row: Row) -> "Tested":
        """Many rows and tables show the same run, and score it once."""
        key = row.level, row.first_scans
        return self._tested.setdefault(key, Tested(self.run, *key))


@dataclass(frozen=True)
class Tested:
    """A run's predictions at the level that a row scores."""

    run: Run
    level: Level
    first_scans: bool

    @cached_property
    def table(self) -> pd.DataFrame:
        table = self.run.predictions if self.level == "person" else self.run.units
        if self.level != "person":
            table = table[table["level"] == self.level]
        if self.first_scans:
            table = table[table["scan"].isin(self.run.people["scan"])]
        return table

    @cached_property
    def uncertainty(self) -> metrics.Uncertainty:
        return metrics.Uncertainty.of_table(self.table, self.count)

    @cached_property
    def scores(self) -> dict[str, list[float]]:
        """The value and its interval, by metric."""
        if self.first_scans:
            found = metrics.summarise(self.table, self.run.classes, self.uncertainty)
        elif self.level == "person":
            found = self.run.metrics[self.run.metrics["model"] == self.run.model]
        else:
            found = self.run.unit_metrics[self.run.unit_metrics["level"] == self.level]
        return dict(
            zip(found["metric"], found[["value", "low", "high"]].to_numpy(float).tolist(), strict=True)
        )

    @cached_property
    def arrays(self) -> metrics.Tested:
        return metrics.Tested.of(self.table, self.run.classes)

    @cached_property
    def units(self) -> pd.DataFrame:
        """The different people, scans or segments that were tested. A copy counts as one more."""
        return self.table.filter(["person", "scan", "copy", "segment", "label"]).drop_duplicates()

    @property
    def count(self) -> int:
        return len(self.units)


@dataclass(frozen=True)
class Evidence:
    paper: Paper
    name: str
    variant: Variant
    rows: Sequence[Row]
    runs: Sequence[Mapping[Column, Finished]]  # for each row
    configs: Sequence[Mapping[str, Any]] = field(default=())  # for each row of a table of settings

    @property
    def table(self) -> Table:
        return self.paper.tables[self.name]

    @property
    def reported(self) -> Reported:
        return self.paper.reported.get(self.name) or Reported(source="")

    @property
    def citation(self) -> str:
        return ", ".join(filter(None, (self.paper.cited_as, self.reported.source)))

    @property
    def axes(self) -> list[str]:
        return [axis for axis in dict.fromkeys(a for row in self.rows for a in row.labels) if axis]

    def labels(self, row: Row) -> dict[str, str]:
        return {axis: row.labels.get(axis, "") for axis in self.axes}

    def tested(self) -> Iterator[tuple[Row, dict[Column, Tested]]]:
        """Each row with its columns. A model without segments has none at that level."""
        for row, runs in zip(self.rows, self.runs, strict=True):
            found = {column: done.tested(row) for column, done in runs.items()}
            yield row, {column: tested for column, tested in found.items() if len(tested.table)}

    @property
    def dataset(self) -> Dataset:
        return self.paper.dataset(self.table)

    @property
    def swapped(self) -> bool:
        return self.variant.data is not None and (
            self.variant.data != self.dataset.source or bool(self.dataset.bring)
        )

    @property
    def title(self) -> str:
        instead = f" ({self.variant.data} data instead)" * self.swapped
        return f"{self.paper.title}: {self.table.title}{instead}"

    @property
    def data_label(self) -> str:
        """What each row says of data that is not the paper's. Empty if it is."""
        dataset = self.dataset
        if self.swapped:
            return f"{self.variant.data} (swapped in)"
        own = dataset.unless in self.variant.typed
        return f"{dataset.substitute} (substitute)" if dataset.substitute and not own else ""

    @cached_property
    def marks(self) -> list[str]:
        """What the table's every file and figure says."""
        runs = [done.run for runs in self.runs for done in runs.values()]
        label, found = self.dataset.label, []
        if self.swapped and runs:
            found.append(
                f"DATA: {self.variant.data} stands in for {label}, so our numbers do not compare with the "
                "paper's, and rows that differ only in their data may share a run."
            )
        elif self.data_label and runs:
            found.append(f"Substitute data: {self.data_label.removesuffix(' (substitute)')}, for {label}.")
        found += [marks.SIMULATED] * any(run.facts["simulated"] for run in runs)
        if published := [run.facts for run in runs if not run.strict]:
            taken = dict.fromkeys(shortcut for facts in published for shortcut in facts["shortcuts"])
            leaked = {facts["leaked_people"] for facts in published}
            most = "up to " * (len(leaked) > 1) + f"{max(leaked):,}"
            found.append(
                f"Its protocol is protocol=published ({', '.join(taken) or 'no shortcut applies'}), which is "
                f"not leak-free. Test people who were also in training: {most}."
            )
        found += [self.paper.caveat] * bool(self.paper.caveat)
        return self.variant.marks + found

    @property
    def notes(self) -> list[str]:
        declared = dict.fromkeys(choice.note for row in self.rows for choice in row.choices)
        says = self.reported.says and f"From the paper: {self.reported.says}"
        return list(filter(None, (self.table.note, *declared, says)))
