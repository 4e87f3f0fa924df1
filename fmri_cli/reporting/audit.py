"""What each shortcut of a published protocol adds to a score, as tables, a figure and a page."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from fmri_cli.core.files import write_json
from fmri_cli.evaluation.metrics import Uncertainty
from fmri_cli.evaluation.paired import Score, difference
from fmri_cli.reporting.figures import COLOURS, STYLE, save_figure
from fmri_cli.reporting.marks import SIMULATED
from fmri_cli.reporting.ownership import check_ours
from fmri_cli.reporting.pages import Block, Image, Section, Table, write_page
from fmri_cli.reporting.runs import Run
from fmri_cli.reporting.tables import estimate, write_table
from fmri_cli.reporting.wording import metric_name

_RECORD = "audit.json"
_NOT_RESULTS = (
    "Every row but strict is a published protocol: it is not leak-free, and its score is no result."
)


def check_folder(folder: Path, identity: str) -> None:
    check_ours(folder, _RECORD, identity, ["audit.*"])


@dataclass(frozen=True)
class Pair:
    """A run that takes a shortcut, and the strict run that differs from it in nothing else."""

    shortcut: str
    settings: Mapping[str, Any]  # that both were given, beyond the command's
    shuffled: bool
    run: Run
    strict: Run

    def row(self, metric: str) -> dict[str, Any]:
        value, low, high = self.run.score(metric)
        reference, bounds = self.strict.score(metric)[0], (np.nan, np.nan)
        people = [run.predictions[["repeat", "person"]] for run in (self.run, self.strict)]
        if not self.run.strict and people[0].equals(people[1]):
            taken, fair = (
                Score(r.predictions, r.classes, Uncertainty("person", 0), metric)
                for r in (self.run, self.strict)
            )
            gain = difference(taken, fair)
            bounds = gain.low, gain.high
        return {
            "shortcut": self.shortcut,
            "labels": "shuffled" if self.shuffled else "real",
            "metric": metric,
            "value": value,
            "low": low,
            "high": high,
            "strict": reference,
            "gain": value - reference,
            "gain_low": bounds[0],
            "gain_high": bounds[1],
            "people": people[0]["person"].nunique(),
            "leaked_people": self.run.facts["leaked_people"],
            "settings": " ".join(f"{key}={value}" for key, value in self.settings.items()),
            "run": f"runs/{self.run.path.name}",
        }


@dataclass(frozen=True)
class Audit:
    title: str
    metric: str
    pairs: Sequence[Pair]
    untried: Sequence[str]

    @cached_property
    def table(self) -> pd.DataFrame:
        return pd.DataFrame([pair.row(self.metric) for pair in self.pairs])

    @property
    def caption(self) -> str:
        return f"Audit of {self.title}: {metric_name(self.metric)} per person, with 95% intervals."

    @cached_property
    def shown(self) -> pd.DataFrame:
        rows: dict[str, dict[str, Any]] = {}
        for row in self.table.itertuples():
            shown = rows.setdefault(row.shortcut, {"Protocol": row.shortcut})
            shown[f"{row.labels.capitalize()} labels"] = estimate(row.value, row.low, row.high)
            shown[f"Gain, {row.labels}"] = (
                ""
                if row.shortcut == "strict"
                else estimate(row.gain, row.gain_low, row.gain_high, signed=True)
            )
        leaked = [f"{row.leaked_people} of {row.people}" for row in self._with("real").itertuples()]
        return pd.DataFrame(rows.values()).assign(**{"Tested, and also trained on": leaked})

    @property
    def notes(self) -> list[str]:
        own = [
            f"The row '{row.shortcut}' has {row.settings}, and so has the strict run that its gain is over."
            for row in self._with("real").itertuples()
            if row.settings
        ]
        return [*self._marks, *own, *self.untried]

    @property
    def answer(self) -> str:
        real, shuffled = (
            self._with(labels).iloc[1:].dropna(subset="gain") for labels in ("real", "shuffled")
        )
        if real.empty or shuffled.empty:
            return "No shortcut could be measured for this model and cohort."
        most = shuffled.loc[shuffled["gain"].idxmax()]
        return (
            f"Strict {metric_name(self.metric)} is {self.table['value'].iloc[0]:.3f}. With real labels, "
            f"shortcuts reach {real['value'].max():.3f}. With shuffled labels, which hold no diagnosis, they "
            f"add up to {100 * most['gain']:.1f} points ({most['shortcut']})."
        )

    def write(self, folder: Path, identity: str) -> None:
        write_json(folder / _RECORD, {"identity": identity, "title": self.title, "untried": self.untried})
        write_table(folder, "audit", self.table, shown=self.shown, caption=self.caption, notes=self.notes)
        with matplotlib.rc_context(STYLE):
            title = f"What each shortcut adds to {self.title}\nPublished protocols, not leak-free"
            save_figure(self._figure(), title, folder, "audit")
        image = Image(
            (folder / "audit.png").read_bytes(), "Gains over the strict protocol, with 95% intervals."
        )
        blocks: list[Block] = [image, Table(self.shown, self.caption), *self.notes[len(self._marks) :]]
        sections = [Section("Shortcuts", blocks)]
        write_page(folder / "audit.html", f"Audit of {self.title}", self.answer, sections, self._marks)

    @property
    def _marks(self) -> list[str]:
        return [_NOT_RESULTS] + [SIMULATED] * self.pairs[0].run.facts["simulated"]

    def _with(self, labels: str) -> pd.DataFrame:
        return self.table[self.table["labels"] == labels]

    def _figure(self) -> Figure:
        real = self._with("real").iloc[1:]
        figure = Figure((6.6, 1.9 + 0.6 * len(real)), layout="constrained")
        axes, places = figure.subplots(), np.arange(len(real))
        for labels, shift, colour in (("real", -0.19, COLOURS[0]), ("shuffled", 0.19, COLOURS[2])):
            gain, low, high = (
                100 * self._with(labels).iloc[1:][["gain", "gain_low", "gain_high"]].to_numpy().T
            )
            errors = np.nan_to_num([gain - low, high - gain]).clip(0)
            bars = axes.barh(places + shift, gain, 0.36, xerr=errors, color=colour, label=f"{labels} labels")
            axes.bar_label(bars, fmt="{:+z.1f}", padding=3)
        names = [
            f"{r.shortcut}\n({r.leaked_people} of {r.people} test people trained on)"
            for r in real.itertuples()
        ]
        axes.set_yticks(places, names)
        axes.axvline(0, color="black", linewidth=0.8)
        axes.use_sticky_edges = False
        axes.margins(x=0.14)
        axes.invert_yaxis()
        axes.set_xlabel(f"Points of {metric_name(self.metric)} over the strict protocol")
        figure.legend(loc="outside lower center", ncols=2)
        return figure
