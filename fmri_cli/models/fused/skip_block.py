"""Skip-Vote-Net's block. After max-pooling, only one pixel in 9 or 16 has a gradient, and only it is visited.

Images are channels-last. B images, C input channels, F filters.
"""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fmri_cli.models.fused import weighted_sums
from fmri_cli.models.fused.winograd import Winograd

aten = torch.ops.aten
Tensors = Sequence[Tensor]

_MANY_CHANNELS = 16  # with fewer, finding a winner takes longer than its arithmetic
_WINOGRAD_CHANNELS = 64  # with fewer, its transforms cost what it saves
_LARGE_IMAGE = 2**20  # values


def skip_block(image: Tensor, approximation: nn.Conv2d, detail: nn.Linear | None, pool: int) -> Tensor:
    """tanh(x) is 2 sigmoid(2x) - 1. The sigmoid is three times as fast, and the rest can follow the pool."""
    assert approximation.bias is not None
    kernels = [(approximation.weight, approximation.bias)]
    if detail:
        kernels.append((detail.weight[..., None, None], detail.bias))
    doubled = [2 * values for kernel in kernels for values in kernel]
    if pool > 1:
        total = _Pooled.apply(image, pool, *doubled)
    elif image.shape[1] == 1:
        total = _of_one_channel(image, _pairs(doubled))
    else:
        total = reduce(Tensor.add, (_convolve(image, *kernel).sigmoid_() for kernel in _pairs(doubled)))
    return torch.add(total.new_full((), -len(kernels)), total, alpha=2)


def _pairs(parameters: Any) -> list[tuple[Tensor, Tensor]]:
    return list(zip(parameters[::2], parameters[1::2], strict=True))


