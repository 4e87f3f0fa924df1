"""Nested tuning: each fold chooses among recipes on its own training people, and tests only its choice.

Networks that stop early are compared on the fold's validation people, and the winner's fit is kept. Other
models are compared on inner folds, and the winner is fitted again on all of the training people.
"""

import json
import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from fmri_cli.core.errors import UserError
from fmri_cli.core.files import read_checked, write_checked
from fmri_cli.core.hashing import code_version, digest
from fmri_cli.core.settings import Settings
from fmri_cli.data.cohort import Cohort
from fmri_cli.evaluation.metrics import METRICS, Tested
from fmri_cli.evaluation.predictions import by_level, tested_rows
from fmri_cli.evaluation.splits import KFold, Scheme, Split
from fmri_cli.training.engine import Engine, Order
from fmri_cli.training.job import Fit
from fmri_cli.training.recipe import Recipe
from fmri_cli.training.store import fit_path


class Rule(Settings):
    metric: Literal["loss", "auc", "accuracy", "balanced_accuracy"]
    folds: Annotated[int, Field(ge=2, le=100)]


@dataclass(frozen=True)
class Candidate:
    values: dict[str, Any]  # by the keys as they are typed
    recipe: Recipe


@dataclass(frozen=True)
class Tuning:
    rule: Rule
    candidates: tuple[Candidate, ...]

    @property
    def keys(self) -> list[str]:
        return list(self.candidates[0].values)


@dataclass(frozen=True)
class Choice:
    chosen: int
    scores: list[float | None]  # for each candidate
    errors: list[str]


class _Inner(Order):
    """Only an inner fit's predictions are ever read, and writing its weights can take longer than fitting."""

    @classmethod
    def of(cls, order: Order) -> Order:
        return replace(cls(**vars(order)), identity=digest(order.identity, "without weights"))

    def save(self, fit: Fit) -> None:
        super().save(replace(fit, state={}))


