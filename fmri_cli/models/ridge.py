"""Ridge regression on people's dot products, for every penalty at once, with scores of people left out.

Up to `EXACT_UP_TO` people, one eigendecomposition gives exact leave-one-out scores (Rifkin and Lippert 2007).
Its time is cubic, so beyond that `lanczos.py` leaves out a tenth of them at a time.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fmri_cli.features.correction import removed_effects
from fmri_cli.features.scans import TrainingScans
from fmri_cli.models import lanczos
from fmri_cli.models.calibration import calibrate
from fmri_cli.models.history import History

EXACT_UP_TO = 2000
Spectrum = tuple[Tensor, Tensor]  # eigenvalues and eigenvectors of the people's Gram matrix


@dataclass(frozen=True)
class Ridge:
    """Logits are `offset` plus, summed over training people, `duals` times the centred dot product."""

    duals: Tensor  # (people, classes)
    offset: Tensor
    error: float
    history: History


@dataclass(frozen=True)
class Problem:
    """The training people's classes, and the effects that are fitted without a penalty.

    Those are the intercept and whatever a correction took out of the connections. It did so with everybody's
    help, so a person would otherwise be only half left out, and be scored against their label.
    """

    targets: Tensor  # (people, classes), one-hot
    free: Tensor  # (people, effects), orthonormal
    penalties: Sequence[float]

    @classmethod
    def of(cls, train: TrainingScans, labels: Tensor, classes: int, penalties: Sequence[float]) -> "Problem":
        targets = nn.functional.one_hot(train.labels_of_people(labels), classes).double()
        effects = torch.column_stack(
            [torch.ones_like(targets[:, 0]), train.by_person(removed_effects(train))]
        )
        vectors, sizes, _ = torch.linalg.svd(effects, full_matrices=False)
        return cls(targets, vectors[:, sizes > 1e-6 * sizes[0]], penalties)

    def solve_gram(self, gram: Tensor) -> Ridge:
        """Overwrites `gram`."""
        if len(gram) <= EXACT_UP_TO:
            return self.solve(self.spectrum_of_gram(gram))
        path = lanczos.ridge_path(self._reduced(gram), self.targets, self.free, self.penalties)
        return self._best(*path, "held-out error")

    def solve(self, spectrum: Spectrum) -> Ridge:
        return self._best(*self.path(*spectrum), "leave-one-out error")

    def spectrum_of_gram(self, gram: Tensor) -> Spectrum:
        """Overwrites `gram`."""
        return torch.linalg.eigh(self._reduced(gram))

    def spectrum_of_rows(self, rows: Tensor) -> Spectrum:
        """From `(people, features)`, without the zero eigenvalues: quicker for few features."""
        rounding, rows = 1e-12 * rows.square().sum(), self._residuals(rows)
        values, directions = torch.linalg.eigh(rows.T @ rows)
        real = values > rounding
        return values * real, rows @ (directions * torch.where(real, values.rsqrt(), 0))

    def path(self, values: Tensor, vectors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Duals and left-out predictions, `(penalties, people, classes)`; and those without connections."""
        people, values = len(self.targets), values.clamp_min(0)
        ridges = values.sum() / people * values.new_tensor(self.penalties).unsqueeze(1)
        inverse = torch.where(values > 1e-9 * values.max(), 1 / (values + ridges), 0)
        wanted = self._residuals(self.targets)
        coordinates = vectors.T @ wanted.to(vectors.dtype)
        duals, fitted = (
            torch.einsum("pv,lvc->lpc", vectors, gains.unsqueeze(-1) * coordinates)
            for gains in (inverse, inverse * values)
        )
        room = 1 - self.free.square().sum(1, keepdim=True)  # none for a site's only person
        leverage = ((inverse * values) @ vectors.square().T).double().unsqueeze(-1)
        left_out, without = (
            self.targets - torch.where(room > 1e-6, missed / share.clamp_min(1e-9), 0)
            for missed, share in ((wanted - fitted, room - leverage), (wanted, room))
        )
        return duals.double(), left_out, without

    def _best(self, duals: Tensor, left_out: Tensor, without: Tensor, curve: str) -> Ridge:
        """The calibrated ridge whose penalty predicts left-out people best."""
        errors = (left_out - self.targets).square().sum(-1).mean(-1)
        best = int(errors.argmin())
        # Only the connections' share counts. The intercept's moves against a left-out person's label.
        slope, offset = calibrate(left_out[best] - without, self.targets)
        history = History("penalty", list(self.penalties), {curve: errors.tolist()}, self.penalties[best])
        return Ridge(slope * self._residuals(duals[best]), offset, float(errors[best]), history)

    def _residuals(self, columns: Tensor) -> Tensor:
        return columns - self.free @ (self.free.T @ columns)

    def _reduced(self, gram: Tensor) -> Tensor:
        """Without the free effects."""
        rounding = 1e-6 * gram.diagonal().mean()  # identical people leave only this, and it is no signal
        gram -= gram.mean(0)  # the largest part, which float32 removes best on its own
        free = self.free.to(gram.dtype)
        gram.addmm_(free, free.T @ gram, alpha=-1).addmm_(gram @ free, free.T, alpha=-1)
        return gram if gram.diagonal().mean() > rounding else gram.zero_()
