"""Transforms that learn from data. They see `TrainingScans` only, and are saved with the fit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fmri_cli.features import demographics, tangent
from fmri_cli.features.batching import spread
from fmri_cli.features.connectivity import upper_triangle
from fmri_cli.features.inputs import Features
from fmri_cli.features.scans import Batch, ScanInputs, TrainingScans


@dataclass(frozen=True)
class Transform:
    name: str
    input: str
    fit: Callable[[TrainingScans], Batch]  # returns the state
    apply: Callable[[Batch, Batch], Tensor]  # (batch, state) to the input's new values, scan by scan
    cheap: bool = False  # may be applied to every batch, which spares each fold a copy of the input


Fitted = tuple[Transform, Batch]


def transforms_for(names: Sequence[str], features: Features) -> list[Transform]:
    """The transforms that a model with these inputs needs, in order."""
    transforms = []
    for name in names:
        if name in ("connectivity", "edges"):
            if features.kind.fitted:
                transforms.append(_tangent(name))
            if features.standardise:
                transforms.append(_standardise(name, windowed=features.windows is not None))
        elif name == "demographics":
            transforms.append(_DEMOGRAPHICS)
    return transforms


def materialise(inputs: ScanInputs, fitted: Sequence[Fitted]) -> ScanInputs:
    """Apply transforms to every scan now."""
    for transform, state in fitted:
        inputs = inputs.replace(transform.input, _apply_to_all(inputs, transform, state))
    return inputs


def _apply_to_all(inputs: ScanInputs, transform: Transform, state: Batch) -> Tensor:
    scans = len(inputs.tensors[transform.input])
    pieces = inputs.pieces(transform.input, torch.arange(scans, device=inputs.device))
    results = spread(lambda rows: transform.apply(inputs.batch(rows), state), pieces, inputs.device)
    whole = None
    for rows, values in zip(pieces, results, strict=True):
        whole = values.new_empty(scans, *values.shape[1:]) if whole is None else whole
        whole[rows] = values
    assert whole is not None
    return whole


def _tangent(name: str) -> Transform:
    def apply(batch: Batch, state: Batch) -> Tensor:
        embedded = tangent.embed(batch[name], state["whitening"])
        return upper_triangle(embedded) if name == "edges" else embedded

    return Transform("tangent", name, lambda train: {"whitening": tangent.fit_whitening(train, name)}, apply)


def _standardise(name: str, *, windowed: bool) -> Transform:
    """Subtract each entry's training mean, and divide all entries by one training deviation."""

    def fit(train: TrainingScans) -> Batch:
        mean = train.mean(name, lambda values: values.mean(1) if windowed else values).float()
        deviation = train.mean(name, lambda values: (values - mean).square().flatten(1).mean(1)).sqrt()
        scale = torch.where(deviation > 0, 1 / deviation, 1).float()
        return {"scale": scale, "shift": -mean * scale}

    def apply(batch: Batch, state: Batch) -> Tensor:
        return torch.addcmul(state["shift"], batch[name], state["scale"])

    return Transform("standardise", name, fit, apply, cheap=True)


_DEMOGRAPHICS = Transform(
    "encode",
    "demographics",
    lambda train: demographics.fit(train, "demographics"),
    lambda batch, state: demographics.encode(batch["demographics"], state),
)
