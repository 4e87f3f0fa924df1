"""What `conf/paper/` declares: a paper's tables, the runs behind each row, and the numbers it reports."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from fmri_cli.core.errors import some
from fmri_cli.core.settings import Settings
from fmri_cli.evaluation.metrics import Metric

Column = Literal["published", "strict", "shuffled"]
COLUMNS: tuple[Column, ...] = ("published", "strict", "shuffled")
Level = Literal["person", "scan", "segment"]
Overrides = dict[str, Any]  # by key, as typed on the command line
# The columns that each kind of table needs a run for.
KINDS: dict[str, tuple[Column, ...]] = {
    "scores": COLUMNS,
    "confusion": COLUMNS,
    "tests": COLUMNS,
    "roc": COLUMNS,
    "folds": ("published", "strict"),
    "sizes": ("strict",),
    "cohort": ("strict",),
    "sites": ("strict",),
    "analysis": ("strict",),
    "settings": (),
    "text": (),
}


class Choice(Settings):
    """One value of a table's axis, such as a model or a task."""

    label: str
    set: Overrides = Field(default={})
    when: dict[str, Overrides] = Field(default={})  # by `published`, `quick` or a source's name
    own_recipe: bool = False  # the model's defaults on the paper's cohort and folds; strict only
    level: Level | None = None
    first_scans: bool = False  # score only each person's first scan
    note: str = ""


class Dataset(Settings):
    label: str
    source: str
    substitute: str = ""  # what stands in for the paper's data
    unless: str = ""  # the key with which users give their own copy
    bring: str = ""  # how users bring the data, if `source` is a general one such as `table`


class Table(Settings):
    title: str
    kind: str = "scores"
    data: str | None = None
    using: tuple[str, ...] = ()  # choices that hold for every row
    rows: tuple[dict[str, tuple[str, ...]], ...] = ({},)  # each gives all combinations of its axes
    metrics: tuple[Metric, ...] = ("accuracy",)
    level: Level = "person"
    figure: bool = False
    panels: str | None = None  # the axis whose values get a panel each
    against: str | None = None  # for `tests`: the choice that the rows are compared with
    function: str | None = None  # for `analysis`
    note: str = ""


class Reported(Settings):
    """Values are text, as the paper prints them, in the order of the table's quantities."""

    source: str
    says: str = ""
    rows: dict[str, tuple[str | None, ...]] = Field(default={})  # by words that all must describe the row
    others: dict[str, tuple[str | None, ...]] = Field(default={})  # methods that we do not run

    def values(self, words: Sequence[str]) -> tuple[str | None, ...]:
        return next((found for key, found in self.rows.items() if set(key.split()) <= set(words)), ())


@dataclass(frozen=True)
class Row:
    data: str
    names: tuple[str, ...]
    choices: tuple[Choice, ...]
    labels: Mapping[str, str]  # by axis
    level: Level
    extra: bool = False

    @property
    def own_recipe(self) -> bool:
        return any(choice.own_recipe for choice in self.choices)

    @property
    def first_scans(self) -> bool:
        return any(choice.first_scans for choice in self.choices)

    def columns(self, kind: str) -> tuple[Column, ...]:
        return tuple(column for column in KINDS[kind] if column == "strict" or not self.own_recipe)


class Paper(Settings):
    experiment: str
    title: str
    citation: str
    cited_as: str
    percent: bool = False
    floor: bool = False  # show beside each score the share of the largest class
    note: str = ""
    caveat: str = ""  # for every table and figure
    when: dict[str, Overrides] = Field(default={})  # as a choice's, for every run that has the key
    datasets: dict[str, Dataset]
    choices: dict[str, Choice]
    tables: dict[str, Table]
    reported: dict[str, Reported] = Field(default={})

    @model_validator(mode="after")
    def _names_are_declared(self) -> Self:
        for name, table in self.tables.items():
            used = [word for axes in table.rows for words in axes.values() for word in words]
            checks: list[tuple[Sequence[str | None], Any]] = [
                ([table.kind], KINDS),
                ([table.data], [None, *self.datasets]),
                ([*used, *table.using, table.against], [None, *self.choices]),
            ]
            if unknown := [word for words, known in checks for word in words if word not in known]:
                raise ValueError(f"table {name} names {some(unknown)}, which is not declared")
        if unknown_tables := self.reported.keys() - self.tables.keys():
            raise ValueError(f"reported names {some(sorted(unknown_tables))}, which is not a table")
        return self

    def data_of(self, table: Table) -> str:
        return table.data or next(iter(self.datasets))

    def dataset(self, table: Table) -> Dataset:
        return self.datasets[self.data_of(table)]

    def rows(self, table: Table, extra: Sequence[str] = ()) -> list[Row]:
        """A table's rows. Each of the user's `extra` models follows each row of our defaults."""
        rows = list(self._declared_rows(table))
        if table.against:
            rows.insert(0, self._row(table, {"": table.against}))
        if table.kind == "settings":
            return rows
        return [made for row in rows for made in (row, *(_with(row, m) for m in extra if row.own_recipe))]

    def _declared_rows(self, table: Table) -> Iterator[Row]:
        for axes in table.rows:
            for names in product(*axes.values()):
                yield self._row(table, dict(zip(axes, names, strict=True)))

    def _row(self, table: Table, by_axis: Mapping[str, str]) -> Row:
        names = (*table.using, *by_axis.values())
        choices = tuple(self.choices[name] for name in names)
        labels = {axis: self.choices[name].label for axis, name in by_axis.items()}
        level = next((choice.level for choice in choices if choice.level), table.level)
        return Row(self.data_of(table), names, choices, labels, level)


def _with(defaults: Row, model: str) -> Row:
    """The row of our defaults, with the user's model in their place."""
    ours = next(choice for choice in defaults.choices if choice.own_recipe)
    theirs = Choice(label=f"{model} (added)", set={"model": model}, own_recipe=True)
    return replace(
        defaults,
        choices=tuple(theirs if choice is ours else choice for choice in defaults.choices),
        labels={axis: theirs.label if text == ours.label else text for axis, text in defaults.labels.items()},
        extra=True,
    )
