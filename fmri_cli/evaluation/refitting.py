"""A permutation test that fits the model again for each set of labels.

All sets share their folds, and so whatever a fit computes without labels. Folds that were balanced by the
true labels would favour those. So they are balanced by one more permutation, which makes the test exact.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fmri_cli.core.errors import UserError
from fmri_cli.core.hashing import code_version, digest
from fmri_cli.core.progress import Advance
from fmri_cli.data.cohort import Cohort
from fmri_cli.evaluation.metrics import Tested
from fmri_cli.evaluation.predictions import by_level, tested_rows
from fmri_cli.evaluation.shuffling import within_sites
from fmri_cli.evaluation.splits import Scheme, Split
from fmri_cli.features.scans import ScanInputs
from fmri_cli.training.engine import Engine
from fmri_cli.training.job import Job
from fmri_cli.training.recipe import Recipe


@dataclass(frozen=True)
class Refitting:
    recipe: Recipe
    cohort: Cohort
    scheme: Scheme
    engine: Engine

    @cached_property
    def splits(self) -> list[Split]:
        return self.scheme.split(self.cohort.people.assign(label=self._permuted(0)))

    @cached_property
    def identity(self) -> str:
        code = code_version(*(f"evaluation/{name}.py" for name in ("refitting", "shuffling", "scores")))
        fits = self.engine.identity(self.recipe, self.cohort)
        return digest(code, fits, self.scheme.seed, [vars(split) for split in self.splits])

    def scores(self, number: int, advance: Advance) -> np.ndarray:
        """Every metric for this permutation, whichever others were made. Number 0 is the true labels."""
        units, classes = self._units, self.cohort.classes
        if number:
            owners = self.cohort.people.index.get_indexer(units.scans["person"])
            units = replace(units, scans=units.scans.assign(label=self._permuted(number)[owners]))
        jobs = [Job.of(self.recipe, units, split) for split in self.splits]
        if any(len(np.unique(job.train.labels)) < len(classes) for job in jobs):
            raise UserError("A class is too small to permute: one fold had none of it left to train on.")
        folds = len({split.fold for split in self.splits})
        made = self.engine.run(jobs, self._inputs, folds, lambda done: advance(done / len(jobs)))
        rows = tested_rows(units, [replace(fit, state={}) for fit in made])
        return Tested.of(
            by_level(rows, classes, self.recipe.features.segments.vote)["person"], classes
        ).measure()[0]

    @cached_property
    def _units(self) -> Cohort:
        return self.recipe.units(self.cohort)

    @cached_property
    def _inputs(self) -> ScanInputs:
        return self.engine.inputs(self.recipe, self.cohort)

    def _permuted(self, number: int) -> np.ndarray:
        people = self.cohort.people
        # The last word keeps these draws apart from those that deal the folds.
        random = np.random.default_rng([self.scheme.seed, number, 0, 1])
        return within_sites(people["label"].to_numpy(object), people["site"].to_numpy(), 1, random)[0]
