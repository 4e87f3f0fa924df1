"""What a fitted model's output follows, measured on people that it never saw.

A contrast is one class's logit minus the first class's, so there is one fewer than there are classes.
"""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor

from fmri_cli.features.scans import Batch

Contrasts = Callable[[Batch], Tensor]  # to `(rows, contrasts)`
Weighted = Iterable[tuple[Batch, Tensor]]  # pieces of the inputs, and their rows' weights, which add up to 1


def activation_patterns(contrasts: Contrasts, pieces: Weighted, names: Iterable[str]) -> Batch:
    """How much each input value changes with one deviation of the output: `(contrasts, *input's shape)`.

    Weights themselves are filters, and large wherever they cancel noise (Haufe et al. 2014).
    """
    names, sums = tuple(names), dict[str, Tensor]()
    outputs, weights = [], []
    for batch, weight in pieces:
        outputs.append(contrasts(batch).double())
        weights.append(weight)
        factors = torch.cat([weight[None], outputs[-1].T * weight])
        for name in names:
            sums[name] = sums.get(name, 0) + torch.tensordot(factors, batch[name].double(), dims=1)
    output, weight = torch.cat(outputs), torch.cat(weights)
    mean = weight @ output
    deviation = (weight @ (output - mean).square()).sqrt()
    scale = torch.where(deviation > 1e-9, 1 / deviation, 0)
    return {
        name: torch.einsum("c,c...->c...", scale, total[1:] - torch.tensordot(mean, total[0], dims=0))
        for name, total in sums.items()
    }


def path_gradients(contrasts: Contrasts, batch: Batch, baseline: Batch, steps: int) -> Batch:
    """The mean gradient on the line from `baseline` to each row: `(contrasts, rows, *input's shape)`.

    Times the row's distance from the baseline, these are integrated gradients (Sundararajan et al. 2017).
    Inputs that are not in `baseline` keep their values.
    """
    totals: Batch = {}
    nodes, weights = np.polynomial.legendre.leggauss(steps)
    # cuDNN differentiates recurrent layers only in training mode.
    with torch.enable_grad(), torch.backends.cudnn.flags(enabled=False):
        for share, weight in zip((nodes + 1) / 2, weights / 2, strict=True):
            point = {
                name: torch.lerp(start, batch[name], share).requires_grad_()
                for name, start in baseline.items()
            }
            gradients = [
                torch.autograd.grad(total, list(point.values()), retain_graph=True, materialize_grads=True)
                for total in contrasts(batch | point).sum(0)
            ]
            for name, of_input in zip(point, zip(*gradients, strict=True), strict=True):
                totals[name] = totals.get(name, 0) + weight * torch.stack(of_input)
    return totals


def integrated_gradients(contrasts: Contrasts, pieces: Weighted, baseline: Batch, steps: int) -> Batch:
    """The mean attribution of each input value, `(contrasts, *input's shape)`.

    Somebody below the baseline counts with the opposite sign, or people would cancel out. So a positive
    value says that a stronger connection speaks for the class. A series has no such direction: it gets
    the size of each region's attribution over all frames, `(contrasts, regions)`.
    """
    sums: Batch = {}
    for batch, weight in pieces:
        for name, gradients in path_gradients(contrasts, batch, baseline, steps).items():
            distance = batch[name] - baseline[name]
            values = (gradients * distance).sum(-2).abs() if name == "series" else gradients * distance.abs()
            sums[name] = sums.get(name, 0) + torch.tensordot(values.double(), weight, dims=([1], [0]))
    return sums
