"""The tangent space at the geometric mean of the training people (Varoquaux et al. 2010)."""

import torch
from torch import Tensor

from fmri_cli.features import spd
from fmri_cli.features.connectivity import live_pairs
from fmri_cli.features.scans import TrainingScans

# On the gradient's norm over the number of entries. nilearn's 1e-7 costs a pass for the fifth decimal.
TOLERANCE = 3e-7
MAX_PASSES = 30


def fit_whitening(train: TrainingScans, name: str) -> Tensor:
    """The inverse square root of the geometric (Karcher) mean of the training matrices.

    Every pass takes one logarithm per matrix, so the aim is few passes: start close, at the midpoint of the
    arithmetic and harmonic means, and scale each step by the curvature.
    """

    def over_windows(matrices: Tensor) -> Tensor:
        return matrices.mean(1) if matrices.dim() == 4 else matrices

    whitening = spd.map_eigenvalues(train.mean(name, over_windows), torch.rsqrt)
    precision = train.mean(name, lambda matrices: over_windows(spd.inverse(matrices)))
    harmonic = whitening @ spd.inverse(precision) @ whitening
    whitening = spd.map_eigenvalues(harmonic, lambda values: values**-0.25) @ whitening
    identity, regions = spd.identity_like(whitening), len(whitening)

    def gradient_and_spread(matrices: Tensor) -> Tensor:
        logs = _whitened_logarithm(matrices, whitening)
        means = logs.diagonal(dim1=-2, dim2=-1).mean(-1)
        variances = logs.square().sum((-2, -1)) / regions - means.square()  # of the log eigenvalues
        return torch.cat(
            [over_windows(logs).flatten(1), variances.reshape(len(logs), -1).mean(1, True)], dim=1
        )

    last_norm, last_step, last_shape = 0.0, identity, identity
    for _ in range(MAX_PASSES):
        result = train.mean(name, gradient_and_spread)
        gradient = result[:-1].view_as(whitening)
        # The curvature is 1 along the identity, and nearly the same in all other directions.
        size = gradient.trace() / regions * identity
        shape, norm = gradient - size, float(torch.linalg.matrix_norm(gradient))
        curvature = (1 + result[-1] / 3).sqrt()
        if last_norm:  # Barzilai-Borwein
            curvature = ((last_shape - shape) * last_step).sum() / last_step.square().sum().clamp_min(1e-30)
        step = shape / curvature.clamp_min(1)
        whitening = spd.map_eigenvalues(-(size + step) / 2, torch.exp) @ whitening
        # A step shrinks the gradient about as much as the one before, so no pass is spent on checking it.
        shape_norm = float(torch.linalg.matrix_norm(shape))
        expected = norm * min(1, 2 * shape_norm / last_norm) if last_norm else norm
        if expected < TOLERANCE * regions**2:
            break
        last_norm, last_step, last_shape = shape_norm, step, shape
    # The steps also rotated the frame; the symmetric root is the one that keeps regions in their places.
    return spd.map_eigenvalues(whitening.T @ whitening, torch.sqrt).float()


def embed(matrices: Tensor, whitening: Tensor) -> Tensor:
    """`log(W C W)`. Dead regions get zeros, which here means: like the mean."""
    return _whitened_logarithm(matrices, whitening) * live_pairs(matrices)


def _whitened_logarithm(matrices: Tensor, whitening: Tensor) -> Tensor:
    whitening = whitening.to(matrices.dtype)
    return spd.logarithm(whitening @ matrices @ whitening.T)
