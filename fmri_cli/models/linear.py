"""A ridge classifier whose penalty and calibration come from leaving out one training person at a time.

It is solved through the people's Gram matrix: one eigendecomposition gives the exact leave-one-out
predictions for every penalty (Rifkin and Lippert 2007). Scores become probabilities as in Platt (1999).
"""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from pydantic import Field, PositiveFloat
from scipy import optimize, special
from torch import Tensor, nn

from fmri_cli.features.scans import TrainingScans
from fmri_cli.models.base import Estimator, Shapes
from fmri_cli.models.history import History

Penalties = Annotated[tuple[PositiveFloat, ...], Field(min_length=1)]
_MIN_SLOPE = 1e-3  # calibration may flatten the ranking of people, but never reverse it


class Linear(Estimator):
    """`penalties` are in units of the training people's mean squared distance from their mean."""

    inputs: tuple[str, ...] = ("edges",)
    weight: Tensor
    bias: Tensor

    def __init__(self, shapes: Shapes, penalties: Penalties) -> None:
        super().__init__()
        self.penalties = sorted(penalties)
        self.register_buffer("weight", torch.zeros(shapes.classes, math.prod(shapes.inputs[self.inputs[0]])))
        self.register_buffer("bias", torch.zeros(shapes.classes))

    def fit(self, train: TrainingScans, labels: Tensor) -> History:
        name = self.inputs[0]
        targets = nn.functional.one_hot(train.labels_of_people(labels), len(self.bias)).double()
        people = len(targets)
        share = train.weights * people  # a person is the mean of their scans

        def spectrum() -> tuple[Tensor, Tensor]:
            if self.weight.shape[1] < people:
                return spectrum_of_rows(
                    _sum_by_person(train.take(name).flatten(1).double(), share, train.people)
                )
            by_scan = _sum_by_person(train.gram(name), share, train.people)
            return spectrum_of_gram(_sum_by_person(by_scan.T, share, train.people))

        ridge = best_ridge(train.remembered(name, "spectrum", spectrum), targets, self.penalties)
        # One pass over the scans gives each class's weights and, in a last row, the mean scan.
        factors = torch.column_stack([ridge.duals[train.people] * share.unsqueeze(1), train.weights]).T
        parts = train.map(name, lambda values, at: factors[:, at] @ values.flatten(1).double())
        sums = torch.as_tensor(sum(parts))
        self.weight.copy_(sums[:-1])
        self.bias.copy_(ridge.offset - self.weight.double() @ sums[-1])
        return ridge.history

    def forward(self, **inputs: Tensor) -> Tensor:
        return nn.functional.linear(inputs[self.inputs[0]].flatten(1), self.weight, self.bias)


class Demographics(Linear):
    """The same model on site, age, sex and motion: what can be told without looking at the brain."""

    inputs = ("demographics",)


@dataclass(frozen=True)
class Ridge:
    """Logits are `offset` plus, summed over training people, `duals` times the centred dot product."""

    duals: Tensor  # (people, classes)
    offset: Tensor
    penalties: list[float]
    errors: list[float]  # leave-one-out, for each penalty

    @property
    def history(self) -> History:
        best = self.penalties[self.errors.index(min(self.errors))]
        return History("penalty", self.penalties, {"leave-one-out error": self.errors}, best)


def best_ridge(spectrum: tuple[Tensor, Tensor], targets: Tensor, penalties: list[float]) -> Ridge:
    """The calibrated ridge whose penalty predicts left-out people best."""
    duals, left_out = ridge_path(*spectrum, targets, penalties)
    others_mean = (targets.sum(0) - targets) / (len(targets) - 1)
    errors = (left_out - targets).square().sum(-1).mean(-1)
    best = int(errors.argmin())
    # Leaving a person out moves the intercept against their label; that shift is no signal.
    slope, offset = calibrate(left_out[best] - others_mean, targets)
    return Ridge(slope * duals[best], offset, penalties, errors.tolist())


def _sum_by_person(matrix: Tensor, share: Tensor, people: Tensor) -> Tensor:
    sums = matrix.new_zeros(int(people.max()) + 1, matrix.shape[1])
    return sums.index_add_(0, people, matrix * share.to(matrix.dtype).unsqueeze(1))


def spectrum_of_gram(gram: Tensor) -> tuple[Tensor, Tensor]:
    """The eigenvalues and eigenvectors of the people's centred Gram matrix. Overwrites `gram`."""
    rounding = 1e-6 * gram.diagonal().mean()  # identical people leave only this, and it is no signal
    gram -= gram.mean(0)
    gram -= gram.mean(1, keepdim=True)
    values, vectors = torch.linalg.eigh(gram)
    return values * (values.mean() > rounding), vectors


def spectrum_of_rows(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The same from `(people, features)`, without its zero eigenvalues: quicker for few features."""
    vectors, singular_values, _ = torch.linalg.svd(rows - rows.mean(0), full_matrices=False)
    return singular_values.square(), vectors


def ridge_path(
    values: Tensor, vectors: Tensor, targets: Tensor, penalties: list[float]
) -> tuple[Tensor, Tensor]:
    """Dual weights and leave-one-out predictions, each `(penalties, people, classes)`. Intercept is free."""
    people, values = len(targets), values.clamp_min(0)
    ridges = values.sum() / people * values.new_tensor(penalties).unsqueeze(1)
    inverse = torch.where(values > 1e-9 * values.max(), 1 / (values + ridges), 0)
    centred = targets - targets.mean(0)
    coordinates = vectors.T @ centred.to(vectors.dtype)
    duals, fitted = (
        torch.einsum("pv,lvc->lpc", vectors, gains.unsqueeze(-1) * coordinates)
        for gains in (inverse, inverse * values)
    )
    leverage = ((inverse * values) @ vectors.square().T).double() + 1 / people
    left_out = targets - (centred - fitted) / (1 - leverage).clamp_min(1e-9).unsqueeze(-1)
    return duals.double() - duals.double().mean(1, keepdim=True), left_out


def calibrate(scores: Tensor, targets: Tensor) -> tuple[float, Tensor]:
    """The slope and class offsets with which `softmax(slope * scores + offsets)` best predicts `targets`."""
    deviation = max(float(scores.std()), 1e-9)
    z_scores, one_hot = scores.cpu().numpy() / deviation, targets.cpu().numpy()
    classes = one_hot.shape[1]
    # Softened targets keep the slope finite when the classes are separated.
    size = (one_hot @ one_hot.sum(0))[:, None]
    softened = (one_hot * size + 1) / (size + classes)

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        log_probabilities = special.log_softmax(parameters[0] * z_scores + parameters[1:], axis=1)
        errors = np.exp(log_probabilities) - softened
        return -(softened * log_probabilities).sum(), np.r_[(errors * z_scores).sum(), errors.sum(0)]

    start, bounds = np.r_[1.0, np.zeros(classes)], [(_MIN_SLOPE, None)] + [(None, None)] * classes
    found = optimize.minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds).x
    return float(found[0]) / deviation, scores.new_tensor(found[1:])
