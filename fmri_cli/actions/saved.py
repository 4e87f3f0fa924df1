"""A finished run, opened so that its fits can be used."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from omegaconf import DictConfig, OmegaConf
from pydantic import Field

from fmri_cli.actions.experiment import Experiment
from fmri_cli.config import compose
from fmri_cli.core.cache import Cache
from fmri_cli.core.errors import UserError
from fmri_cli.core.files import read_checked
from fmri_cli.core.progress import Progress
from fmri_cli.core.settings import Settings, UserPath
from fmri_cli.data.cohort import Cohort
from fmri_cli.evaluation.splits import Split
from fmri_cli.own_folders import use_own_folders
from fmri_cli.reporting.runs import Run, load_run
from fmri_cli.training.backend import choose_device
from fmri_cli.training.recipe import Recipe
from fmri_cli.training.replay import check_answers
from fmri_cli.training.restore import Applied, Examples, SavedFit
from fmri_cli.training.store import REPAIR, fit_path


class UsesRun(Settings):
    run: UserPath = Field(description="a finished run's folder")
    accept_edits: bool


@dataclass(frozen=True)
class Fold:
    """One fit, and who it has met. Under a published protocol, a test person may be among them."""

    saved: SavedFit
    trained_on: frozenset[str]
    held_out: tuple[str, ...]


def folds_of(run: Run, model: str | None = None, *, accept_edits: bool = False) -> list[Fold]:
    """The fits of the run's model, or of one of its baselines."""
    if not read_checked(run.path / "run.json"):  # which says what the classes are
        raise UserError(f"{run.path / 'run.json'} is damaged. {REPAIR}")
    table, folder, folds = run.splits, run.path / "fits" / (model or run.model), []
    owners = dict(zip(table.get("unit", table["person"]), table["person"], strict=True))
    for repeat, number in table[["repeat", "fold"]].drop_duplicates().to_numpy().tolist():
        saved = SavedFit.read(fit_path(folder, Split(repeat, number, (), (), ())))
        split = saved.fit.split
        met = frozenset(owners.get(name, name) for name in split.train + split.validation)
        folds.append(Fold(saved, met, tuple(sorted({owners.get(name, name) for name in split.test} - met))))
    if not accept_edits:
        check_answers(folder, [fold.saved for fold in folds])
    return folds


@dataclass(frozen=True)
class Study:
    """A run together with the cohort that it was made on."""

    run: Run
    folds: list[Fold]
    cohort: Cohort
    device: torch.device
    cache: Cache
    progress: Progress

    def applied(self, fold: Fold, people: tuple[str, ...]) -> tuple[Applied, Examples]:
        examples = fold.saved.examples(self.cohort.take(self.cohort.rows(people)), self.device, self.cache)
        return fold.saved.on(examples), examples

    def held_out(self, least: int = 1) -> list[Fold]:
        """The folds that have so many test people whom their fit never met."""
        if folds := [fold for fold in self.folds if len(fold.held_out) >= least]:
            return folds
        why = "Use fewer folds." if self.run.strict else "Use a run made under protocol=strict."
        raise UserError(f"No fit of {self.run.path} has {least} or more test people whom it never saw. {why}")


@contextmanager
def open_study(
    folder: Path,
    progress: Progress,
    command: DictConfig | None = None,
    accept_edits: bool = False,
    check: Callable[[Recipe], object] = lambda recipe: None,
) -> Iterator[Study]:
    """Read the run's data again, from where its config says unless the `command` says otherwise.

    `check` may refuse the run's model first.
    """
    use_own_folders()
    run = load_run(folder)
    folds = folds_of(run, accept_edits=accept_edits)
    check(folds[0].saved.recipe)
    config = OmegaConf.create(run.config | {"baselines": []})
    if config.device != "cpu":
        config.device = "auto"
    if not Path(config.data.root).expanduser().is_dir():  # the run comes from another machine
        config.data.root = compose([]).data.root
    config.merge_with(_typed(command, run) if command else {})
    experiment = Experiment.of(config, lambda _: folds[0].saved.recipe)  # no default recipe is needed
    advice = (
        f"If its data have moved, say where to, as in data={run.facts['data']} data.root=... or data.path=..."
    )
    with experiment.general.open_cache(progress) as cache:
        try:
            cohort = experiment.cohort(cache, progress)
        except UserError as error:
            raise UserError(f"The run's own data are needed. {error}\n{advice}") from None
        if cohort.fingerprint != run.facts["data_fingerprint"]:
            raise UserError(
                f"These scans, labels or people are not those that {folder} was made on. {advice}"
            )
        yield Study(run, folds, cohort, choose_device(experiment.general.device), cache, progress)


def spread_sample(people: tuple[str, ...], most: int | None) -> tuple[str, ...]:
    """At even steps through the sorted ids, which spreads them over the sites."""
    count = min(len(people), most or len(people))
    return tuple(people[index * len(people) // count] for index in range(count))


def _typed(command: DictConfig, run: Run) -> dict[str, Any]:
    """What the command says of this machine, and of where the data are now."""
    given: Any = OmegaConf.to_container(command.data, resolve=True)
    data = _changed(given, compose([f"data={given['name']}"]).data)
    if given["name"] not in (run.facts["data"], "synthetic"):
        raise UserError(
            f"{run.path} was made on data={run.facts['data']}. For other data, use action=predict."
        )
    typed = {key: command[key] for key in ("device", "cache", "cache_gb")} | {"data": data}
    if run.facts.get("test_data") and "test_data" in command.cv:
        typed["cv"] = {"test_data": {k: v for k, v in command.cv.test_data.items() if k != "name"}}
    return typed


def _changed(values: Mapping[str, Any], defaults: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value != defaults.get(key)}
