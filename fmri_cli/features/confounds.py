"""Regressing covariates out of every connection, with slopes from the training people."""

import torch
from torch import Tensor

from fmri_cli.features import covariates
from fmri_cli.features.scans import Batch, TrainingScans


def by_window(values: Tensor, windowed: bool) -> Tensor:
    """`(scans, windows, connections)`, with one window for static connectivity."""
    return values.reshape(len(values), values.shape[1] if windowed else 1, -1)


def least_squares(train: TrainingScans, name: str, design: Tensor, windowed: bool) -> Tensor:
    """Coefficients `(columns, connections)` for a `design` `(scans, columns)`, redundant or not."""
    weighted = design * train.weights.unsqueeze(1)
    products = sum(
        train.map(name, lambda values, at: weighted[at].T @ by_window(values, windowed).double().mean(1))
    )
    return torch.linalg.pinv(weighted.T @ design, hermitian=True, rtol=1e-10) @ products


def fit(train: TrainingScans, name: str, windowed: bool) -> Batch:
    state = covariates.fit(train, "confounds")
    design = covariates.encode(train.take("confounds"), state)  # centred, so each connection keeps its mean
    return state | {"slopes": least_squares(train, name, design, windowed).float()}


def remove(values: Tensor, confounds: Tensor, state: Batch, windowed: bool) -> Tensor:
    explained = covariates.encode(confounds, state).float() @ state["slopes"]
    return (by_window(values, windowed) - explained.unsqueeze(1)).view_as(values)
