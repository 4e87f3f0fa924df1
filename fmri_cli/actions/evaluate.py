"""`action=evaluate`: cross-validate one model beside the baselines, and write the run's folder."""

import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from omegaconf import DictConfig

from fmri_cli import __version__
from fmri_cli.actions.experiment import Experiment
from fmri_cli.actions.sections import own_settings
from fmri_cli.actions.session import Session
from fmri_cli.core.errors import UserError
from fmri_cli.core.hashing import digest
from fmri_cli.core.settings import Settings
from fmri_cli.data.cohort import Cohort
from fmri_cli.data.source import EXTERNAL
from fmri_cli.evaluation.protocol import Plan
from fmri_cli.evaluation.tuning import Tuner
from fmri_cli.reporting.folder import RunFolder
from fmri_cli.reporting.results import Results
from fmri_cli.reporting.terminal import Terminal
from fmri_cli.reporting.tuned import TunedResults
from fmri_cli.training.backend import choose_device, describe
from fmri_cli.training.engine import Engine, Order
from fmri_cli.training.recipe import Recipe
from fmri_cli.training.replay import save_answers
from fmri_cli.training.seen import Seen, save_seen

_PACKAGES = ("torch", "numpy", "scipy", "pandas")


class _Own(Settings):
    dry_run: bool = False  # other actions' configs lack it


def run(config: DictConfig, *, sweep: bool = False, session: Session | None = None) -> Path:
    """Returns the run's folder. In a `sweep`, `out` is the folder's parent."""
    start, session = time.perf_counter(), session or Session()
    experiment, dry = session.experiment(config), is_dry_run(config)
    planned = Run.of(experiment, session, sweep=sweep)
    if not dry:
        return planned.complete(start=start)
    planned.introduce()
    session.progress.note(
        f"Dry run: the settings are valid. Fits to make in {planned.folder.path}: {planned.missing()}."
    )
    return planned.folder.path


def is_dry_run(config: DictConfig) -> bool:
    return own_settings(config, _Own).dry_run


@dataclass(frozen=True)
class Run:
    """A checked experiment and its folder. It holds no data: that is the session's to keep or drop."""

    experiment: Experiment
    session: Session
    engine: Engine
    folder: RunFolder

    @classmethod
    def of(
        cls, experiment: Experiment, session: Session, *, sweep: bool = False, elsewhere: str | None = None
    ) -> "Run":
        """Writes nothing. `elsewhere` plans for another machine, on which `auto` is that precision."""
        general, model = experiment.general, experiment.model
        device = torch.device("cpu") if elsewhere else choose_device(general.device)
        plan = session.plan(experiment)
        with general.open_cache(session.progress) as cache:
            engine = Engine(device, cache, session.progress, session.kept, elsewhere or "auto")
            for recipe in _recipes(experiment):
                engine.check(recipe, plan.cohort)
        tuner = _tuner(experiment, engine, plan)
        identity = digest(
            tuner.identity if tuner else engine.identity(model, plan.cohort),
            _split_fingerprint(plan),
            model.name,
            general.seed,
            experiment.protocol.model_dump(),
        )
        parent = general.out or Path("outputs", experiment.source.name)
        exact = general.out and not sweep
        folder = RunFolder(parent if exact else parent / f"{model.name}-{identity[:10]}", identity)
        folder.record()  # refuses a folder that is another run's
        return cls(experiment, session, engine, folder)

    @property
    def cohort(self) -> Cohort:
        return self.session.cohort(self.experiment)

    @property
    def plan(self) -> Plan:
        return self.session.plan(self.experiment)

    def missing(self) -> int:
        return len(self.missing_fits())

    def missing_fits(self) -> set[str]:
        """The identities of the fits that the folder lacks. Runs that share a fit give it the same."""
        experiment, plan = self.experiment, self.plan
        tuner = _tuner(experiment, self.engine, plan)
        plain = experiment.baselines if tuner else (experiment.model, *experiment.baselines)
        missing = {
            order.identity for recipe in plain for order in self._orders(recipe, plan) if not order.saved()
        }
        return missing | tuner.missing(self.folder.fits(experiment.model.name)) if tuner else missing

    def first_orders(self) -> list[Order]:
        """The model's fits that wait for no other. Make them only while the folder is `begun`."""
        model, plan = self.experiment.model, self.plan
        if tuner := _tuner(self.experiment, self.engine, plan):
            return [
                order for orders in tuner.trials(self.folder.fits(model.name)).values() for order in orders
            ]
        return self._orders(model, plan)

    def complete(self, *, figures: bool = True, start: float | None = None) -> Path:
        self.introduce()
        results, facts = self.fit(start)
        self.report(results, facts, figures=figures)
        self.show(results)
        return self.folder.path

    def fit(self, start: float | None = None) -> tuple[Results, dict[str, Any]]:
        """Make the missing fits. Returns what `report` takes."""
        start, experiment = start or time.perf_counter(), self.experiment
        with self.begun() as (results, facts):
            plan, name, fits = results.plan, experiment.model.name, {}
            if tuner := _tuner(experiment, self.engine, plan):
                fits[name], choices = tuner.run(self.folder.fits(name))
                chosen = [tuner.tuning.candidates[choice.chosen].recipe for choice in choices]
                save_answers(self.folder.fits(name), dict(zip(plan.splits, chosen, strict=True)), plan.cohort)
            for recipe in results.recipes[len(fits) :]:
                fits[recipe.name] = self.engine.obtain(self._orders(recipe, plan))
                save_answers(self.folder.fits(recipe.name), {plan.splits[0]: recipe}, plan.cohort)
        results = replace(results, fits=fits)
        if tuner:
            results = TunedResults(**vars(results), chosen=chosen, tuning=tuner.table(choices))
        fit_seconds = {name: round(sum(fit.seconds for fit in found), 2) for name, found in fits.items()}
        timings = {"seconds": round(time.perf_counter() - start, 2), "fit_seconds": fit_seconds}
        return results, facts | {"timings": timings, "intervals": results.uncertainty.description}

    def report(self, results: Results, facts: dict[str, Any], *, figures: bool = True) -> None:
        """Write the tables and figures. It needs no GPU, and little of the session."""
        figures &= self.experiment.general.figures
        with self.folder.claim(self.session.progress):
            self.folder.finish(results, self.experiment.yaml, facts, figures)

    def introduce(self) -> None:
        if isinstance(terminal := self.session.progress, Terminal):
            _introduce(self.experiment, self.cohort, terminal)
        for recipe in (self.experiment.model, *self.experiment.baselines):
            self.engine.note_uncorrected(recipe)

    def show(self, results: Results) -> None:
        if isinstance(terminal := self.session.progress, Terminal):
            if isinstance(results, TunedResults):
                terminal.note(results.choices)
            terminal.show_results(results, self.folder.path, figures=self.experiment.general.figures)

    @contextmanager
    def begun(self) -> Iterator[tuple[Results, dict[str, Any]]]:
        """Hold the folder, with all in it that is known before the fits."""
        experiment, cohort = self.experiment, self.cohort
        recipes = (experiment.model, *experiment.baselines)
        results = Results(cohort, experiment.protocol, self.plan, recipes, {}, experiment.title(cohort))
        facts = _facts(experiment, results, self.engine)
        with self.folder.claim(self.session.progress):
            self.folder.begin(results, experiment.yaml, facts)
            if not (self.folder.record().get("finished") and _has_seen(self.folder.path)):
                save_seen(self.folder.path, cohort, experiment.scheme.group)
            try:
                yield results, facts
            finally:
                self.engine.cache.trim()

    def _orders(self, recipe: Recipe, plan: Plan) -> list[Order]:
        return self.engine.orders(recipe, plan.cohort, plan.splits, self.folder.fits(recipe.name))


