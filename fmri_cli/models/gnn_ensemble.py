"""An ensemble of a GCN, a GAT and GraphSAGE.

Venkatapathy et al. (2023). Ensemble graph neural network model for classification of major depressive
disorder using whole-brain functional connectivity. Frontiers in Psychiatry 14:1125339.
doi:10.3389/fpsyt.2023.1125339.
"""

from collections.abc import Mapping
from typing import Any, Literal

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from fmri_cli.core.settings import Rate
from fmri_cli.features.scans import Batch
from fmri_cli.models.base import Shapes, Stage
from fmri_cli.models.gnn import Gat, Gcn, Readout, Sage
from fmri_cli.models.layers import zero_head
from fmri_cli.models.neighbours import neighbours_in


class DenseHead(nn.Module):
    def __init__(self, inputs: int, hidden: int, classes: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(inputs, hidden)
        self.output = zero_head(hidden, classes)

    def forward(self, outputs: Tensor) -> Tensor:
        """From the branches' outputs `(B, 3, features)` to logits."""
        return self.output(self.hidden(outputs.flatten(1)).relu())


class MeanProbability(nn.Module):
    def forward(self, outputs: Tensor) -> Tensor:
        """From the branches' logits `(B, 3, classes)` to those of their mean probability."""
        return outputs.float().log_softmax(-1).logsumexp(1)


class GnnEnsemble(nn.Module):
    inputs = ("connectivity", "graph")

    def __init__(
        self,
        shapes: Shapes,
        hidden: PositiveInt,
        layers: PositiveInt,
        heads: PositiveInt,
        gcn_dropout: Rate,
        gat_dropout: Rate,
        sage_dropout: Rate,
        readout: Readout,
        combine: Literal["embeddings", "logits", "average"],
        head_hidden: PositiveInt,
        training: Literal["staged", "joint"],
    ) -> None:
        super().__init__()
        self.combine, self.staged = combine, training == "staged"
        self.gcn = Gcn(shapes, hidden, layers, gcn_dropout, readout)
        self.gat = Gat(shapes, hidden, layers, heads, gat_dropout, readout)
        self.sage = Sage(shapes, hidden, layers, sage_dropout, readout)
        self.branches = {"gcn": self.gcn, "gat": self.gat, "sage": self.sage}
        features = self.gcn.head.in_features if combine == "embeddings" else shapes.classes
        self.head = (
            MeanProbability()
            if combine == "average"
            else DenseHead(3 * features, head_hidden, shapes.classes)
        )
        # Two layers of zeros in a row would hardly start to learn.
        if not self.staged and combine == "logits":
            for branch in self.branches.values():
                branch.head.reset_parameters()

    @staticmethod
    def unused(keys: Mapping[str, Any]) -> list[str]:
        return ["head_hidden"] * (keys["combine"] == "average")

    def stages(self) -> list[Stage]:
        if not self.staged:
            return [Stage("joint", self)]
        branches = [Stage(name, branch) for name, branch in self.branches.items()]
        return branches + [Stage("head", self.head, self.branch_outputs)] * (self.combine != "average")

    def branch_outputs(self, connectivity: Tensor, graph: Tensor) -> Batch:
        neighbours, outputs = neighbours_in(graph), []
        for branch in self.branches.values():
            embedding = branch.embed(connectivity, neighbours)
            outputs.append(embedding if self.combine == "embeddings" else branch.head(embedding))
        return {"outputs": torch.stack(outputs, dim=1)}

    def forward(self, connectivity: Tensor, graph: Tensor) -> Tensor:
        return self.head(**self.branch_outputs(connectivity, graph))
