"""A 3 x 3 convolution in a quarter of the multiplications: F(4 x 4, 3 x 3) of Lavin and Gray (2016).

Images are cut into tiles of 6 x 6 that overlap by two. Tiles and filters are evaluated at 36 points, where
the convolution is a matrix product over channels. It pays only with many channels.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad


def _transforms() -> list[Tensor]:
    """Toom-Cook's matrices for tiles `(36, 36)`, filters `(36, 9)` and results `(36, 16)`."""
    points = torch.tensor([0, 1, -1, 0.5, -2], dtype=torch.float64)  # and infinity; these round least

    def powers(count: int) -> Tensor:
        return torch.cat([points.unsqueeze(1) ** torch.arange(count), torch.eye(count)[-1:]])

    return [torch.kron(m, m).float() for m in (powers(6).inverse().T.contiguous(), powers(3), powers(4))]


_OF_TILES, _OF_FILTERS, _OF_RESULTS = _transforms()


class Winograd(torch.autograd.Function):
    """`conv2d(image, weight, bias, padding=1)` on square images, channels-last."""

    @staticmethod
    def forward(context: Any, image: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        context.save_for_backward(image, weight)
        return _convolve(image, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        image, weight = context.saved_tensors
        at_points = _evaluate(gradient, _OF_RESULTS, margin=0).mT @ _evaluate(image, _OF_TILES, margin=1)
        of_weight = (_OF_FILTERS.T @ at_points.flatten(1)).view(3, 3, *weight.shape[:2]).permute(2, 3, 0, 1)
        of_image = _convolve(gradient, weight.transpose(0, 1).flip(2, 3), weight.new_zeros(weight.shape[1]))
        return of_image, of_weight, gradient.sum((0, 2, 3))


def _evaluate(image: Tensor, transform: Tensor, margin: int) -> Tensor:
    """From `(B, C, N, N)` to `(36, tiles, C)`."""
    side, after = 4 + 2 * margin, margin + -image.shape[-1] % 4
    padded = pad(image.permute(0, 2, 3, 1), (0, 0, margin, after, margin, after))
    tiles = padded.unfold(1, side, 4).unfold(2, side, 4).permute(4, 5, 0, 1, 2, 3)
    return (transform @ tiles.reshape(side**2, -1)).view(36, -1, image.shape[1])


def _convolve(image: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    (images, _, _, size), filters = image.shape, len(weight)
    at_points = (_OF_FILTERS @ weight.permute(2, 3, 0, 1).reshape(9, -1)).view(36, filters, -1)
    products = _evaluate(image, _OF_TILES, margin=1) @ at_points.mT
    across = -(-size // 4)
    tiles = (_OF_RESULTS.T @ products.flatten(1)).view(4, 4, images, across, across, filters)
    result = image.new_empty(images, across, 4, across, 4, filters)
    torch.add(tiles.permute(2, 3, 0, 4, 1, 5), bias, out=result)
    cropped = result.view(images, 4 * across, 4 * across, filters)[:, :size, :size]
    return cropped.contiguous().permute(0, 3, 1, 2).detach()  # no view, so that it may be changed in place
