"""The runs of a reproduction: counted first, then each made once, in an order that shares their inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from fmri_cli.actions import evaluate
from fmri_cli.actions.paper_commands import Command, Commands
from fmri_cli.actions.session import Session, cohort_key
from fmri_cli.core.errors import UserError
from fmri_cli.core.progress import Progress
from fmri_cli.papers.clock import Clock
from fmri_cli.papers.evidence import Finished
from fmri_cli.reporting.runs import load_run
from fmri_cli.reporting.wording import counted
from fmri_cli.training.store import fit_path, load_fit


@dataclass(frozen=True)
class _Planned:
    command: Command
    run: evaluate.Run
    fits: int
    missing: int
    work_per_fit: int  # epochs times rows

    @classmethod
    def of(cls, command: Command, run: evaluate.Run) -> "_Planned":
        recipe, cohort = run.experiment.model, run.plan.cohort
        rows = (recipe.train.draws or 0) * len(cohort.people) or len(recipe.units(cohort).scans)
        epochs = recipe.train.epochs if recipe.is_network else 1
        missing = run.missing()
        return cls(command, run, max(len(run.plan.splits), missing), missing, rows * epochs)

    @property
    def model(self) -> str:
        return self.run.experiment.model.name

    @property
    def work(self) -> int:
        return self.missing * self.work_per_fit

    @property
    def inputs(self) -> tuple[str, str]:
        source = self.run.experiment.source.model_dump(exclude={"shuffle_labels"})
        return repr(source), repr(self.run.experiment.model.features)

    def finish(self) -> Finished:
        run, recipe, parameters = self.run, self.run.experiment.model, None
        if self.missing or not run.folder.is_finished(run.experiment.yaml, figures=False):
            run.complete(figures=False)
        first = fit_path(run.folder.fits(recipe.name), run.plan.splits[0])
        if recipe.is_network and (fit := load_fit(first)):
            parameters = sum(values.numel() for values in recipe.build(fit.shapes).parameters())
        return Finished(load_run(run.folder.path), parameters)


class Runs:
    """Commands that come to the same run share its folder. One that fails stops only its own tables."""

    def __init__(self, commands: Commands, home: Path, terminal: Progress) -> None:
        self._commands, self._home, self._terminal = commands, home, terminal
        self._clock = Clock(terminal)
        self._session = Session(progress=self._clock)
        self._folders: dict[Command, Path] = {}
        self._planned: dict[Path, _Planned] = {}
        self._needs: dict[str, list[Path]] = {}  # by table
        self._finished: dict[Path, Finished] = {}
        self._unreadable: dict[str, UserError] = {}  # by cohort, so that no download is tried twice
        self.problems: dict[str, str] = {}  # by table

    def plan(self, tables: Mapping[str, Sequence[Command]]) -> None:
        """Read the cohorts, check every run, and say how many fits there are to make."""
        refused: dict[Command, str] = {}
        for name, commands in tables.items():
            for command in commands:
                if command not in self._folders and command not in refused:
                    try:
                        self._add(command)
                    except UserError as error:
                        refused[command] = str(error)
                if command in refused:
                    self.problems[name] = refused[command]
                    break
            else:
                self._needs[name] = list(dict.fromkeys(self._folders[command] for command in commands))
        runs = [self._planned[folder] for folder in self._wanted()]
        fits, missing = sum(run.fits for run in runs), sum(run.missing for run in runs)
        self._terminal.note(
            f"These tables need {counted(fits, 'fit')} in {counted(len(runs), 'run')}: "
            f"{fits - missing:,} are finished, and {missing:,} are to be made."
        )
        if self.problems:
            self._terminal.note(f"To be skipped, for the reasons at the end: {', '.join(self.problems)}.")

    def complete(self, first: str) -> None:
        """The model `first` leads, so that the estimate of the time rests on the one that matters."""
        planned = self._planned
        order = sorted(self._wanted(), key=lambda f: (planned[f].model != first, planned[f].inputs))
        for folder in order:
            self._clock.expect(planned[folder].model, planned[folder].work)
        for number, folder in enumerate(order, 1):
            run = planned[folder]
            title = f"Run {number} of {len(order)}: {run.command}" if run.missing else ""
            try:
                with self._clock.run(title, run.model, run.work):
                    if folder in self._wanted():  # unless its tables have failed since
                        self._finished[folder] = run.finish()
            except UserError as error:
                for name in [name for name, folders in self._needs.items() if folder in folders]:
                    self.problems[name] = str(error)
                    del self._needs[name]

    def finished(self, command: Command) -> Finished:
        return self._finished[self._folders[command]]

    def listing(self) -> pd.DataFrame:
        rows = [
            (
                folder.name,
                " ".join(name for name, folders in self._needs.items() if folder in folders),
                self._planned[folder].fits,
                " ".join(self._finished[folder].run.marks),
                f"fmri-run {self._planned[folder].command}",
            )
            for folder in self._wanted()
        ]
        return pd.DataFrame(rows, columns=["run", "tables", "fits", "marks", "command"])

    def _wanted(self) -> dict[Path, None]:
        return dict.fromkeys(folder for folders in self._needs.values() for folder in folders)

    def _add(self, command: Command) -> None:
        config = self._commands.config(command, out=str(self._home))
        experiment = self._session.experiment(config)
        if (key := cohort_key(experiment)) in self._unreadable:
            raise self._unreadable[key]
        try:
            self._session.cohort(experiment)
        except UserError as error:
            self._unreadable[key] = error
            raise
        run = evaluate.Run.of(experiment, self._session, sweep=True)
        if run.folder.path not in self._planned:
            self._planned[run.folder.path] = _Planned.of(command, run)
        self._folders[command] = run.folder.path
