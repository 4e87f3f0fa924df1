"""A ridge classifier whose penalty and calibration come from training people who are left out in turn."""

import math
from typing import Annotated

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn

from fmri_cli.features.scans import TrainingScans
from fmri_cli.models.base import Estimator, Shapes
from fmri_cli.models.history import History
from fmri_cli.models.ridge import EXACT_UP_TO, Ridge, Spectrum, spectrum_of_gram, spectrum_of_rows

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
        name = self.inputs[0]
        targets = nn.functional.one_hot(train.labels_of_people(labels), len(self.bias)).double()
        people = len(targets)
        share = train.weights * people  # a person is the mean of their scans
        few_features = self.weight.shape[1] <= min(people / 2, EXACT_UP_TO)

        def gram() -> Tensor:
            by_scan = _mean_by_person(train.gram(name), share, train.people)
            return _mean_by_person(by_scan.T, share, train.people)

        def spectrum() -> Spectrum:
            if not few_features:
                return spectrum_of_gram(gram())
            return spectrum_of_rows(
                _mean_by_person(train.take(name).flatten(1).double(), share, train.people)
            )

        if few_features or people <= EXACT_UP_TO:  # a sweep over penalties shares the spectrum
            ridge = Ridge.of_spectrum(train.remembered(name, "spectrum", spectrum), targets, self.penalties)
        else:
            ridge = Ridge.of_gram(gram(), targets, self.penalties)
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


def _mean_by_person(matrix: Tensor, share: Tensor, people: Tensor) -> Tensor:
    if bool((people == torch.arange(len(people), device=people.device)).all()):  # one scan each
        return matrix
    sums = matrix.new_zeros(int(people.max()) + 1, matrix.shape[1])
    return sums.index_add_(0, people, matrix * share.to(matrix.dtype).unsqueeze(1))
