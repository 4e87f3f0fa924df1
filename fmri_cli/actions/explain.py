"""`action=explain`: which edges and regions a finished run's fits rely on, measured on held-out people."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import torch
from omegaconf import DictConfig
from pydantic import Field, PositiveInt
from torch import Tensor

from fmri_cli.actions.experiment import General
from fmri_cli.actions.saved import Fold, Study, UsesRun, open_study, spread_sample
from fmri_cli.actions.sections import own_settings
from fmri_cli.core.assistant import delegate
from fmri_cli.core.errors import UserError
from fmri_cli.core.hashing import digest
from fmri_cli.evaluation.importance import activation_patterns, integrated_gradients
from fmri_cli.features import views
from fmri_cli.features.connectivity import upper_triangle
from fmri_cli.features.inputs import GRAPHS
from fmri_cli.features.scans import Batch, person_weights
from fmri_cli.reporting.derived import DerivedFolder, has_places
from fmri_cli.reporting.explanation import FILES, Explanation, Maps, View
from fmri_cli.reporting.terminal import Terminal
from fmri_cli.training.recipe import Recipe
from fmri_cli.training.restore import Applied, Examples

_FIGURES = "fmri_cli.reporting.explanation_figures"
_LEAST_PEOPLE = 3  # for a covariance within a fold
_BASELINE_PEOPLE = 100
_VIEWS = ("slow", "asymmetry")
# Of these, a model is explained through the first kind that it reads. Its other inputs keep their values.
_EXPLAINED = (("connectivity", "edges"), _VIEWS, GRAPHS, ("series",))


class Explain(UsesRun):
    top: Annotated[int, Field(ge=1, le=1000)]
    steps: Annotated[int, Field(ge=1, le=256)]
    people: Annotated[PositiveInt, Field(ge=_LEAST_PEOPLE)] | None


def run(config: DictConfig, *, sweep: bool = False) -> Path:
    """Returns the folder of tables and figures. In a `sweep`, `out` is the folder's parent."""
    settings, out, terminal = own_settings(config, Explain), own_settings(config, General).out, Terminal()
    with open_study(settings.run, terminal, config, settings.accept_edits, _explained) as study:
        identity = digest(study.run.facts["identity"], settings.model_dump(exclude=set(UsesRun.model_fields)))
        folder = DerivedFolder.claim(out, sweep, "explain", identity, study.run, FILES)
        if any(map(has_places, study.cohort.regions.values())):
            delegate(f"{_FIGURES}:load_brains")
        is_network = study.folds[0].saved.recipe.is_network
        folds, maps = study.held_out(1 if is_network else _LEAST_PEOPLE), []
        chosen = [spread_sample(fold.held_out, settings.people) for fold in folds]
        with terminal.task(f"Explaining {study.run.model}", sum(map(len, chosen))) as advance:
            for fold, people in zip(folds, chosen, strict=True):
                maps.append(_maps(study, fold, people, settings.steps, advance))
    method = "integrated gradients" if is_network else "activation patterns"
    explanation = Explanation(study.run, method, study.cohort.regions, maps, settings.top)
    facts = {"method": method, "people": len(set().union(*chosen)), "notes": list(explanation.notes())}
    folder.write(explanation.tables(), facts)
    delegate(f"{_FIGURES}:write_figures", explanation, folder.path)()
    for line in (*explanation.summary(), *explanation.notes(), *study.run.marks):
        terminal.note(line)
    terminal.note(f"Tables and figures: {folder.path}")
    return folder.path


def _explained(recipe: Recipe) -> list[str]:
    for kind in _EXPLAINED[: None if recipe.is_network else -1]:
        if names := [name for name in recipe.inputs if name in kind]:
            return names
    raise UserError(
        f"{recipe.name} cannot be explained: it reads {', '.join(recipe.inputs)}, "
        "and no edges or regions to give an importance to."
    )


def _maps(
    study: Study, fold: Fold, people: tuple[str, ...], steps: int, advance: Callable[[float], None]
) -> Maps:
    recipe, (applied, examples) = fold.saved.recipe, study.applied(fold, people)
    names, gates = _explained(recipe), []

    def contrasts(batch: Batch) -> Tensor:
        logits = applied.logits(batch)
        return logits[:, 1:] - logits[:, :1]

    def pieces() -> Iterator[tuple[Batch, Tensor]]:
        for batch, weights in _weighted(applied, examples):
            if (scores := getattr(applied.model, "region_scores", lambda **_: None)(**batch)) is not None:
                gates.append(weights @ scores.double())
            yield batch, weights
            advance(len(people) * float(weights.sum()))

    if recipe.is_network:
        found = integrated_gradients(contrasts, pieces(), _baseline(study, fold, names), steps)
    else:
        found = activation_patterns(contrasts, pieces(), names)
    view = View(next(iter(study.cohort.regions)))
    if "series" in found:
        return Maps(len(people), {}, {view: found["series"].numpy(force=True)}, {})
    if names[0] in _VIEWS:
        atlases = views.edge_slices(study.cohort).items()
        edges = {
            View(atlas, name): found[name][:, at].numpy(force=True) for name in names for atlas, at in atlases
        }
    else:
        edges = {view: np.sum([_edges(name, found[name], recipe.is_network) for name in names], axis=0)}
    return Maps(len(people), edges, {}, {view: torch.stack(gates).sum(0).numpy(force=True)} if gates else {})


def _weighted(applied: Applied, examples: Examples) -> Iterator[tuple[Batch, Tensor]]:
    """Everybody weighs the same, however many scans and segments they have."""
    people = torch.tensor(pd.factorize(examples.rows["person"])[0], device=applied.inputs.device)
    return zip(applied.batches(), person_weights(people).split(applied.batch_size), strict=True)


def _baseline(study: Study, fold: Fold, names: list[str]) -> Batch:
    """The training people's mean. For z-scored series that is zero."""
    if names == ["series"]:
        return {"series": torch.zeros((), device=study.device)}
    sums: Batch = {}
    for batch, weights in _weighted(
        *study.applied(fold, spread_sample(tuple(sorted(fold.trained_on)), _BASELINE_PEOPLE))
    ):
        sums = {name: sums.get(name, 0) + torch.tensordot(weights.float(), batch[name], 1) for name in names}
    return sums


def _edges(name: str, values: Tensor, adds_up: bool) -> np.ndarray:
    """`(contrasts, edges)`. Attributions add up over windows and a matrix's two halves; patterns average."""
    if name != "edges":
        values = upper_triangle(values + values.mT) / (1 if adds_up else 2)
    values = values.reshape(len(values), -1, values.shape[-1])
    return (values.sum(1) if adds_up else values.mean(1)).numpy(force=True)
