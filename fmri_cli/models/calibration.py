"""Scores become probabilities as in Platt (1999), by Newton's method as in Lin, Lin and Weng (2007).

Importing scipy's optimisers would take longer than fitting a small cohort.
"""

import numpy as np
from torch import Tensor

_MIN_SLOPE = 1e-3  # calibration may flatten the ranking of people, but never reverse it
_MAX_STEPS = 100


def calibrate(scores: Tensor, targets: Tensor) -> tuple[float, Tensor]:
    """The slope and class offsets with which `softmax(slope * scores + offsets)` best predicts `targets`."""
    deviation = max(float(scores.std()), 1e-9)
    z_scores, one_hot = scores.numpy(force=True) / deviation, targets.numpy(force=True)
    people, classes = one_hot.shape
    # Softened targets keep the slope finite when the classes are separated.
    size = (one_hot @ one_hot.sum(0))[:, None]
    softened = (one_hot * size + 1) / (size + classes)
    offsets = np.broadcast_to(np.eye(classes), (people, classes, classes))
    slope, *offset = _fit(np.dstack([z_scores, offsets]), 0, softened)
    if slope < _MIN_SLOPE:
        slope, offset = _MIN_SLOPE, list(_fit(offsets, _MIN_SLOPE * z_scores, softened))
    return float(slope) / deviation, scores.new_tensor(offset)


def _fit(design: np.ndarray, fixed: np.ndarray | float, targets: np.ndarray) -> np.ndarray:
    """The parameters of the logits `design @ parameters + fixed` with the least cross-entropy."""

    def log_probabilities(parameters: np.ndarray) -> np.ndarray:
        logits = design @ parameters + fixed
        return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)

    parameters = np.zeros(design.shape[-1])
    for _ in range(_MAX_STEPS):
        logs = log_probabilities(parameters)
        shares = np.exp(logs)[..., None]
        centred = design - (shares * design).sum(1, keepdims=True)
        curvature = np.tensordot(shares * centred, centred, ((0, 1), (0, 1)))
        step = np.linalg.lstsq(curvature, np.tensordot(targets, centred), rcond=1e-12)[0]
        while np.abs(step).max() > 1e-4 and np.vdot(targets, log_probabilities(parameters + step) - logs) < 0:
            step /= 2
        parameters += step
        if np.abs(step).max() <= 1e-4:  # convergence is quadratic
            break
    return parameters
