"""The first half of `volume_ecc`: from clips of a 4D scan to one signal for each region.

B rows, K clips a row, T frames a clip, S voxels a side, N regions, d units.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from fmri_cli.core.settings import Rate, Settings
from fmri_cli.models.pieces import in_pieces

_COARSE = 8  # voxels a side, roughly, of the frames that the latent shortcut mixes
_VOXELS_AT_ONCE = 150_000  # on a CPU, so that each layer's maps stay in the core's cache


class Augmentation(Settings):
    noise: NonNegativeFloat
    degrees: NonNegativeFloat
    scale: Rate
    shift: NonNegativeFloat  # in voxels

    def __call__(self, frames: Tensor) -> Tensor:
        """`(B, frames, S, S, S)`. A row's frames move together; anything else would imitate head motion."""
        if self.degrees or self.scale or self.shift:
            grid = self._grid(len(frames), frames.shape[-1], frames.device)
            frames = nn.functional.grid_sample(frames, grid, align_corners=False)
        return frames.add(torch.randn_like(frames), alpha=self.noise) if self.noise else frames

    def _grid(self, rows: int, size: int, device: torch.device) -> Tensor:
        """Where to sample each voxel, `(B, S, S, S, 3)`, with the cube from -1 to 1."""
        draws = torch.rand(rows, 1, 1, 1, 8, device=device) * 2 - 1
        axis, shift, angle, scale = draws.split([3, 3, 1, 1], dim=-1)
        axis, angle = nn.functional.normalize(axis, dim=-1), angle * math.radians(self.degrees)
        line = (torch.arange(size, device=device) * 2 + 1) / size - 1
        places = torch.stack(torch.meshgrid(line, line, line, indexing="ij")[::-1], dim=-1)[None]
        along = axis * (axis * places).sum(-1, keepdim=True)  # Rodrigues' rotation
        turned = along + (places - along) * angle.cos() + torch.linalg.cross(axis, places) * angle.sin()
        return turned * (1 + self.scale * scale) + shift * (2 * self.shift / size)