def _convolve(image: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if bias is not None and weight.shape[-1] == 3 and image.shape[1] >= _WINOGRAD_CHANNELS:
        return Winograd.apply(image, weight, bias)
    # Dilating a 1 x 1 kernel changes nothing, except that torch then hands it to oneDNN, which is faster.
    reach = weight.shape[-1] // 2
    return nn.functional.conv2d(image, weight, bias, padding=reach, dilation=2 - reach)


def _of_one_channel(image: Tensor, kernels: list[tuple[Tensor, Tensor]]) -> Tensor:
    """One product with the image's nine shifts and a plane of ones. oneDNN is slow on a single channel."""
    padded, size = nn.functional.pad(image[:, 0], (1, 1, 1, 1)), image.shape[-1]
    shifts = [padded[:, row : row + size, column : column + size] for row in range(3) for column in range(3)]
    planes = torch.stack([*shifts, torch.ones_like(shifts[0])])
    rows = [
        torch.cat([nn.functional.pad(weight, (1 - weight.shape[-1] // 2,) * 4).flatten(1), bias[:, None]], 1)
        for weight, bias in kernels
    ]
    total = (torch.stack(rows) @ planes.flatten(1)).sigmoid_().sum(0).view(-1, *planes.shape[1:])
    return total.transpose(0, 1).contiguous(memory_format=torch.channels_last)


class _Pooled(torch.autograd.Function):
    """The max-pooled sum of the convolutions' sigmoids."""

    @staticmethod
    def forward(context: Any, image: Tensor, pool: int, *parameters: Tensor) -> Tensor:
        parts = [_convolve(image, *kernel).sigmoid_() for kernel in _pairs(parameters)]
        total = reduce(Tensor.add_, parts)
        pooled, winners = nn.functional.max_pool2d(total, pool, return_indices=True)
        if any(context.needs_input_grad):
            winners = _rows(winners)
            others = [_rows(part).gather(1, winners) for part in parts[1:]]
            context.save_for_backward(image, winners, *parameters[::2], _rows(pooled) - sum(others), *others)
        return pooled

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        image, winners, *saved = context.saved_tensors
        weights, parts = saved[: len(saved) // 2], saved[len(saved) // 2 :]
        of_parts = [aten.sigmoid_backward(_rows(gradient), part) for part in parts]
        to_image = _spread_from_winners if image.shape[1] >= _MANY_CHANNELS else _spread_from_all
        of_parameters: list[Tensor | None] = [None] * len(saved)
        if any(context.needs_input_grad[2:]):
            of_parameters[::2] = _of_weights(image, winners, weights, of_parts)
            of_parameters[1::2] = [of_part.sum((0, 1)) for of_part in of_parts]
        return to_image(image, winners, weights, of_parts), None, *of_parameters


def _rows(image: Tensor) -> Tensor:
    """From `(B, F, rows, columns)` to `(B, pixels, F)`."""
    return image.flatten(2).mT


def _corners(winners: Tensor, size: int) -> np.ndarray:
    """Where each winner's 3 x 3 patch starts, if all images get a margin of one and are laid in one row.

    In that row, each of a kernel's taps is a shift of the whole.
    """
    pixels = winners.numpy().astype(np.int32)
    firsts = np.arange(len(pixels), dtype=np.int32) * (size + 2) ** 2
    return pixels + pixels // size * 2 + firsts[:, None, None]


def _shifts(weight: Tensor, size: int) -> list[int]:
    taps = range(3) if weight.shape[-1] == 3 else [1]
    return [row * (size + 2) + column for row in taps for column in taps]


def _of_weights(image: Tensor, winners: Tensor, weights: Tensors, of_parts: Tensors) -> Iterator[Tensor]:
    """A filter's gradient is a weighted sum of its winners' patches."""
    images, channels, _, size = image.shape
    pixels = nn.functional.pad(image.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1)).flatten(0, 2)
    # A large image is read in bands, each of which stays cached while every filter reads it.
    bands = math.isqrt(winners.shape[1]) if size**2 * channels > _LARGE_IMAGE else 1

    def by_filter(values: Tensor) -> Tensor:
        return values.reshape(images * bands, -1, values.shape[-1]).mT.flatten()

    corners = by_filter(torch.from_numpy(_corners(winners, size)))
    bounds = torch.arange(0, len(corners) + 1, winners.shape[1] // bands, dtype=torch.int32)
    for weight, of_part in zip(weights, map(by_filter, of_parts), strict=True):
        # Narrow pixels are read three at a time, from a copy in which each is followed by its neighbours.
        run = weight.shape[-1] if channels < _MANY_CHANNELS else 1
        table = pixels.flatten().unfold(0, run * channels, channels).contiguous()
        taps = [
            weighted_sums(table[shift:], corners, bounds, of_part).view(-1, len(weight), run, channels).sum(0)
            for shift in _shifts(weight, size)[::run]
        ]
        yield torch.cat(taps, dim=1).mT.unflatten(2, weight.shape[2:])


def _spread_from_winners(image: Tensor, winners: Tensor, weights: Tensors, of_parts: Tensors) -> Tensor:
    """The image's gradient: around each pixel, a weighted sum of the filters for which it won."""
    images, channels, _, size = image.shape
    padded = image.new_zeros(images, size + 2, size + 2, channels)
    corners, pixels = _corners(winners, size).ravel(), padded.flatten(0, 2)
    order = np.sort(corners.astype(np.int64) << 32 | np.arange(len(corners))).astype(np.int32)
    filters = torch.from_numpy(order % winners.shape[-1])
    bounds = torch.from_numpy(np.r_[0, np.bincount(corners).cumsum()]).int()
    for weight, of_part in zip(weights, of_parts, strict=True):
        in_order, taps = of_part.flatten()[order], weight.flatten(2).permute(2, 0, 1).contiguous()
        for shift, tap in zip(_shifts(weight, size), taps, strict=True):
            pixels[shift : shift + len(bounds) - 1].add_(weighted_sums(tap, filters, bounds, in_order))
    return padded[:, 1:-1, 1:-1].permute(0, 3, 1, 2)


def _spread_from_all(image: Tensor, winners: Tensor, weights: Tensors, of_parts: Tensors) -> Tensor:
    """The same as a plain convolution, zeros and all."""
    images, _, rows, columns = image.shape
    whole, spread = image.new_zeros(images, rows * columns, winners.shape[-1]), []
    for weight, of_part in zip(weights, of_parts, strict=True):
        of_output = whole.scatter_(1, winners, of_part).view(images, rows, columns, -1).permute(0, 3, 1, 2)
        spread.append(_convolve(of_output, weight.transpose(0, 1).flip(2, 3)))
    return reduce(Tensor.add_, spread)
