"""`action=predict`: apply a finished run's fits to new scans."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from omegaconf import DictConfig, OmegaConf

from fmri_cli.actions.experiment import General
from fmri_cli.actions.new_scans import OneScan, already_met, in_atlases, in_classes, load_new
from fmri_cli.actions.saved import Fold, UsesRun, folds_of
from fmri_cli.actions.scoring import Scorer
from fmri_cli.actions.sections import own_settings, resolve, target
from fmri_cli.config import compose
from fmri_cli.core.errors import UserError, some
from fmri_cli.core.hashing import digest
from fmri_cli.core.progress import Progress
from fmri_cli.core.settings import UserPath, parse
from fmri_cli.data.cohort import Cohort
from fmri_cli.data.source import Source
from fmri_cli.features.fitted import covariate_notes
from fmri_cli.reporting.derived import DerivedFolder
from fmri_cli.reporting.prediction import FILES, NOTICE, Prediction
from fmri_cli.reporting.runs import Run, load_run
from fmri_cli.reporting.terminal import Terminal
from fmri_cli.training.backend import choose_device
from fmri_cli.training.seen import Seen

_PREPROCESSING = ("pipeline", "strategy")


class Predict(UsesRun):
    scan: UserPath | None
    labels: dict[str, str] | None
    shared_ids: bool


def run(config: DictConfig, *, sweep: bool = False) -> Path:
    """Returns the folder of `predictions.csv`. In a `sweep`, `out` is the folder's parent."""
    settings, general, terminal = own_settings(config, Predict), own_settings(config, General), Terminal()
    source, trained = parse(*target(resolve(config), "data"), "data"), load_run(settings.run)
    folds, seen = folds_of(trained, accept_edits=settings.accept_edits), Seen.read(trained.path)
    source, notes = _source(source, settings.scan, trained), _Notes(terminal)
    makers = folds[0].saved.recipe.features.makers(folds[0].saved.recipe.inputs)
    regions = dict(list(seen.regions.items())[: None if "views" in makers else 1])
    with general.open_cache(terminal) as cache:
        whole = load_new(source, regions, cache, terminal)
        cohort = in_classes(in_atlases(whole, regions, notes), trained.classes, settings.labels or {})
        if "volumes" in makers:
            makers["volumes"].check(cohort)
        asked = settings.model_dump(include={"labels", "shared_ids", "accept_edits"})
        identity = digest(trained.facts["identity"], cohort.fingerprint, cohort.scans.to_csv(), asked)
        folder = DerivedFolder.claim(general.out, sweep, "predict", identity, trained, FILES)
        for note in _differences(trained, folds, source, cohort):
            notes.note(note)
        models = {trained.model: folds}
        if cohort.scans["label"].isin(trained.classes).any():
            models |= _baselines(trained, settings.accept_edits, notes)
        met = already_met(
            whole, seen, [f.trained_on for fs in models.values() for f in fs], settings.shared_ids
        )
        met_by = {name: met[at * len(folds) :][: len(folds)] for at, name in enumerate(models)}
        scorer = Scorer(cohort, choose_device(general.device), cache, terminal)
        scored = {name: scorer.score(models[name], met_by[name]) for name in models}
    prediction = Prediction(
        cohort,
        {
            name: (rows, models[name][0].saved.recipe.features.segments.vote)
            for name, (rows, _) in scored.items()
        },
        scored[trained.model][1],
        set().union(*met_by[trained.model]),
    )
    facts = {"notice": NOTICE, "data": source.name, "simulated": cohort.simulated}
    folder.write(prediction.tables(), facts | {"notes": [*notes.lines, *prediction.notes()]})
    for line in (*prediction.notes(), *prediction.summary(), *trained.marks, NOTICE):
        terminal.note(line)
    terminal.note(f"Predictions: {folder.path / 'predictions.csv'}")
    return folder.path


@dataclass
class _Notes(Progress):
    """Said at once, and kept for the record."""

    terminal: Progress
    lines: list[str] = field(default_factory=list)

    def note(self, text: str) -> None:
        self.terminal.note(text)
        self.lines.append(text)


def _source(source: Source, scan: Path | None, trained: Run) -> Source:
    if scan is None:
        if source.name == "synthetic" and not trained.facts["simulated"]:
            raise UserError("Say which scans to predict: scan=<file>, or data=table data.path=<sheet>.")
        return source
    if source.name not in ("synthetic", "table") or getattr(source, "path", None):
        raise UserError("scan= takes the place of a dataset, so give only one of them.")
    defaults: Any = OmegaConf.to_container(compose(["data=table"]).data, resolve=True)
    del defaults["_target_"]
    typed = source.model_dump(include=None if source.name == "table" else set(Source.model_fields))
    return parse(OneScan, defaults | typed | {"name": "table", "path": scan}, "data")


def _baselines(trained: Run, accept_edits: bool, progress: Progress) -> dict[str, list[Fold]]:
    found = {}
    for name in trained.facts["baselines"]:
        try:
            found[name] = folds_of(trained, name, accept_edits=accept_edits)
        except UserError as error:
            progress.note(f"The baseline {name} is left out. {error}")
    return found


def _differences(trained: Run, folds: Sequence[Fold], source: Source, cohort: Cohort) -> Iterator[str]:
    """How these scans are unlike those of the training."""
    for key in _PREPROCESSING:
        before, now = trained.config["data"].get(key), getattr(source, key, None)
        if before and now and before != now:
            yield f"The run was trained with data.{key}={before}, and these scans have {now}."
    lengths = trained.cohort.loc[trained.cohort["included"], "frames"].astype(int)
    if len(odd := cohort.scans.loc[~cohort.scans["frames"].between(lengths.min(), lengths.max()), "scan"]):
        yield f"The run saw {lengths.min()} to {lengths.max()} frames a scan. Shorter or longer: {some(odd)}."
    fitted = (pair for fold in folds for pair in fold.saved.transforms(torch.device("cpu")))
    yield from covariate_notes(fitted, cohort.scans)
