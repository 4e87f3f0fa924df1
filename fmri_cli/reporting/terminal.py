"""Progress and results on the terminal: live bars and a table, or plain lines in a log."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bars
from rich.table import Table

from fmri_cli.core.progress import Advance, Progress
from fmri_cli.data.cohort import Cohort
from fmri_cli.evaluation.metrics import METRICS
from fmri_cli.reporting.results import Results

_REFRESH_SECONDS = 0.1
_LINE_SECONDS = 15


class Terminal(Progress):
    def __init__(self, console: Console | None = None) -> None:
        self._console = console or Console(markup=False, highlight=False, emoji=False)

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
            f"{sites} site{'s' * (sites > 1)}."
        )
        reasons = cohort.listed.loc[~cohort.listed["included"], "reason"]
        for reason, count in (
            reasons.str.replace(r"^(same series as) .*", r"\1 another scan", regex=True)
            .value_counts()
            .items()
        ):
            self.note(f"  {count} left out: {reason}")
        if dead := (cohort.scans["dead_regions"] > 0).sum():
            self.note(f"  {dead} kept with dead regions, which get zero connectivity")

    def show_results(self, results: Results, folder: Path) -> None:
        heading = f"{results.model} on {results.data_title}, per person, with 95% intervals"
        cells = {
            (row.metric, row.model): (_number(row.value), _interval(row.low, row.high))
            for row in results.metrics.itertuples()
        }
        self.note(f"\n{heading} ({results.uncertainty.description})")
        if results.mark:
            self.note(f"Under a {results.mark}.")
        if self._console.is_terminal:
            table = Table("", *results.fits, box=box.SIMPLE_HEAD)
            table.columns[1].style = "bold"
            joint = " " if self._console.width > 22 * (len(results.fits) + 1) else "\n"
            for metric in METRICS:
                table.add_row(metric, *(joint.join(cells[metric, model]) for model in results.fits))
            self._console.print(table)
        else:
            rows = [
                [metric, *(" ".join(cells[metric, model]) for model in results.fits)] for metric in METRICS
            ]
            for row in [["metric", *results.fits], *rows]:
                self.note("  ".join(cell.ljust(20) for cell in row).rstrip())
        self.note(f"Tables and figures: {folder}")


def _number(value: float) -> str:
    return "undefined" if math.isnan(value) else f"{value:.3f}"


def _interval(low: float, high: float) -> str:
    return "" if math.isnan(low) else f"({low:.3f}-{high:.3f})"
