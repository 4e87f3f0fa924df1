"""A ReLU and the dropout after it, in place."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from fmri_cli.models.layers import Dropout, as_floats


def relu_dropout_(values: Tensor, dropout: Dropout) -> Tensor:
    """`dropout(relu(values)) / dropout.gain`. The caller applies the gain to something smaller."""
    keep = dropout.draw(*values.shape)
    return values.relu_() if keep is None else _ReluDropout.apply(values, keep)


class _ReluDropout(torch.autograd.Function):
    """What is zero afterwards has no gradient, whichever the cause. So no mask needs keeping."""

    @staticmethod
    def forward(context: Any, values: Tensor, keep: np.ndarray) -> Tensor:
        context.mark_dirty(values)
        context.save_for_backward(values.relu_().mul_(as_floats(keep)))
        return values

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return torch.ops.aten.threshold_backward(gradient, *context.saved_tensors, 0), None
