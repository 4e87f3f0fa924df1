"""What goes into one fit, and what comes out."""

from collections.abc import Generator
from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeVar

import numpy as np
import pandas as pd

from fmri_cli.core.hashing import digest
from fmri_cli.data.cohort import Cohort
from fmri_cli.evaluation.splits import Split
from fmri_cli.models.base import History, Shapes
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


@dataclass(frozen=True)
class Job:
    """One fit to make. Of the test people it holds the rows to predict, and no label."""

    recipe: Recipe
    split: Split
    classes: int
    train: Labelled
    validation: Labelled
    test_rows: np.ndarray

    @classmethod
    def of(cls, recipe: Recipe, cohort: Cohort, split: Split) -> "Job":
        if not (recipe.is_network and recipe.train.monitor):  # nobody needs to be held out
            split = Split(
                split.repeat, split.fold, tuple(sorted(split.train + split.validation)), (), split.test
            )
        train, validation = Labelled.of(cohort, split.train), Labelled.of(cohort, split.validation)
        return cls(recipe, split, len(cohort.classes), train, validation, cohort.rows(split.test))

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
