"""A support vector machine with a Gaussian kernel (Cortes and Vapnik 1995), one for each pair of classes.

LIBSVM solves it from the Gram matrix that all folds share. It decides as scikit-learn's `SVC` does.
"""

import math
from itertools import combinations
from typing import Any, Literal

import numpy as np
import torch
from pydantic import PositiveFloat
from torch import Tensor, nn

from fmri_cli.features.scans import TrainingScans
from fmri_cli.models.base import Estimator, Shapes
from fmri_cli.models.history import History


class Svm(Estimator):
    inputs = ("edges",)
    centre: Tensor
    support: Tensor  # (support vectors, edges), about the centre and in units of the kernel's width
    scale: Tensor
    duals: Tensor  # (support vectors, pairs)
    intercepts: Tensor

    def __init__(self, shapes: Shapes, C: PositiveFloat, gamma: Literal["scale"] | PositiveFloat) -> None:
        super().__init__()
        self.cost, self.gamma, self.classes = C, gamma, shapes.classes
        self.pairs = list(combinations(range(shapes.classes), 2))
        edges = math.prod(shapes.inputs["edges"])
        self.register_buffer("centre", torch.zeros(edges))
        self.register_buffer("support", torch.zeros(0, edges, dtype=torch.float16))
        self.register_buffer("scale", torch.ones(()))
        self.register_buffer("duals", torch.zeros(0, len(self.pairs)))
        self.register_buffer("intercepts", torch.zeros(len(self.pairs)))
        self.register_load_state_dict_pre_hook(_make_room)

    def fit(self, train: TrainingScans, labels: Tensor) -> History:
        from sklearn.svm import SVC

        self.centre.copy_(train.mean("edges").flatten())
        gram = train.gram("edges").double()
        lengths, gamma = gram.diagonal(), self.gamma
        if gamma == "scale":  # one over the number of edges times the variance of all values
            spread = float(train.weights @ lengths - len(self.centre) * self.centre.double().mean() ** 2)
            gamma = 1 / spread if spread > 0 else 1.0
        kernel = (-gamma * (lengths + lengths.unsqueeze(1) - 2 * gram)).exp_().numpy(force=True)
        classes, weights = labels.numpy(force=True), train.weights.numpy(force=True) * len(labels)
        duals = np.zeros((len(labels), len(self.pairs)), np.float32)
        for index, pair in enumerate(self.pairs):
            at = np.flatnonzero(np.isin(classes, pair))
            machine = SVC(C=self.cost, kernel="precomputed", random_state=0)
            machine.fit(kernel[np.ix_(at, at)], classes[at], weights[at])
            duals[at[machine.support_], index] = machine.dual_coef_[0]
            self.intercepts[index] = float(machine.intercept_[0])
        used = torch.from_numpy(duals.any(axis=1)).to(labels.device)
        self.scale.fill_(math.sqrt(gamma))
        self.duals = torch.from_numpy(duals).to(labels.device)[used]
        self.support = torch.cat(list(train.map("edges", lambda x, at: self._scaled(x[used[at]]).half())))
        return History()

    def forward(self, edges: Tensor) -> Tensor:
        """With two classes, the margin. With more, the pairs' votes, and their margins to settle ties."""
        kernel = torch.cdist(self._scaled(edges), self.support.float()).square().neg().exp()
        margins = kernel @ self.duals + self.intercepts
        losers, winners = nn.functional.one_hot(torch.tensor(self.pairs).T, self.classes).to(margins)
        summed = margins @ (winners - losers)
        if self.classes == 2:
            return summed / 2
        return (
            (margins > 0).to(margins) @ (winners - losers) + losers.sum(0) + summed / (3 * summed.abs() + 3)
        )

    def _scaled(self, edges: Tensor) -> Tensor:
        return (edges.flatten(1) - self.centre) * self.scale


def _make_room(module: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """The number of support vectors is known only from the fit."""
    for name in ("support", "duals"):
        module.get_buffer(name).resize_(state[prefix + name].shape)
