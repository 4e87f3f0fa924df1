"""Analyses of a finished run for the papers' figures. Each takes the run's folder, the folder to write to
and words for every title, and returns the files that it wrote. What a fit computes is taken from held-out
people, in the first repeat, so that everybody counts once.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fmri_cli.actions.saved import Fold, Study, open_study, spread_sample
from fmri_cli.core.errors import UserError
from fmri_cli.core.progress import Progress
from fmri_cli.evaluation.groups import alignment, by_person
from fmri_cli.features.connectivity import pearson, upper_triangle
from fmri_cli.features.inputs import compute_inputs
from fmri_cli.features.scans import Batch
from fmri_cli.reporting.derived import has_places
from fmri_cli.reporting.group_figures import GroupFigures
from fmri_cli.reporting.state_figures import write_states
from fmri_cli.training.recipe import Recipe
from fmri_cli.training.restore import Applied

_REFERENCE_PEOPLE = 32
Method = Callable[[Applied, Batch], Tensor]


def group_chords(run: Path, out: Path, title: str = "", edges: int = 30) -> list[Path]:
    """Each class's strongest correlations, and the largest differences. No model is involved."""
    with open_study(run, Progress()) as study:
        cohort = study.cohort
    atlas = next(iter(cohort.series))
    values = np.array([upper_triangle(pearson(torch.tensor(scan))).numpy() for scan in cohort.series[atlas]])
    people, means = by_person(cohort.scans, values)
    figures = GroupFigures(study.run, people, cohort.regions[atlas], out, "group_chords", title)
    return figures.chords(means, edges)


def recurrent_states(run: Path, out: Path, title: str = "", states: int = 6, within: int = 3) -> list[Path]:
    """k-means on the recurrent state at each window: `states` for everybody, and `within` in each class.

    Every fit has hidden units of its own. So all encode the same few people, which gives each a rotation to
    the first fit's units, and the mean state of each window, which holds the recurrence's warming up.
    """

    def states_of(applied: Applied, batch: Batch) -> Tensor:
        return applied.model.window_states(**batch)  # type: ignore[operator]

    with open_study(run, Progress(), check=_has("window_states", "recurrent states")) as study:
        reference = spread_sample(tuple(study.cohort.people.index), _REFERENCE_PEOPLE)
        target, tables, found = None, list[pd.DataFrame](), []
        for fold in _first_repeat(study):
            common = _outputs(study, fold, reference, states_of)[1]
            mean = common.mean(axis=0)
            target = common - mean if target is None else target
            rows, values = _outputs(study, fold, fold.held_out, states_of)
            found.append(((values - mean) @ alignment(common - mean, target)).reshape(*values.shape[:2], -1))
            tables.append(rows.assign(fold=len(tables)))
    figures = GroupFigures(study.run, pd.concat(tables), pd.DataFrame(), out, "recurrent_states", title)
    return write_states(figures, "Recurrent states of held-out people", np.concatenate(found), states, within)


def window_states(run: Path, out: Path, title: str = "", states: int = 6, within: int = 3) -> list[Path]:
    """The same on the windows' connectivity, which no fit has touched."""

    def check(recipe: Recipe) -> None:
        if not recipe.features.windows:
            raise UserError(f"{recipe.name} has no features.windows, so there are no states to find.")

    with open_study(run, Progress(), check=check) as study:
        features, cohort = study.folds[0].saved.recipe.features, study.cohort
        if features.kind.fitted:
            features = features.model_copy(update={"connectivity": "ledoit_wolf"})
        inputs = compute_inputs(cohort, ["edges"], features, study.device, study.cache, Progress())
    figures = GroupFigures(
        study.run,
        cohort.scans.drop(columns="fold", errors="ignore"),
        pd.DataFrame(),
        out,
        "window_states",
        title,
    )
    windows = inputs.tensors["edges"].cpu().float().numpy()
    return write_states(figures, "States of windowed connectivity", windows, states, within)


def learned_connectivity(run: Path, out: Path, title: str = "") -> list[Path]:
    """The volume model's matrices by class. Latent channels differ from fit to fit, so one fit is shown."""
    figures, edges = _described(run, out, "learned_connectivity", title, "connectivity", placed=False)
    return figures.matrices(edges)


def attention_maps(run: Path, out: Path, title: str = "") -> list[Path]:
    """The volume model's attention by region, for each class by sex and age."""
    figures, attention = _described(run, out, "attention_maps", title, "attention", placed=True)
    return figures.region_maps(attention, "Attention (0: on all frames alike; 1: on a single frame)")


def connectomes(run: Path, out: Path, title: str = "", edges: int = 30) -> list[Path]:
    """The volume model's strongest connections on the brain, for each class and three people of it."""
    figures, values = _described(run, out, "connectomes", title, "connectivity", placed=True)
    return figures.connectomes(values, edges)


def _described(
    run: Path, out: Path, name: str, title: str, key: str, *, placed: bool
) -> tuple[GroupFigures, np.ndarray]:
    """One entry of the model's `describe`, averaged over each held-out person's clips."""

    def entry(applied: Applied, batch: Batch) -> Tensor:
        if (values := applied.model.describe(**batch).get(key)) is None:  # type: ignore[operator]
            raise UserError(f"The model has no {key}.")
        return upper_triangle(values) if key == "connectivity" else values

    with open_study(run, Progress(), check=_has("describe", "learned connectivity")) as study:
        folds = _first_repeat(study)
        volumes, images = folds[0].saved.recipe.features.volumes, study.cohort.images
        regions = images.regions if images and volumes and volumes.regions == "atlas" else None
        if placed and regions is not None and not has_places(regions):
            raise UserError("No coordinates are known for the regions of this atlas.")
        if placed and regions is None:
            raise UserError(
                "The model's channels are not an atlas's regions, so they have no place on a brain."
            )
        parts = [
            by_person(*_outputs(study, f, f.held_out, entry)) for f in folds[: 1 if regions is None else None]
        ]
    people, values = pd.concat(rows for rows, _ in parts), np.concatenate([values for _, values in parts])
    if regions is None:
        channels = range(1, round((2 * values.shape[1]) ** 0.5 + 0.5) + 1)
        regions = pd.DataFrame({"id": [f"channel {number}" for number in channels]})
        title = "; ".join(filter(None, (title, "latent channels of one fit, which are not brain regions")))
    return GroupFigures(study.run, people, regions, out, name, title), values


def _has(method: str, what: str) -> Callable[[Recipe], None]:
    def check(recipe: Recipe) -> None:
        if not hasattr(recipe.model, method):
            raise UserError(f"{recipe.name} has no {what}.")

    return check


def _first_repeat(study: Study) -> list[Fold]:
    folds = study.held_out()
    return [fold for fold in folds if fold.saved.fit.split.repeat == folds[0].saved.fit.split.repeat]


def _outputs(
    study: Study, fold: Fold, people: tuple[str, ...], method: Method
) -> tuple[pd.DataFrame, np.ndarray]:
    applied, examples = study.applied(fold, people)
    with torch.no_grad():
        return examples.rows, torch.cat([method(applied, batch).cpu() for batch in applied.batches()]).numpy()
