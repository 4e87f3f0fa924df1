"""What goes into one fit, and what comes out."""

from collections.abc import Generator
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import TypeVar

import numpy as np
import pandas as pd

from fmri_cli.core.hashing import digest
from fmri_cli.data.cohort import Cohort
from fmri_cli.evaluation.balancing import Balance, balanced
from fmri_cli.evaluation.splits import Split
from fmri_cli.models.base import Shapes
from fmri_cli.models.history import History
from fmri_cli.training.recipe import Recipe


class Pause(Enum):
    """Where a fit hands control back, so that a runner can interleave fits, report on them or stop them."""

    STEP = auto()  # work was queued
    READ = auto()  # the fit is about to wait for what it queued
    EPOCH = auto()


T = TypeVar("T")
Steps = Generator[Pause, None, T]


@dataclass(frozen=True)
class Labelled:
    """Scans that a fit may learn from: their rows in the inputs, their classes and their people's numbers."""

    rows: np.ndarray
    labels: np.ndarray
    people: np.ndarray

    @classmethod
    def of(cls, cohort: Cohort, people: tuple[str, ...]) -> "Labelled":
        rows = cohort.rows(people)
        return cls(rows, cohort.labels[rows], pd.factorize(cohort.scans["person"].iloc[rows])[0])

    def of_each_person(self) -> list[np.ndarray]:
        """The positions of each person's rows."""
        return np.split(np.argsort(self.people, kind="stable"), np.bincount(self.people).cumsum()[:-1])

    def balanced(self, balance: Balance, random: np.random.Generator) -> "Labelled":
        """With as many people in each class. A copy of a person counts as another."""
        if balance == "none":
            return self
        own = self.of_each_person()
        chosen = [own[person] for person in balanced(self.labels[[at[0] for at in own]], balance, random)]
        at = np.concatenate(chosen)
        return Labelled(self.rows[at], self.labels[at], np.arange(len(chosen)).repeat(list(map(len, chosen))))


@dataclass(frozen=True)
class Job:
    """One fit to make. Of the test people it holds the rows to predict and, under `strict`, no label."""

    recipe: Recipe
    split: Split
    classes: int
    train: Labelled
    validation: Labelled
    test_rows: np.ndarray

    @classmethod
    def of(cls, recipe: Recipe, cohort: Cohort, split: Split) -> "Job":
        """`cohort` is the recipe's `units`."""
        if recipe.stop_on_test or not (recipe.is_network and recipe.train.monitor):  # nobody is held out
            watched = split.test if recipe.stop_on_test else ()
            split = replace(split, train=tuple(sorted(split.train + split.validation)), validation=watched)
        train, validation = Labelled.of(cohort, split.train), Labelled.of(cohort, split.validation)
        job = cls(recipe, split, len(cohort.classes), train, validation, cohort.rows(split.test))
        return replace(job, train=train.balanced(recipe.balance, np.random.default_rng([job.seed, 1])))

    def epoch_order(self, random: np.random.Generator) -> np.ndarray:
        """The positions of the training rows of one epoch: all of them, or `train.draws` for each person."""
        if not (draws := self.recipe.train.draws):
            return random.permutation(len(self.train.rows))
        drawn = [np.resize(random.permutation(own), draws) for own in self.train.of_each_person()]
        return random.permutation(np.concatenate(drawn))

    @property
    def epoch_size(self) -> int:
        draws = self.recipe.train.draws
        return draws * (int(self.train.people.max()) + 1) if draws else len(self.train.rows)

    @property
    def seed(self) -> int:
        return int(digest(self.recipe.seed, self.split.repeat, self.split.fold)[:15], 16)

    @property
    def epoch_share(self) -> float:
        """How much of the fit one epoch is, unless it stops early."""
        return 1 / self.recipe.train.epochs

    @property
    def title(self) -> str:
        return f"{self.recipe.name}, fold {self.split.fold} of repeat {self.split.repeat}"


@dataclass(frozen=True)
class Fit:
    split: Split  # the people as this fit used them
    shapes: Shapes
    state: dict[str, np.ndarray]  # `model.<name>` and `<transform>.<input>.<name>`
    history: History
    probabilities: np.ndarray  # (test scans, classes), in the cohort's order
    seconds: float
    note: str = ""  # for the user, about how the fit was made; not saved
