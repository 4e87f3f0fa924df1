"""A 3D ResNet, a BiLSTM with attention, and an edge-conditioned graph network, on clips of a 4D scan.

Of the kind that Moon and Cho (2024) describe: Exploring Implicit Biological Heterogeneity in ASD Diagnosis
Using a Multi-Head Attention Graph Neural Network. J. Integr. Neurosci. 23(7):135. doi:10.31083/j.jin2307135.
Their layer sizes and training settings are unknown to us, so no result is expected to match theirs.

B rows, K clips a row, T frames a clip, N regions.
"""

import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from fmri_cli.core.errors import UserError
from fmri_cli.core.settings import ONE_OR_LIST, Rate
from fmri_cli.features.scans import Batch
from fmri_cli.models import volume_graph as graphs
from fmri_cli.models.base import Shapes, Stage
from fmri_cli.models.volume_encoder import AtlasEncoder, Augmentation, Encoder, LatentEncoder, ResidualBlock

Widths = Annotated[tuple[PositiveInt, ...], ONE_OR_LIST, Field(min_length=1)]
_LAYERS: dict[str, type[graphs.EdgeConv | graphs.PlainConv]] = {
    "ecc": graphs.EdgeConv,
    "gcn": graphs.PlainConv,
}


class VolumeEcc(nn.Module):
    inputs = ("volumes", "region_maps", "frames")
    repeated = (ResidualBlock, graphs.EdgeConv)

    def __init__(
        self,
        shapes: Shapes,
        mode: Literal["latent", "atlas"],
        regions: Annotated[int, Field(ge=2, le=2000)],
        clip: Annotated[int, Field(ge=2)],
        channels: Widths,
        width: PositiveInt,
        hidden: PositiveInt,
        heads: NonNegativeInt,
        shortcut: bool,
        measure: graphs.Measure,
        nodes: graphs.Nodes,
        graph: Literal["ecc", "gcn", "none"],
        graph_widths: Widths,
        dense: NonNegativeInt,
        dropout: Rate,
        pretrain_epochs: PositiveInt | None,
        fine_tune: bool,
        augment: Augmentation,
    ) -> None:
        super().__init__()
        frames, size, *_ = shapes.inputs["volumes"]
        if frames < clip:
            raise UserError(
                f"model.clip={clip} is more than an example's {frames} frames. "
                "Lower it, or raise features.segments.length."
            )
        if heads and 2 * hidden % heads:
            raise UserError(f"model.heads={heads} must divide twice model.hidden, which is {2 * hidden}.")
        self.encoder: Encoder
        if mode == "latent":
            self.encoder = LatentEncoder(size, regions, channels, width, hidden, heads, shortcut)
        elif regions := shapes.inputs["region_maps"][0]:
            self.encoder = AtlasEncoder(channels[0], hidden, heads, shortcut)
        else:
            raise UserError("model.mode=atlas needs features.volumes.regions=atlas.")
        self.clip, self.measure, self.nodes, self.augment = clip, measure, nodes, augment
        self.pretrain_epochs, self.fine_tune = pretrain_epochs, fine_tune
        self.first_head = graphs.LinearHead(nodes, regions, clip, dropout, shapes.classes)
        self.graph = None
        if graph != "none":
            self.graph = graphs.GraphHead(
                _LAYERS[graph], nodes, regions, clip, graph_widths, dense, dropout, shapes.classes
            )

    @staticmethod
    def unused(keys: Mapping[str, Any]) -> list[str]:
        of_the_graph = ["graph_widths", "dense", "pretrain_epochs", "fine_tune"]
        return ["regions", "width"] * (keys["mode"] == "atlas") + of_the_graph * (keys["graph"] == "none")

    def stages(self) -> list[Stage]:
        if self.graph is None:
            return [Stage("encoder", self)]
        first = Stage("encoder", _Call(self, VolumeEcc._first_logits), epochs=self.pretrain_epochs)
        return [
            first,
            Stage("graph", self) if self.fine_tune else Stage("graph", self.graph, self._graph_inputs),
        ]

    def forward(self, volumes: Tensor, region_maps: Tensor, frames: Tensor) -> Tensor:
        if self.graph is None:
            return self._first_logits(volumes, region_maps, frames)
        return self.graph(**self._graph_inputs(volumes, region_maps, frames))

    @torch.no_grad()
    def describe(self, volumes: Tensor, region_maps: Tensor, frames: Tensor) -> Batch:
        """What the model makes of these rows, for figures. Call it in evaluation mode.

        `signals` `(B, K * T, N)`, `connectivity` and `edge_labels` `(B, N, N)`. With attention, also
        `attention_weights` `(B, [N,] heads, T, T)`, the mean over clips, and with an atlas `attention`
        `(B, N)`: how much each region's attention picks out frames, from 0 (all alike) to 1 (a single one).
        """
        clips, shares = self._clips(volumes, frames)
        signals = self.encoder(clips, region_maps)
        matrix = graphs.connectivity(signals, shares, self.measure)
        found = {
            "signals": (signals * (shares > 0)[..., None, None]).flatten(1, 2),
            "connectivity": matrix,
            "edge_labels": graphs.edge_labels(matrix),
        }
        if self.encoder.temporal.heads:
            weights = self.encoder.attention(clips, region_maps).float()
            found["attention_weights"] = torch.einsum("bk,bk...->b...", shares, weights)
            if isinstance(self.encoder, AtlasEncoder):
                entropy = torch.special.entr(weights).sum(-1).mean((-2, -1)) / math.log(self.clip)
                found["attention"] = torch.einsum("bk,bkn->bn", shares, 1 - entropy).clamp(0, 1)
        return found

    def _clips(self, volumes: Tensor, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Each row as whole clips `(B, K, T, S, S, S)`, and their shares `(B, K)`: 0 for padding."""
        count = volumes.shape[1] // self.clip
        volumes = volumes[:, : count * self.clip]
        if self.training:
            with torch.autocast(volumes.device.type, enabled=False):
                volumes = self.augment(volumes)
        own = (frames // self.clip).clamp_min(1).unsqueeze(1)
        return volumes.unflatten(1, (count, self.clip)), (torch.arange(count, device=own.device) < own) / own

    def _first_logits(self, volumes: Tensor, region_maps: Tensor, frames: Tensor) -> Tensor:
        clips, shares = self._clips(volumes, frames)
        nodes = self.encoder(clips, region_maps)
        if self.nodes == "connectivity":
            nodes = graphs.connectivity(nodes, shares, self.measure)
        return self.first_head(nodes, shares)

    def _graph_inputs(self, volumes: Tensor, region_maps: Tensor, frames: Tensor) -> Batch:
        clips, shares = self._clips(volumes, frames)
        signals = self.encoder(clips, region_maps)
        matrix = graphs.connectivity(signals, shares, self.measure)
        nodes = matrix if self.nodes == "connectivity" else signals
        return {"nodes": nodes, "labels": graphs.edge_labels(matrix), "shares": shares}


class _Call(nn.Module):
    """One of a model's methods, as a module to train. Parameters that it does not use get no gradient."""

    def __init__(self, model: nn.Module, method: Callable[..., Tensor]) -> None:
        super().__init__()
        self.model, self.method = model, method

    def forward(self, **inputs: Tensor) -> Tensor:
        return self.method(self.model, **inputs)
