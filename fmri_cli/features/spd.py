"""Functions of symmetric positive definite matrices, batched over leading dimensions."""

from collections.abc import Callable

import torch
from torch import Tensor

_ROOTS = 5
_SERIES_TERMS = 14
_MAX_ITERATIONS = 60


def identity_like(matrices: Tensor) -> Tensor:
    return torch.eye(matrices.shape[-1], dtype=matrices.dtype, device=matrices.device)


def symmetric(matrices: Tensor) -> Tensor:
    return (matrices + matrices.mT) / 2


def map_eigenvalues(matrices: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    values, vectors = torch.linalg.eigh(matrices)
    return (vectors * function(values).unsqueeze(-2)) @ vectors.mT


def inverse(matrices: Tensor) -> Tensor:
    return torch.cholesky_inverse(torch.linalg.cholesky(matrices))


def logarithm(matrices: Tensor) -> Tensor:
    """Batched `eigh` is slow on CUDA and products are slow on a CPU, so each has its own way."""
    if matrices.is_cuda:
        return logarithm_by_products(matrices)
    return symmetric(map_eigenvalues(matrices, lambda values: values.clamp_min(1e-8).log()))


def logarithm_by_products(matrices: Tensor) -> Tensor:
    """Take square roots until the matrix is near the identity, sum the series of log(I - X), scale back."""
    identity = identity_like(matrices)
    scale = torch.linalg.matrix_norm(matrices, keepdim=True)  # at least the largest eigenvalue
    root = matrices / scale
    for _ in range(_ROOTS):
        root = _square_root(root, identity)
    rest = identity - root
    series = rest / _SERIES_TERMS
    for power in range(_SERIES_TERMS - 1, 0, -1):
        series = rest @ (series + identity / power)
    return symmetric(scale.log() * identity - 2**_ROOTS * series)


def _square_root(matrices: Tensor, identity: Tensor) -> Tensor:
    """The coupled Newton-Schulz iteration, for eigenvalues in (0, 1]."""
    root, inverse_root = matrices, identity
    for _ in range(_MAX_ITERATIONS):
        residual = identity - inverse_root @ root
        step = identity + residual / 2
        root, inverse_root = root @ step, step @ inverse_root
        if (
            torch.linalg.matrix_norm(residual).max() < 1e-3
        ):  # convergence is quadratic: the step just taken ends it
            break
    return root