def convolution(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    """Each frame is normalised by itself, so that no row depends on the rest of its batch."""
    return nn.Sequential(
        nn.Conv3d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.GroupNorm(1, outputs)
    )


class ResidualBlock(nn.Module):
    """Eqs. 1-2: `H(x) = F(x) + x`, at half the resolution."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first, self.second = convolution(inputs, outputs, stride=2), convolution(outputs, outputs)
        self.shortcut = convolution(inputs, outputs, kernel=1, stride=2)

    def forward(self, maps: Tensor) -> Tensor:
        return self.second(self.first(maps).relu_()).add_(self.shortcut(maps)).relu_()


class Temporal(nn.Module):
    """A BiLSTM, then Eqs. 3-5: self-attention over time, with a residual connection."""

    def __init__(self, inputs: int, hidden: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.lstm = nn.LSTM(inputs, hidden, batch_first=True, bidirectional=True)
        if heads:
            self.attention = nn.Linear(2 * hidden, 6 * hidden, bias=False)  # W_q, W_k and W_v of every head

    def forward(self, sequences: Tensor) -> Tensor:
        """From `(sequences, T, inputs)` to `(sequences, T, 2d)`."""
        states = self.lstm(sequences)[0]
        if not self.heads:
            return states
        weights, values = self._attend(states)
        return states + (weights @ values).transpose(1, 2).flatten(2)

    def weights(self, sequences: Tensor) -> Tensor:
        """`a_ij`, `(sequences, heads, T, T)`."""
        return self._attend(self.lstm(sequences)[0])[0]

    def _attend(self, states: Tensor) -> tuple[Tensor, Tensor]:
        queries, keys, values = (
            self.attention(states).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        )
        return (queries @ keys.mT / math.sqrt(keys.shape[-1])).softmax(-1), values


class Encoder(nn.Module, ABC):
    """With a `shortcut`, the signals start as weighted means of voxels, and the network adds to them."""

    def __init__(self, features: int, outputs: int, hidden: int, heads: int, shortcut: bool) -> None:
        super().__init__()
        self.shortcut = shortcut
        self.temporal = Temporal(features, hidden, heads)
        self.project = nn.Linear(2 * hidden, outputs, bias=False)  # a constant would not change connectivity
        if shortcut:
            nn.init.zeros_(self.project.weight)

    def forward(self, clips: Tensor, maps: Tensor) -> Tensor:
        """From `(B, K, T, S, S, S)` and the atlas `(B, N, S, S, S)` to the signals `R`, `(B, K, T, N)`."""
        sequences = self.sequences(clips, maps)
        signals = self.project(self.temporal(sequences.flatten(0, -3))).float()
        signals = signals.view(*sequences.shape[:-1], -1).movedim(-2, 2).flatten(3)
        return signals + self.means(clips, maps) if self.shortcut else signals

    def attention(self, clips: Tensor, maps: Tensor) -> Tensor:
        """`(B, K, heads, T, T)` or, with an atlas, `(B, K, N, heads, T, T)`."""
        sequences = self.sequences(clips, maps)
        return self.temporal.weights(sequences.flatten(0, -3)).unflatten(0, sequences.shape[:-2])

    @abstractmethod
    def sequences(self, clips: Tensor, maps: Tensor) -> Tensor:
        """What the BiLSTM reads, `(B, K, [N,] T, features)`."""

    @abstractmethod
    def means(self, clips: Tensor, maps: Tensor) -> Tensor:
        """The shortcut's signals, `(B, K, T, N)`."""


class LatentEncoder(Encoder):
    """The ResNet turns each frame into a vector. The regions are learned, and are not places in the brain."""

    def __init__(
        self,
        size: int,
        regions: int,
        channels: Sequence[int],
        width: int,
        hidden: int,
        heads: int,
        shortcut: bool,
    ) -> None:
        super().__init__(width, regions, hidden, heads, shortcut)
        blocks = [ResidualBlock(*pair) for pair in pairwise(channels)]
        self.resnet = nn.Sequential(convolution(1, channels[0]), nn.ReLU(inplace=True), *blocks)
        self.resnet.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]
        self.vector = nn.Linear(channels[-1] * math.ceil(size / 2 ** len(blocks)) ** 3, width)
        self.step = max(1, round(size / _COARSE))
        if shortcut:
            self.mix = nn.Linear((size // self.step) ** 3, regions, bias=False)

    def sequences(self, clips: Tensor, maps: Tensor) -> Tensor:
        features = _in_pieces(lambda frames: self.resnet(frames).flatten(1), clips.flatten(0, 2).unsqueeze(1))
        return self.vector(features).unflatten(0, clips.shape[:3])

    def means(self, clips: Tensor, maps: Tensor) -> Tensor:
        coarse = nn.functional.avg_pool3d(clips.flatten(0, 1), self.step)
        return self.mix(coarse.reshape(*clips.shape[:3], -1))


class AtlasEncoder(Encoder):
    """The stem's maps are averaged in each region. All regions share one BiLSTM and attention."""

    def __init__(self, channels: int, hidden: int, heads: int, shortcut: bool) -> None:
        super().__init__(channels, 1, hidden, heads, shortcut)
        self.stem = nn.Sequential(convolution(1, channels), nn.ReLU(inplace=True))

    def sequences(self, clips: Tensor, maps: Tensor) -> Tensor:
        def pooled(clips: Tensor, maps: Tensor) -> Tensor:
            features = self.stem(clips.flatten(0, 2).unsqueeze(1))
            return features.reshape(len(clips), -1, clips.shape[-1] ** 3) @ maps.flatten(2).mT

        return _in_pieces(pooled, clips, maps).view(*clips.shape[:3], -1, maps.shape[1]).movedim(-1, 2)

    def means(self, clips: Tensor, maps: Tensor) -> Tensor:
        with torch.autocast(clips.device.type, enabled=False):
            return (clips.flatten(3).flatten(1, 2) @ maps.flatten(2).mT).unflatten(1, clips.shape[1:3])


def _in_pieces(function: Callable[..., Tensor], *batches: Tensor) -> Tensor:
    return in_pieces(function, *batches, values_per_row=batches[0][0].numel(), at_once=_VOXELS_AT_ONCE)
