"""Transforms that learn from data. They see `TrainingScans` only, and are saved with the fit."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import pandas as pd
import torch
from torch import Tensor

from fmri_cli.features import combat, confounds, covariates, tangent
from fmri_cli.features.connectivity import upper_triangle
from fmri_cli.features.correction import CORRECTED, Correction
from fmri_cli.features.inputs import MATRICES, Features
from fmri_cli.features.scans import Batch, ScanInputs, TrainingScans


@dataclass(frozen=True)
class Transform:
    name: str
    input: str
    fit: Callable[[TrainingScans], Batch]  # returns the state
    apply: Callable[..., Tensor]  # (values, *those it also reads, state) to new values, scan by scan
    also_reads: tuple[str, ...] = ()
    cheap: bool = True  # may be applied to every batch, which spares each fold a copy of the input
    columns: tuple[str, ...] = ()  # of the cohort, as `covariates.fit` describes them in the state

    def applied(self, inputs: ScanInputs, state: Batch, *, now: bool) -> ScanInputs:
        def of_rows(rows: Tensor) -> Tensor:
            return self.apply(*inputs.batch((self.input, *self.also_reads), rows).values(), state)

        return inputs.derive(self.input, of_rows, now=now or not self.cheap)


def transforms_for(names: Sequence[str], features: Features, correction: Correction) -> Iterator[Transform]:
    """The transforms that a model with these inputs needs, in order."""
    for name in names:
        matrix = name in MATRICES  # views have their own kind of connectivity, and their own scaling
        windowed = matrix and features.windows is not None
        if name == "demographics":
            yield Transform(
                "encode", name, partial(covariates.fit, name=name), _encode, columns=covariates.DEMOGRAPHICS
            )
        if name not in CORRECTED:
            continue
        if matrix and features.kind.fitted:
            yield _tangent(name)
        if correction.harmonize.method == "combat":
            fit, apply = partial(combat.fit, name=name, windowed=windowed), combat.harmonise
            yield Transform(
                "combat",
                name,
                fit,
                partial(apply, windowed=windowed),
                ("batch", "preserved"),
                columns=correction.harmonize.preserve,
            )
        if correction.confounds:
            fit = partial(confounds.fit, name=name, windowed=windowed)
            yield Transform(
                "confounds",
                name,
                fit,
                partial(confounds.remove, windowed=windowed),
                ("confounds",),
                columns=correction.confounds,
            )
        if matrix and features.standardise:
            yield _standardise(name, windowed=windowed)


def covariate_notes(fitted: Iterable[tuple[Transform, Batch]], scans: pd.DataFrame) -> Iterator[str]:
    """What new scans lack of the columns that these transforms read, and the categories that none has met."""
    numeric: dict[str, bool] = {}
    codes: set[float] = set()
    for transform, state in fitted:
        if transform.name == "combat":
            numeric["site"] = False
            codes.update(state["sites"].tolist())
        for index, column in enumerate(transform.columns):
            numeric[column] = numeric.get(column) or bool(state["mean"][index] or state["scale"][index])
            codes.update(state["codes"].tolist())
    for column, is_numeric in numeric.items():
        yield from covariates.surprises(scans, column, is_numeric, codes)


def _encode(values: Tensor, state: Batch) -> Tensor:
    return covariates.encode(values, state).float()


def _tangent(name: str) -> Transform:
    def apply(values: Tensor, state: Batch) -> Tensor:
        embedded = tangent.embed(values, state["whitening"])
        return upper_triangle(embedded) if name == "edges" else embedded

    def fit(train: TrainingScans) -> Batch:
        return {"whitening": tangent.fit_whitening(train, name)}

    return Transform("tangent", name, fit, apply, cheap=False)


def _standardise(name: str, *, windowed: bool) -> Transform:
    """Subtract each entry's training mean, and divide all entries by one training deviation."""

    def fit(train: TrainingScans) -> Batch:
        mean = train.mean(name, lambda values: values.mean(1) if windowed else values).float()
        deviation = train.mean(name, lambda values: (values - mean).square().flatten(1).mean(1)).sqrt()
        scale = torch.where(deviation > 0, 1 / deviation, 1).float()
        return {"scale": scale, "shift": -mean * scale}

    def apply(values: Tensor, state: Batch) -> Tensor:
        return torch.addcmul(state["shift"], values, state["scale"])

    return Transform("standardise", name, fit, apply)
