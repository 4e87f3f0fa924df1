"""What a run's fits say about new scans, as tables and as lines for the terminal."""

from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from fmri_cli.core.errors import UserError, some
from fmri_cli.data.cohort import Cohort
from fmri_cli.evaluation import metrics
from fmri_cli.evaluation.predictions import by_level, probability_columns
from fmri_cli.features.segments import Vote
from fmri_cli.reporting.results import COHORT_COLUMNS

NOTICE = "fmri-run is a research tool. A prediction is not a diagnosis, and must not guide anybody's care."
FILES = ("predictions.csv", "scans.csv", "cohort.csv", "metrics.csv", "confusion.csv")
_EVERY_FIT = "every fit was trained on this person"
_PEOPLE_SHOWN = 10


@dataclass(frozen=True)
class Prediction:
    cohort: Cohort  # with the run's classes
    # The model first, then the baselines: a row for each `fit` and scan or segment, and how segments vote
    scored: Mapping[str, tuple[pd.DataFrame, Vote]]
    remarks: Mapping[str, str]  # by scan
    met: Set[str]  # the people whom some fit was trained on

    def __post_init__(self) -> None:
        if self.scored[self.model][0].empty:
            reasons = {self.remarks.get(scan, _EVERY_FIT) for scan in self.cohort.scans["scan"]}
            advice = " If their ids only look like the run's, add shared_ids=false." * (_EVERY_FIT in reasons)
            raise UserError(f"No scan can be scored: {some(sorted(reasons), separator='; ')}.{advice}")

    @property
    def model(self) -> str:
        return next(iter(self.scored))

    @cached_property
    def people(self) -> pd.DataFrame:
        return self._table("person")

    @cached_property
    def labelled(self) -> pd.DataFrame:
        people = self.people
        return people[people["label"].isin(self.cohort.classes) & (people["fits"] > 0)]

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """The baselines are scored on the model's people, or not at all. Empty without labels."""
        tables, uncertainty = [], metrics.Uncertainty("person", 0)
        for name in (name for name, (rows, _) in self.scored.items() if len(rows) and len(self.labelled)):
            table = self.labelled[["person", "site", "label"]].join(self._pooled(name, "person"), on="person")
            if table["predicted"].notna().all():
                found = metrics.summarise(table.assign(repeat=0, fold=0), self.cohort.classes, uncertainty)
                tables.append(found.assign(model=name, people=len(table))[["model", *found, "people"]])
        return pd.concat(tables) if tables else pd.DataFrame()

    def tables(self) -> dict[str, pd.DataFrame]:
        tables = {
            "predictions.csv": self.people,
            "scans.csv": self._table("scan"),
            "cohort.csv": self.cohort.listed.filter(COHORT_COLUMNS),
        }
        if len(self.labelled):
            tables["metrics.csv"] = self.metrics
            tables["confusion.csv"] = metrics.confusion(self.labelled, self.cohort.classes).reset_index()
        return tables

    def notes(self) -> Iterator[str]:
        listed, people = self.cohort.listed, self.people
        reasons = listed.loc[~listed["included"], "reason"].str.replace(
            r"^(same series) .*", r"\1", regex=True
        )
        if len(reasons):
            counts = (f"{count} x {reason}" for reason, count in reasons.value_counts().items())
            yield f"Scans left out: {some(counts)}."
        if known := people["in_run"].sum():
            yield (
                f"The run was trained on {known} of these people (same id or series). Only fits that never "
                "saw them are used. If the ids only look alike, add shared_ids=false."
            )
        for note, names in people[people["note"] != ""].groupby("note")["person"]:
            yield f"{some(names)}: {note}."
        if others := sorted(set(people["label"].dropna()) - set(self.cohort.classes)):
            yield (
                f"The run's classes are {some(self.cohort.classes, 10)}, so people labelled {some(others)} "
                f"are in no metric. To say what a label means, add 'labels={{{others[0]}:<class>}}'."
            )

    def summary(self) -> Iterator[str]:
        scored = self.people[self.people["fits"] > 0]
        counts = ", ".join(f"{(scored['predicted'] == name).sum()} {name}" for name in self.cohort.classes)
        yield f"\n{self.model} scored {len(scored)} of {len(self.people)} people, and predicts {counts}."
        if len(scored) <= _PEOPLE_SHOWN:
            for row in scored.to_dict("records"):
                shares = ", ".join(f"{name} {row[f'p_{name}']:.2f}" for name in self.cohort.classes)
                yield f"  {row['person']}: {row['predicted']} ({shares}; fits: {row['fits']})"
        if self.labelled["label"].nunique() > 1:
            yield f"On the {len(self.labelled)} labelled people, with 95% intervals (bootstrap over people):"
            for name, rows in self.metrics.query("metric in ('balanced_accuracy', 'auc')").groupby(
                "model", sort=False
            ):
                cells = (f"{r.metric} {r.value:.3f} ({r.low:.3f}-{r.high:.3f})" for r in rows.itertuples())
                yield f"  {name:<14}  {'  '.join(cells)}"

    def _pooled(self, model: str, unit: str) -> pd.DataFrame:
        """By person or scan: the mean over fits, their number, and their spread in the predicted class."""
        (rows, vote), classes = self.scored[model], self.cohort.classes
        columns = probability_columns(classes)
        levels = by_level(rows.assign(person=rows[unit], copy=rows["fit"], repeat=0, fold=0), classes, vote)
        table = levels["person"].set_index("person")[["predicted", *columns]]
        by_fit = levels["scan"].groupby(["person", "copy"])[columns].mean().groupby("person")
        chosen = pd.Index(classes).get_indexer(table["predicted"])
        return table.assign(sd=by_fit.std().to_numpy()[range(len(table)), chosen], fits=by_fit.size())

    def _table(self, unit: str) -> pd.DataFrame:
        scans = self.cohort.scans
        table = scans.drop_duplicates(unit)[[*dict.fromkeys(["person", unit]), "site", "label"]]
        table = table.join(self._pooled(self.model, unit), on=unit)
        remarks = scans["scan"].map(self.remarks).astype(object).groupby(scans[unit]).first()
        note = table[unit].map(remarks).astype(object)
        return table.assign(
            fits=table["fits"].fillna(0).astype(int),
            in_run=table["person"].isin(self.met),
            note=note.mask(note.isna() & table["fits"].isna(), _EVERY_FIT).fillna(""),
        )
