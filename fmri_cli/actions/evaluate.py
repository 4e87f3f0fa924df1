"""`action=evaluate`: cross-validate one model beside the baselines, and write the run's folder."""

import platform
import time
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from fmri_cli import __version__
from fmri_cli.actions.experiment import Experiment
from fmri_cli.core.hashing import digest
from fmri_cli.data.cohort import Cohort
from fmri_cli.data.external import EXTERNAL
from fmri_cli.reporting.folder import RunFolder
from fmri_cli.reporting.results import Results
from fmri_cli.reporting.terminal import Terminal
from fmri_cli.training.backend import choose_device, describe
from fmri_cli.training.engine import Engine
from fmri_cli.training.seen import save_seen

_PACKAGES = ("torch", "numpy", "scipy", "pandas")


def run(config: DictConfig, *, sweep: bool = False) -> Path:
    """Returns the run's folder. In a `sweep`, `out` is the folder's parent."""
    start, terminal = time.perf_counter(), Terminal()
    experiment = Experiment.of(config)
    general, model = experiment.general, experiment.model
    recipes, device = (model, *experiment.baselines), choose_device(general.device)
    with general.open_cache(terminal) as cache:
        engine, cohort = Engine(device, cache, terminal), experiment.cohort(cache, terminal)
        _introduce(experiment, cohort, terminal)
        plan = experiment.plan(cohort)
        for recipe in recipes:
            engine.check(recipe, plan.cohort)
        results = Results(cohort, experiment.protocol, plan, recipes, {}, experiment.title(cohort))

        facts = _facts(experiment, results, engine)
        identity = digest(
            engine.identity(model, plan.cohort),
            facts["split_fingerprint"],
            model.name,
            general.seed,
            experiment.protocol.model_dump(),
        )
        parent = general.out or Path("outputs", experiment.source.name)
        exact = general.out and not sweep
        folder = RunFolder(parent if exact else parent / f"{model.name}-{identity[:10]}", identity)
        with folder.claim(terminal):
            folder.begin(results, experiment.yaml, facts)
            save_seen(folder.path, cohort, experiment.scheme.group)
            fits = {
                r.name: engine.cross_validate(r, plan.cohort, plan.splits, folder.fits(r.name))
                for r in recipes
            }
            results = replace(results, fits=fits)
            fit_seconds = {name: round(sum(fit.seconds for fit in found), 2) for name, found in fits.items()}
            facts["timings"] = {"seconds": round(time.perf_counter() - start, 2), "fit_seconds": fit_seconds}
            folder.finish(results, experiment.yaml, facts | {"intervals": results.uncertainty.description})
    terminal.show_results(results, folder.path)
    return folder.path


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
        "split_fingerprint": digest(results.plan.table.to_numpy().tolist()),
        "ignored": experiment.ignored,
        "device": describe(engine.device),
        "precision": engine.precision(experiment.model),
        "versions": versions | {name: version(name) for name in _PACKAGES},
    }
