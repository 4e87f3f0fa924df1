"""A run's fits, applied to new scans."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import pandas as pd
import torch

from fmri_cli.actions.saved import Fold
from fmri_cli.core.cache import Cache
from fmri_cli.core.errors import UserError, some
from fmri_cli.core.memory import keep_freed_memory
from fmri_cli.core.progress import Progress
from fmri_cli.data.cohort import Cohort
from fmri_cli.evaluation.predictions import probability_columns
from fmri_cli.features.batching import spread
from fmri_cli.training.restore import Unsuitable

_SCANS_AT_ONCE = 128
_CROPPED = "the end was cut off, to the length of the training scans"


@dataclass(frozen=True)
class Scorer:
    cohort: Cohort
    device: torch.device
    cache: Cache
    progress: Progress

    def score(self, folds: Sequence[Fold], met: Sequence[set[str]]) -> tuple[pd.DataFrame, dict[str, str]]:
        """Each fit's probabilities for the people it has not `met`, and remarks by scan."""
        keep_freed_memory()
        tables, remarks = [], dict[str, str]()
        with self.progress.task(f"Applying {folds[0].saved.recipe.name}", len(self.cohort.scans)) as advance:
            for part in self._parts():
                people = set(part.scans["person"])
                useful = sorted((f.saved.reads, n) for n, f in enumerate(folds) if not people <= met[n])
                for _, alike in groupby(useful, key=lambda pair: pair[0]):
                    table, remark = self._of_part(part, {n: (folds[n], met[n]) for _, n in alike})
                    tables += [] if table is None else [table]
                    remarks |= dict.fromkeys(part.scans["scan"], remark) if remark else {}
                advance(len(part.scans))
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(), remarks

    def _parts(self) -> Iterator[Cohort]:
        """Scans of one length have inputs of one shape, and are too short for the recipe all or none."""
        scans = self.cohort.scans
        for _, group in scans.groupby(list(scans.filter(["frames", "tr"])), dropna=False):
            yield from map(self.cohort.take, np.array_split(group.index, -(-len(group) // _SCANS_AT_ONCE)))

    def _of_part(
        self, part: Cohort, fits: dict[int, tuple[Fold, set[str]]]
    ) -> tuple[pd.DataFrame | None, str]:
        """These fits read the same examples."""
        applied, remark, examples = {}, "", None
        for number, (fold, _) in fits.items():
            try:
                examples = examples or fold.saved.examples(part, self.device, self.cache)
                applied[number] = fold.saved.on(examples)
            except Unsuitable as error:
                remark = str(error)
        if not (examples and applied):
            return None, remark
        people = examples.rows["person"].tolist()

        def of_fit(number: int) -> tuple[np.ndarray, ...]:
            rows = np.flatnonzero([person not in fits[number][1] for person in people])
            return rows, np.full(len(rows), number), applied[number].probabilities(rows)

        found = spread(of_fit, list(applied), self.device) if len(applied) > 1 else map(of_fit, applied)
        rows, numbers, probabilities = map(np.concatenate, zip(*found, strict=True))
        table = examples.rows.filter(["person", "scan", "segment", "site", "label"]).iloc[rows]
        if len(odd := table["scan"][~np.isfinite(probabilities).all(axis=1)].unique()):
            raise UserError(f"The model gave values that are not numbers for {some(odd)}.")
        columns = dict(zip(probability_columns(part.classes), probabilities.T, strict=True))
        cropped = any(one.cropped for one in applied.values())
        return table.assign(fit=numbers, **columns), _CROPPED if cropped else remark
