"""Progress and results on the terminal: live bars and a table, or plain lines in a log."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bars

from fmri_cli.core.progress import Advance, Progress
from fmri_cli.data.cohort import Cohort
from fmri_cli.evaluation.metrics import METRICS
from fmri_cli.evaluation.paired import Score
from fmri_cli.reporting.privacy import plain_reasons
from fmri_cli.reporting.tables import cells, estimate
from fmri_cli.reporting.wording import answer, counted, leads

if TYPE_CHECKING:  # comparing runs needs no torch
    from fmri_cli.reporting.results import Results

_REFRESH_SECONDS = 0.1
_LINE_SECONDS = 15


class Terminal(Progress):
    def __init__(self, console: Console | None = None) -> None:
        self._console = console or Console(markup=False, highlight=False, emoji=False, force_jupyter=False)

    def note(self, text: str) -> None:
        self._console.print(text, soft_wrap=True)

    @contextmanager
    def task(self, title: str, total: int) -> Iterator[Advance]:
        live = self._console.is_terminal
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
        )
        # No refresh thread: a fit's process is forked, and must not inherit a lock that one holds.
        bars = Bars(*columns, console=self._console, auto_refresh=False, transient=True)
        task = bars.add_task(title, total=total)
        start = shown = time.monotonic()
        done = 0.0

        def advance(amount: float) -> None:
            nonlocal done, shown
            done += amount
            if time.monotonic() - shown > (_REFRESH_SECONDS if live else _LINE_SECONDS):
                shown = time.monotonic()
                if live:
                    bars.update(task, completed=round(done, 6), refresh=True)
                else:
                    self.note(f"{title}: {done / total:.0%} after {shown - start:.0f} s")

        with bars if live else nullcontext():
            yield advance
        count = total if round(done) == total else f"{done:.0f} of {total}"
        self.note(f"{title}: {count} done in {time.monotonic() - start:.1f} s")

    def show_cohort(self, cohort: Cohort, title: str) -> None:
        sizes, sites = cohort.people["label"].value_counts(), cohort.people["site"].nunique()
        classes = ", ".join(f"{sizes[name]} {name}" for name in cohort.classes)
        self.note(
            f"{title}: {len(cohort.people)} people ({classes}), {len(cohort.scans)} scans, "
            f"{counted(sites, 'site')}."
        )
        reasons = cohort.listed.loc[~cohort.listed["included"], "reason"]
        for reason, count in plain_reasons(reasons).value_counts().items():
            self.note(f"  {counted(count, 'scan')} left out: {reason}")
        if dead := (cohort.scans["dead_regions"] > 0).sum():
            self.note(f"  {counted(dead, 'scan')} kept with dead regions, which get zero connectivity")

    def show_table(self, caption: str, table: pd.DataFrame, notes: Sequence[str] = ()) -> None:
        """A table that is wider than the window continues below, so that no number is ever cut."""
        first, *others = map(_padded, zip(*cells(table), strict=True))
        room = self._console.width if self._console.is_terminal else math.inf
        blocks = [first]
        for column in others:
            if blocks[-1] is not first and cell_len(f"{blocks[-1][0]}  {column[0]}") > room:
                blocks.append(first)
            blocks[-1] = [f"{left}  {right}" for left, right in zip(blocks[-1], column, strict=True)]
        for number, (head, *rows) in enumerate(blocks):
            self.note("" if number else f"\n{caption}")
            self._console.print(head.rstrip(), style="bold", soft_wrap=True)
            for row in rows:
                self.note(row.rstrip())
        for note in notes:
            self.note(note)

    def show_results(self, results: Results, folder: Path, *, figures: bool) -> None:
        caption = f"{results.model} on {results.data_title}, per person, with 95% intervals"
        caption += f" ({results.uncertainty.description})" + f"\n{results.mark}" * bool(results.mark)
        found = {(r.metric, r.model): estimate(r.value, r.low, r.high) for r in results.metrics.itertuples()}
        rows = [[metric, *(found[metric, model] for model in results.fits)] for metric in METRICS]
        notes = []
        if "segment" in results.levels[results.model]:
            for row in results.unit_metrics.query("metric == 'accuracy'").itertuples():
                notes.append(f"Accuracy per {row.level}: {estimate(row.value, row.low, row.high)}")
        table = pd.DataFrame(rows, columns=["metric", *results.fits])
        written = "Tables, figures and report.html" if figures else "Tables"
        notes += ["", _answer(results), f"{written}: {folder}"]
        self.show_table(caption, table, notes)


def _padded(column: Sequence[str]) -> list[str]:
    width = max(map(cell_len, column))
    return [set_cell_size(text, width) for text in column]


def _answer(results: Results) -> str:
    scores = {
        name: Score(table, results.cohort.classes, results.uncertainty)
        for name, table in results.predictions.items()
    }
    auc = results.metrics.set_index(["model", "metric"]).loc[(results.model, "auc"), ["value", "low", "high"]]
    return answer(results.model, auc, leads(scores.pop(results.model), scores), strict=not results.mark)
