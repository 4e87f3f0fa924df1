"""Self-attention with dropout on its weights, which the CPU's own fused kernel lacks.

One scan at a time, so that its weights stay cached. Heads are read where they lie and are never copied.
B scans, N tokens, H heads of width d.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from fmri_cli.models.layers import Dropout, as_floats


def attention(projected: Tensor, dropout: Dropout) -> Tensor:
    """From queries, keys and values `(B, N, 3, H, d)` to `(B, N, H, d)`."""
    scans, tokens, _, heads, _ = projected.shape
    return _Attention.apply(projected, dropout.draw(scans, heads, tokens, tokens), dropout.gain)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, projected: Tensor, keep: np.ndarray, gain: float) -> Tensor:
        mixed, scale = torch.empty_like(projected[:, :, 0]), projected.shape[-1] ** -0.5
        weights, kept = [], []
        for scan, mask, result in zip(projected, keep, mixed, strict=True):
            query, key, value = scan.permute(1, 2, 0, 3)
            weights.append(_product(query, key.mT, scale).softmax(-1))
            kept.append(as_floats(mask).mul_(weights[-1]))
            _product(kept[-1], value, gain, result.transpose(0, 1))
        context.gain = gain
        context.save_for_backward(projected, mixed, *weights, *kept)
        return mixed

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        projected, mixed, *matrices = context.saved_tensors
        of_projected, scale = torch.empty_like(projected), projected.shape[-1] ** -0.5
        # The softmax's gradient needs each row's mean gradient. It is shorter to sum over d than over N.
        means = (gradient * mixed).sum(-1).mT.unsqueeze(-1)
        for scan, (weights, kept) in enumerate(zip(matrices, matrices[len(projected) :], strict=False)):
            query, key, value = projected[scan].permute(1, 2, 0, 3)
            of_query, of_key, of_value = of_projected[scan].permute(1, 2, 0, 3)
            of_mixed = gradient[scan].transpose(0, 1)
            _product(kept.mT, of_mixed, context.gain, of_value)
            of_scores = _product(of_mixed, value.mT, context.gain).mul_(kept)
            of_scores.addcmul_(weights, means[scan], value=-1)
            _product(of_scores, key, scale, of_query)
            _product(of_scores.mT, query, scale, of_key)
        return of_projected, None, None


def _product(first: Tensor, second: Tensor, scale: float, out: Tensor | None = None) -> Tensor:
    """`scale * first @ second`. The scaling is free."""
    out = first.new_empty(*first.shape[:2], second.shape[2]) if out is None else out
    return out.baddbmm_(first, second, beta=0, alpha=scale)
