"""A ridge classifier whose penalty and calibration come from training people who are left out in turn."""

import math
from typing import Annotated

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn

from fmri_cli.features.scans import TrainingScans
from fmri_cli.models.base import Estimator, Shapes
from fmri_cli.models.history import History
from fmri_cli.models.ridge import EXACT_UP_TO, Problem, Spectrum

Penalties = Annotated[tuple[PositiveFloat, ...], Field(min_length=1)]


class Linear(Estimator):
    """`penalties` are in units of the training people's mean squared distance from their mean."""

    inputs: tuple[str, ...] = ("edges",)
    weight: Tensor
    bias: Tensor

    def __init__(self, shapes: Shapes, penalties: Penalties) -> None:
        super().__init__()
        self.penalties = sorted(penalties)
        self.register_buffer("weight", torch.zeros(shapes.classes, math.prod(shapes.inputs[self.inputs[0]])))
        self.register_buffer("bias", torch.zeros(shapes.classes))

    def fit(self, train: TrainingScans, labels: Tensor) -> History:
        name, problem = self.inputs[0], Problem.of(train, labels, len(self.bias), self.penalties)
        people = len(problem.targets)
        few_features = self.weight.shape[1] <= min(people / 2, EXACT_UP_TO)

        def gram() -> Tensor:
            return train.by_person(train.by_person(train.gram(name)).T)

        def spectrum() -> Spectrum:
            if few_features:
                return problem.spectrum_of_rows(train.by_person(train.take(name).flatten(1).double()))
            return problem.spectrum_of_gram(gram())

        if few_features or people <= EXACT_UP_TO:  # a sweep over penalties shares the spectrum
            ridge = problem.solve(train.remembered(name, "spectrum", spectrum))
        else:
            ridge = problem.solve_gram(gram())
        share = train.weights * people  # a person is the mean of their scans
        # One pass over the scans gives each class's weights and, in a last row, the mean scan.
        factors = torch.column_stack([ridge.duals[train.people] * share.unsqueeze(1), train.weights]).T
        parts = train.map(name, lambda values, at: factors[:, at] @ values.flatten(1).double())
        sums = torch.as_tensor(sum(parts))
        self.weight.copy_(sums[:-1])
        self.bias.copy_(ridge.offset - self.weight.double() @ sums[-1])
        return ridge.history

    def forward(self, **inputs: Tensor) -> Tensor:
        return nn.functional.linear(inputs[self.inputs[0]].flatten(1), self.weight, self.bias)


class Demographics(Linear):
    """The same model on site, age, sex and motion: what can be told without looking at the brain."""

    inputs = ("demographics",)
