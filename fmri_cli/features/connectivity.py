"""The connectivity kinds. Each maps series `(..., frames, regions)` to `(..., regions, regions)`.

A dead region, one whose signal never changes, has zero connectivity with all others in every kind.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from fmri_cli.features import spd

# Ledoit-Wolf finds no shrinkage for some degenerate series; this much keeps every matrix invertible.
MIN_SHRINKAGE = 1e-4
FISHER_LIMIT = 0.9999


def centre(series: Tensor) -> Tensor:
    # Subtracting a frame first makes a dead region exactly zero, and spares float32 a large mean.
    series = series - series[..., :1, :]
    return series - series.mean(-2, keepdim=True)


def z_score(series: Tensor) -> Tensor:
    centred = centre(series.double())
    return (centred / centred.square().mean(-2, keepdim=True).sqrt().clamp_min(1e-100)).to(series.dtype)


def pearson(series: Tensor) -> Tensor:
    centred = centre(series)
    return _to_correlation(centred.mT @ centred)


def shrunk_covariance(series: Tensor) -> Tensor:
    """The covariance, shrunk towards a multiple of the identity (Ledoit and Wolf 2004)."""
    centred = centre(series)
    frames, regions = centred.shape[-2:]
    variance = centred.square().mean((-2, -1), keepdim=True).clamp_min(1e-30)
    centred = centred * variance.rsqrt()  # fourth powers of raw signals would overflow
    sample, identity = centred.mT @ centred / frames, torch.eye(regions).to(centred)
    distance = (sample - identity).square().sum((-2, -1), keepdim=True)
    fourth_moment = centred.square().sum(-1, keepdim=True).square().mean(-2, keepdim=True)
    error = (fourth_moment - sample.square().sum((-2, -1), keepdim=True)) / frames
    shrinkage = (error / distance.clamp_min(1e-30)).clamp(MIN_SHRINKAGE, 1)
    return variance * torch.lerp(sample, identity, shrinkage)


def ledoit_wolf(series: Tensor) -> Tensor:
    return _to_correlation(shrunk_covariance(series))


def partial(series: Tensor) -> Tensor:
    correlation = -_to_correlation(spd.inverse(ledoit_wolf(series)))
    return correlation + 2 * spd.identity_like(correlation)


def log(series: Tensor) -> Tensor:
    """The matrix logarithm of `(R + I) / 2`. Like `tangent`, but with no reference to fit."""
    if series.is_cpu:
        return functions_of_pearson(series)(lambda values: ((values + 1) / 2).log())
    correlation = pearson(series)
    return spd.logarithm((correlation + spd.identity_like(correlation)) / 2) * live_pairs(correlation)


def functions_of_pearson(series: Tensor) -> Callable[[Callable[[Tensor], Tensor]], Tensor]:
    """Applies functions to the Pearson matrix's eigenvalues, which are found once. Dead regions get zeros.

    With fewer frames than regions, as in windows, the frames' own smaller matrix has all that are not zero.
    """
    centred = centre(series)
    squares = centred.square().sum(-2, keepdim=True)
    live = squares > 0
    unit = centred * torch.where(live, squares.rsqrt(), 0)
    short = unit.shape[-2] < unit.shape[-1]
    values, vectors = torch.linalg.eigh(unit @ unit.mT if short else unit.mT @ unit)
    values, basis = values.double().clamp_min(1e-7), vectors.mT @ unit if short else vectors.mT * live

    def apply(function: Callable[[Tensor], Tensor]) -> Tensor:
        rest = function(values.new_zeros(())) * short
        gains = (function(values) - rest) / values if short else function(values)
        matrices = spd.symmetric(basis.mT @ (gains.to(basis.dtype).unsqueeze(-1) * basis))
        matrices.diagonal(dim1=-2, dim2=-1).add_(rest * live.squeeze(-2))
        return matrices

    return apply


def fisher_z(correlation: Tensor) -> Tensor:
    """Zero on the diagonal, and finite for identical regions."""
    return correlation.clamp(-FISHER_LIMIT, FISHER_LIMIT).atanh() * (1 - spd.identity_like(correlation))


def live_pairs(correlation: Tensor) -> Tensor:
    """False in the rows and columns of regions that correlate with no other."""
    live = correlation.abs().sum(-1) > 1
    return live.unsqueeze(-1) & live.unsqueeze(-2)


def upper_triangle(matrices: Tensor) -> Tensor:
    """The edges `(..., regions * (regions - 1) / 2)`, in the order of `numpy.triu_indices`."""
    regions = matrices.shape[-1]
    rows, columns = torch.triu_indices(regions, regions, 1, device=matrices.device)
    return matrices.flatten(-2).index_select(-1, rows * regions + columns)


def _to_correlation(covariance: Tensor) -> Tensor:
    variance = covariance.diagonal(dim1=-2, dim2=-1)
    scale = torch.where(variance > 0, variance.rsqrt(), 0)
    correlation = (covariance * (scale.unsqueeze(-1) * scale.unsqueeze(-2))).clamp_(-1, 1)
    correlation.diagonal(dim1=-2, dim2=-1).fill_(1)
    return correlation


@dataclass(frozen=True)
class Kind:
    per_scan: Callable[[Tensor], Tensor]
    correlation: bool = False  # values lie in [-1, 1], so Fisher's z applies
    raw_scale: bool = False  # computed from the series as read, not from z-scores
    costly: bool = False  # slower to compute than to read from the cache
    fitted: bool = False  # `per_scan` only gives the matrices that each fold then maps to its tangent space


KINDS = {
    "pearson": Kind(pearson, correlation=True),
    "ledoit_wolf": Kind(ledoit_wolf, correlation=True),
    "covariance": Kind(shrunk_covariance, raw_scale=True),
    "partial": Kind(partial, correlation=True, costly=True),
    "tangent": Kind(ledoit_wolf, fitted=True),
    "log": Kind(log, costly=True),
}
