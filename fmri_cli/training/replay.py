"""Whether changed code still computes what a saved fit computed.

A run keeps its fits' answers on two made-up scans, which pass through the features, the fitted transforms
and the model. Code of another hash must give these answers again. One fit speaks for all of its recipe.
"""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np
import pandas as pd
import torch
from pydantic_core import to_jsonable_python

from fmri_cli.core.cache import Cache
from fmri_cli.core.errors import UserError
from fmri_cli.core.files import read_checked, write_checked
from fmri_cli.core.hashing import digest
from fmri_cli.core.mistakes import explained
from fmri_cli.core.progress import Progress
from fmri_cli.data.cohort import Cohort
from fmri_cli.evaluation.splits import Split
from fmri_cli.features import volumes
from fmri_cli.features.batching import torch_threads
from fmri_cli.features.covariates import DEMOGRAPHICS
from fmri_cli.training.identity import applied_code
from fmri_cli.training.recipe import Recipe
from fmri_cli.training.restore import SavedFit
from fmri_cli.training.store import answers_path, fit_path, read_fit

# As a share of the largest logit. Another processor or order of summing stays far below it.
_TOLERANCE, _NEAR_ZERO = 1e-3, 1e-5
_SHARED_SIGNALS = 3


def save_answers(folder: Path, recipes: Mapping[Split, Recipe], cohort: Cohort) -> None:
    """For the finished fits in `folder`, unless their answers are there."""
    before, answers = read_checked(answers_path(folder)) or {}, {}
    for split, recipe in {_settings(recipe): (split, recipe) for split, recipe in recipes.items()}.values():
        fit, record = read_fit(fit_path(folder, split))
        key = digest(record)  # not its identity: a fit that a GPU makes again has other weights
        if not (answer := before.get(key)):
            answer = {"scans": _outline(cohort, recipe), "logits": None}
            with suppress(UserError):  # as from a model that needs a GPU. That is no reason to lose a run
                answer["logits"] = _logits(SavedFit(fit, recipe, record), answer["scans"]).tolist()
        answers[key] = answer
    if answers != before:
        write_checked(answers_path(folder), answers)


def check_answers(folder: Path, fits: Sequence[SavedFit]) -> None:
    """Refuse these fits, which are all of `folder`, unless the installed code computes what theirs did."""
    if not (changed := [one for one in fits if one.record["recipe"]["code"] != applied_code(one.recipe)]):
        return
    answers = read_checked(answers_path(folder)) or {}
    unproven = {_settings(one.recipe) for one in changed}
    try:
        for one in changed:
            if (answer := answers.get(digest(one.record))) and answer["logits"]:
                _compare(_logits(one, answer["scans"]), np.array(answer["logits"]))
                unproven.discard(_settings(one.recipe))
        if unproven:
            raise UserError(f"{answers_path(folder)} is damaged, or has no answers to test it by.")
    except UserError as error:
        raise UserError(
            f"The code of {fits[0].recipe.name} has changed since {folder} was saved. {error}\n"
            "Go back to the versions in the run's run.json, or train again. "
            "To use the fits with this code all the same, add accept_edits=true."
        ) from None


def _compare(found: np.ndarray, expected: np.ndarray) -> None:
    largest = np.abs(expected).max()
    if (apart := np.abs(found - expected).max()) > _TOLERANCE * largest + _NEAR_ZERO:
        raise UserError(f"It gives other answers: logits of up to {largest:.2g} have moved by {apart:.2g}.")


def _settings(recipe: Recipe) -> str:
    return digest(to_jsonable_python(recipe.settings()))


def _outline(cohort: Cohort, recipe: Recipe) -> dict[str, Any]:
    """Scans as long as the cohort's longest and shortest, with its commonest values. It names nobody."""
    scans = cohort.scans
    read = {*DEMOGRAPHICS, *chain(*recipe.correction.columns.values())} & {*scans}
    columns = {name: [mode(scans[name].dropna().tolist() or [None])] * 2 for name in sorted(read)}
    ends = [scans["frames"].argmax(), scans["frames"].argmin()]
    for name in sorted({"frames", "tr"} & {*scans}):
        columns[name] = [None if pd.isna(value) else value for value in scans[name].iloc[ends].tolist()]
    return {
        "columns": columns,
        "regions": [[atlas, series[0].shape[1]] for atlas, series in cohort.series.items()],
        "scale": float(f"{next(iter(cohort.series.values()))[0].std(axis=0).mean():.1g}"),
    }


def _logits(saved: SavedFit, outline: Mapping[str, Any]) -> np.ndarray:
    """Less their mean, which no probability depends on. Always on the CPU, and in full precision."""
    # What is drawn here is part of the format. NumPy promises that this generator never changes.
    random, shapes = np.random.RandomState(0), saved.fit.shapes.inputs
    with explained("It fails on two made-up scans"), torch_threads(1), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        units = saved.recipe.units(_made_up(outline, random))
        images = {
            name: torch.tensor(_image(name, (2, *shapes[name]), random), dtype=torch.float32)
            for name in volumes.NAMES
            if name in shapes
        }
        no_cache = Cache(Path(os.devnull), 0, Progress())
        applied = saved.on(saved.examples(units.take([0, -1]), torch.device("cpu"), no_cache, images))
        with torch.no_grad():
            logits = torch.cat([applied.logits(batch) for batch in applied.batches()]).double()
        if not logits.isfinite().all():
            raise ValueError("the logits are not numbers")
    return (logits - logits.mean(1, keepdim=True)).numpy()


def _made_up(outline: Mapping[str, Any], random: np.random.RandomState) -> Cohort:
    names = ["first", "second"]
    scans = pd.DataFrame({**outline["columns"], "person": names, "scan": names, "digest": names})
    series = {}
    for atlas, regions in outline["regions"]:
        series[atlas] = [outline["scale"] * _series(frames, regions, random) for frames in scans["frames"]]
        series[atlas][1][:, regions // 2] *= regions < 5  # a dead region, where one can be spared
    return Cohort(scans, scans, (), series, simulated=True)


def _series(frames: int, regions: int, random: np.random.RandomState) -> np.ndarray:
    """Correlated between regions and in time, and not centred."""
    shared = random.randn(frames + 1, _SHARED_SIGNALS) @ random.randn(_SHARED_SIGNALS, regions)
    noise = random.randn(frames + 1, regions) + shared / 2
    return ((noise[1:] + noise[:-1]) / 2 + random.randn(regions)).astype(np.float32)


def _image(name: str, shape: tuple[int, ...], random: np.random.RandomState) -> np.ndarray:
    """As `features.volumes` describes them. Resampling is part of reading, and is not replayed."""
    if name == "volumes":
        return random.randn(*shape)
    weights = random.rand(*shape) ** 20
    return weights / weights.sum(axis=(-3, -2, -1), keepdims=True)
