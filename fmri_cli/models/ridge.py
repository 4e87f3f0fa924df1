"""Ridge regression on people's dot products, for every penalty at once, with scores of people left out.

Up to `EXACT_UP_TO` people, one eigendecomposition gives exact leave-one-out scores (Rifkin and Lippert 2007).
Its time is cubic, so beyond that `lanczos.py` leaves out a tenth of them at a time.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fmri_cli.models import lanczos
from fmri_cli.models.calibration import calibrate
from fmri_cli.models.history import History

EXACT_UP_TO = 2000
Spectrum = tuple[Tensor, Tensor]  # eigenvalues and eigenvectors of the people's centred Gram matrix


@dataclass(frozen=True)
class Ridge:
    """Logits are `offset` plus, summed over training people, `duals` times the centred dot product."""

    duals: Tensor  # (people, classes)
    offset: Tensor
    error: float
    history: History

    @classmethod
    def of_gram(cls, gram: Tensor, targets: Tensor, penalties: Sequence[float]) -> "Ridge":
        """Overwrites `gram`."""
        if len(gram) <= EXACT_UP_TO:
            return cls.of_spectrum(spectrum_of_gram(gram), targets, penalties)
        path = lanczos.ridge_path(_centred(gram), targets, penalties)
        return cls._best(*path, targets, penalties, "held-out error")

    @classmethod
    def of_spectrum(cls, spectrum: Spectrum, targets: Tensor, penalties: Sequence[float]) -> "Ridge":
        duals, left_out = ridge_path(*spectrum, targets, penalties)
        others_mean = (targets.sum(0) - targets) / (len(targets) - 1)
        return cls._best(duals, left_out, others_mean, targets, penalties, "leave-one-out error")

    @classmethod
    def _best(
        cls,
        duals: Tensor,
        left_out: Tensor,
        others_mean: Tensor,
        targets: Tensor,
        penalties: Sequence[float],
        curve: str,
    ) -> "Ridge":
        """The calibrated ridge whose penalty predicts left-out people best."""
        errors = (left_out - targets).square().sum(-1).mean(-1)
        best = int(errors.argmin())
        # Leaving a person out moves the intercept against their label; that shift is no signal.
        slope, offset = calibrate(left_out[best] - others_mean, targets)
        history = History("penalty", list(penalties), {curve: errors.tolist()}, penalties[best])
        return cls(slope * duals[best], offset, float(errors[best]), history)


def spectrum_of_gram(gram: Tensor) -> Spectrum:
    """Overwrites `gram`."""
    return torch.linalg.eigh(_centred(gram))


def spectrum_of_rows(rows: Tensor) -> Spectrum:
    """From `(people, features)`, without the zero eigenvalues: quicker for few features."""
    rows = rows - rows.mean(0)
    values, directions = torch.linalg.eigh(rows.T @ rows)
    return values, rows @ (directions * torch.where(values > 1e-12 * values.max(), values.rsqrt(), 0))


def _centred(gram: Tensor) -> Tensor:
    rounding = 1e-6 * gram.diagonal().mean()  # identical people leave only this, and it is no signal
    gram -= gram.mean(0)
    gram -= gram.mean(1, keepdim=True)
    return gram if gram.diagonal().mean() > rounding else gram.zero_()


def ridge_path(
    values: Tensor, vectors: Tensor, targets: Tensor, penalties: Sequence[float]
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
