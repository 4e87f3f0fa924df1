"""The ridge path of a large cohort, in time that grows with the square of its size.

A Krylov basis does not depend on the penalty, so one Lanczos iteration solves for all of them (Frommer and
Maass 1999). The whole cohort and its ten inner training sets advance together, in one product a step.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

FOLDS = 10
_TOLERANCE = 1e-3  # on the residual, relative to the targets
_MAX_STEPS, _STEPS_BETWEEN_CHECKS = 256, 16


def inner_folds(targets: Tensor) -> Tensor:
    """Each person's fold. Every class is dealt out in turn."""
    return targets.argmax(1).argsort(stable=True).argsort() % FOLDS


def ridge_path(
    gram: Tensor, targets: Tensor, free: Tensor, penalties: Sequence[float]
) -> tuple[Tensor, Tensor, Tensor]:
    """What `ridge.Problem.path` returns, with a tenth of the people left out at a time.

    It stops once the best penalty and its neighbours are solved. Much smaller ones are then only approximate.
    """
    fold, everybody = inner_folds(targets), torch.arange(len(gram), device=gram.device)
    inside = 1 - nn.functional.one_hot(fold, FOLDS + 1).T.unsqueeze(1).to(gram)  # the last set is everybody
    ridges = gram.diagonal().double().mean() * targets.new_tensor(penalties)

    inverse = torch.linalg.pinv((inside * free.T) @ free, hermitian=True, rtol=1e-9)

    def explained(vectors: Tensor) -> Tensor:
        """What the free effects, fitted within each set, give for everybody."""
        return ((vectors * inside).double() @ free @ inverse @ free.T).to(gram)

    # Shapes are (sets, classes, [steps,] people).
    wanted = targets.T[:-1].to(gram)  # the last class is what the others leave
    without = explained(wanted)
    vector = (wanted - without) * inside
    size = vector.norm(dim=-1, keepdim=True)
    basis = gram.new_empty(*vector.shape[:2], _MAX_STEPS, len(gram))
    images, reduced = torch.empty_like(basis), gram.new_zeros(*basis.shape[:3], _MAX_STEPS)
    length, noise = size, 0.0
    for step in range(_MAX_STEPS):
        basis[:, :, step] = torch.where(length > noise, vector / length, 0)
        image = basis[:, :, step] @ gram
        images[:, :, step] = image = image - explained(image)
        vector, known = image * inside, basis[:, :, : step + 1]
        noise = 1e-5 * vector.norm(dim=-1, keepdim=True)
        for _ in range(2):  # twice keeps the basis orthogonal in float32
            overlaps = vector.unsqueeze(2) @ known.mT
            reduced[:, :, step, : step + 1] += overlaps.squeeze(2)
            vector = vector - (overlaps @ known).squeeze(2)
        vector = (vector - explained(vector)) * inside
        length = vector.norm(dim=-1, keepdim=True)
        if (step + 1) % _STEPS_BETWEEN_CHECKS:
            continue
        weights = _solve(reduced[:, :, : step + 1, : step + 1], ridges).to(gram)
        predicted = (size.unsqueeze(-1) * weights) @ images[:, :, : step + 1] + without.unsqueeze(2)
        held_out = _with_last_class(predicted[fold, :, :, everybody].permute(2, 0, 1), 1)
        best = int((held_out - targets).square().sum((1, 2)).argmin())
        if (length * weights[..., -1].abs())[..., max(best - 1, 0)].max() < _TOLERANCE:
            break
    duals = _with_last_class(((size.unsqueeze(-1) * weights) @ known)[-1].permute(1, 2, 0), 0)
    return duals, held_out, _with_last_class(without[fold, :, everybody], 1)


def _with_last_class(others: Tensor, total: float) -> Tensor:
    return torch.cat([others, total - others.sum(-1, keepdim=True)], -1).double()


def _solve(reduced: Tensor, ridges: Tensor) -> Tensor:
    """The first column of the inverse of `reduced + ridge`, `(..., ridges, steps)`."""
    values, vectors = torch.linalg.eigh(reduced.double(), UPLO="L")
    shifted = values.clamp_min(0).unsqueeze(-2) + ridges.unsqueeze(-1)
    return torch.where(shifted > 0, vectors[..., :1, :] / shifted, 0) @ vectors.mT