@dataclass(frozen=True)
class Tuner:
    """One run's tuning. `folder` gets the chosen fits, as any model's, and `tuning/` with the choices."""

    tuning: Tuning
    scheme: Scheme
    engine: Engine
    cohort: Cohort
    splits: Sequence[Split]

    @cached_property
    def on_validation(self) -> bool:
        return all(self._stop_early) and all(split.validation for split in self.splits)

    @property
    def _stop_early(self) -> list[bool]:
        return [bool(c.recipe.is_network and c.recipe.train.monitor) for c in self.tuning.candidates]

    @cached_property
    def identity(self) -> str:
        recipes = [(c.values, self.engine.identity(c.recipe, self.cohort)) for c in self.tuning.candidates]
        inner = [vars(inner) for splits in self._inner.values() for inner in splits]
        return digest(code_version("evaluation/tuning.py"), self.tuning.rule.metric, recipes, inner)

    def trials(self, folder: Path) -> dict[tuple[Split, int], list[Order]]:
        """The fits that the undecided folds compare, by fold and candidate."""
        undecided = [split for split in self.splits if not self._choice(folder, split)]
        trials: dict[tuple[Split, int], list[Order]] = {}
        for number, candidate in enumerate(self.tuning.candidates if undecided else ()):
            place = folder / "tuning" / "trials" / str(number)
            if self.on_validation:
                orders = self.engine.orders(candidate.recipe, self.cohort, self.splits, place)
                of_split = dict(zip(self.splits, orders, strict=True))
                trials |= {(split, number): [_also_validating(of_split[split])] for split in undecided}
            else:
                for split in undecided:
                    own = fit_path(place, split).with_suffix("")
                    orders = self.engine.orders(candidate.recipe, self.cohort, self._inner[split], own)
                    trials[split, number] = list(map(_Inner.of, orders))
        return trials

    def missing(self, folder: Path) -> set[str]:
        """A name for each fit that is still to be made."""
        orders = [order for orders in self.trials(folder).values() for order in orders]
        chosen = {split: choice.chosen for split in self.splits if (choice := self._choice(folder, split))}
        refits = {
            digest(self.identity, vars(s)) for s in self.splits if not (s in chosen or self.on_validation)
        }
        orders += self._final(folder, chosen).values()
        return refits | {order.identity for order in orders if not order.saved()}

    def run(self, folder: Path) -> tuple[list[Fit], list[Choice]]:
        """For each split, the fit of its choice, and that choice."""
        trials = self.trials(folder)
        keys = [key for key, orders in trials.items() for _ in orders]
        made = defaultdict(list)
        for index, fit in sorted(
            self.engine.attempt([order for orders in trials.values() for order in orders])
        ):
            made[keys[index]].append(fit)
        numbers = range(len(self.tuning.candidates))
        choices = {
            split: self._choice(folder, split)
            or self._choose([(trials[split, n][0], made[split, n]) for n in numbers])
            for split in self.splits
        }
        final = self._final(folder, {split: choice.chosen for split, choice in choices.items()})
        for split, choice in choices.items():
            if orders := trials.get((split, choice.chosen)):
                if self.on_validation and (won := orders[0].saved()):
                    tested = len(final[split].job.test_rows)
                    final[split].save(replace(won, probabilities=won.probabilities[:tested]))
                write_checked(fit_path(folder / "tuning", split), {"identity": self.identity, **vars(choice)})
        shutil.rmtree(folder / "tuning" / "trials", ignore_errors=True)
        return self.engine.obtain([final[split] for split in self.splits]), list(choices.values())

    def table(self, choices: Sequence[Choice]) -> pd.DataFrame:
        """`tuning.csv`: every candidate's score in every fold."""
        scored_on = "validation people" if self.on_validation else f"{self.tuning.rule.folds} inner folds"
        return pd.DataFrame(
            {"repeat": split.repeat, "fold": split.fold}
            | {key: _as_typed(value) for key, value in candidate.values.items()}
            | {
                "metric": self.tuning.rule.metric,
                "score": choice.scores[number],
                "chosen": number == choice.chosen,
            }
            | {"scored_on": scored_on, "error": choice.errors[number]}
            for split, choice in zip(self.splits, choices, strict=True)
            for number, candidate in enumerate(self.tuning.candidates)
        )

    @cached_property
    def _inner(self) -> dict[Split, list[Split]]:
        """Each split's training and validation people, split again. No test person is looked at."""
        if self.on_validation:
            return {}
        folds, validation = self.tuning.rule.folds, self.scheme.validation * any(self._stop_early)
        shared = self.scheme.model_dump(include={"seed", "group"})
        scheme = KFold(name="kfold", folds=folds, repeats=1, splits=None, validation=validation, **shared)
        try:
            return {
                s: scheme.split(self.cohort.people.loc[list(s.train + s.validation)]) for s in self.splits
            }
        except UserError as error:
            raise UserError(
                f"The training people are too few for tune.folds={folds}. In one of them: {error}"
            ) from None

    def _choice(self, folder: Path, split: Split) -> Choice | None:
        record = read_checked(fit_path(folder / "tuning", split))
        return Choice(**record) if record and record.pop("identity") == self.identity else None

    def _final(self, folder: Path, chosen: dict[Split, int]) -> dict[Split, Order]:
        """The very orders that a run without tuning would give for each fold's choice."""
        final: dict[Split, Order] = {}
        for number in set(chosen.values()):
            orders = self.engine.orders(
                self.tuning.candidates[number].recipe, self.cohort, self.splits, folder
            )
            final |= {
                s: order for s, order in zip(self.splits, orders, strict=True) if chosen.get(s) == number
            }
        return final

    def _choose(self, tried: Sequence[tuple[Order, list[Fit | UserError]]]) -> Choice:
        """The best by the metric, then by the loss, then the first listed. One that failed is out."""
        errors = [next((str(fit) for fit in fits if isinstance(fit, UserError)), "") for _, fits in tried]
        if all(errors):
            raise UserError(f"Every value of tune failed. The first: {errors[0]}")
        measured = {
            number: self._measure(order, [fit for fit in fits if isinstance(fit, Fit)])
            for number, (order, fits) in enumerate(tried)
            if not errors[number]
        }
        metric = self.tuning.rule.metric
        best = max(
            measured,
            key=lambda n: (metric != "loss" and np.nan_to_num(measured[n][metric]), -measured[n]["loss"]),
        )
        scores = [measured[n][metric] if n in measured else np.nan for n in range(len(tried))]
        return Choice(best, [None if np.isnan(score) else score for score in scores], errors)

    def _measure(self, order: Order, fits: Sequence[Fit]) -> dict[str, float]:
        """Per person, so that recipes which cut scans differently can be compared."""
        if self.on_validation:
            held = len(order.job.validation.rows)
            fits = [
                replace(
                    f, split=replace(f.split, test=f.split.validation), probabilities=f.probabilities[-held:]
                )
                for f in fits
            ]
        classes, vote = self.cohort.classes, order.job.recipe.features.segments.vote
        people = Tested.of(by_level(tested_rows(order.units, fits), classes, vote)["person"], classes)
        own = people.probabilities[np.arange(len(people.labels)), people.labels]
        values = dict(zip(METRICS, people.measure()[0].tolist(), strict=True))
        return values | {"loss": float(-np.log(own.clip(1e-12)).mean())}


def _also_validating(order: Order) -> Order:
    """The same fit, which predicts its validation rows after its test rows."""
    job = replace(order.job, test_rows=np.r_[order.job.test_rows, order.job.validation.rows])
    return replace(order, job=job, identity=digest(order.identity, "also validating"))


def _as_typed(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":")).replace('"', "")