def _has_seen(folder: Path) -> bool:
    with suppress(UserError):
        return bool(Seen.read(folder))
    return False


def _recipes(experiment: Experiment) -> list[Recipe]:
    tried = [c.recipe for c in experiment.tuning.candidates] if experiment.tuning else [experiment.model]
    return [*tried, *experiment.baselines]


def _tuner(experiment: Experiment, engine: Engine, plan: Plan) -> Tuner | None:
    if not experiment.tuning:
        return None
    return Tuner(experiment.tuning, experiment.scheme, engine, plan.cohort, plan.splits)


def _introduce(experiment: Experiment, cohort: Cohort, terminal: Terminal) -> None:
    name = experiment.model.name
    terminal.show_cohort(cohort, experiment.title(cohort))
    if experiment.test_source:
        tested = cohort.people[EXTERNAL]
        terminal.note(f"Training on {(~tested).sum()} people, and testing on {tested.sum()} others.")
    if len(cohort.series) > 1 and "views" not in experiment.model.features.makers(experiment.model.inputs):
        terminal.note(f"{name} reads only the first atlas, {next(iter(cohort.series))}.")
    if experiment.ignored:
        terminal.note(f"{name} ignores {', '.join(experiment.ignored)}.")


def _split_fingerprint(plan: Plan) -> str:
    return digest(plan.table.to_numpy().tolist())


def _facts(experiment: Experiment, results: Results, engine: Engine) -> dict[str, Any]:
    cohort = results.cohort
    versions = {"fmri-run": __version__, "python": platform.python_version()}
    return {
        "model": experiment.model.name,
        "baselines": [recipe.name for recipe in experiment.baselines],
        "data": experiment.source.name,
        "test_data": experiment.test_source and experiment.test_source.name,
        "simulated": cohort.simulated,
        "shuffled_labels": experiment.shuffled,
        "protocol": experiment.protocol.name,
        "shortcuts": experiment.protocol.shortcuts,
        "leaked_people": results.plan.leaked_people,
        "classes": cohort.classes,
        "people": len(cohort.people),
        "regions": {atlas: series[0].shape[1] for atlas, series in cohort.series.items()},
        "data_fingerprint": cohort.fingerprint,
        "split_fingerprint": _split_fingerprint(results.plan),
        "ignored": experiment.ignored,
        "tuned": experiment.tuning.keys if experiment.tuning else [],
        "device": describe(engine.device),
        "precision": engine.precision(experiment.model),
        "versions": versions | {name: version(name) for name in _PACKAGES},
    }
