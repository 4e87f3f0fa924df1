"""A ridge classifier on several views of a scan, which expects more of strong connections than of weak ones.

Each view is standardised on the training people and gives a Gram matrix of them. The ridge of `ridge.py` is
solved on their weighted sum; leaving training people out in turn chooses the weight and the penalty. What is
kept is linear in the views: one weight per class and edge. See docs/models/multiview.md.
"""

from collections.abc import Callable
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor, nn

from fmri_cli.core.settings import ONE_OR_LIST
from fmri_cli.features.batching import large_empty
from fmri_cli.features.scans import ScanInputs, TrainingScans
from fmri_cli.models.base import Estimator, Shapes
from fmri_cli.models.history import History
from fmri_cli.models.linear import Penalties
from fmri_cli.models.ridge import Problem

Candidates = Annotated[tuple[NonNegativeFloat, ...], Field(min_length=1), ONE_OR_LIST]
_TINY = 1e-30


class MultiView(Estimator):
    """`asymmetry` lists the weights to try for that view. Like `age_sex`, they are relative to `slow`."""

    inputs = ("slow", "asymmetry", "live", "age_sex")
    bias: Tensor
    asymmetry_weight: Tensor

    def __init__(
        self,
        shapes: Shapes,
        strength_prior: NonNegativeFloat,
        asymmetry: Candidates,
        age_sex: PositiveFloat,
        penalties: Penalties,
    ) -> None:
        super().__init__()
        self.candidates = [{"slow": 1, "asymmetry": weight, "age_sex": age_sex} for weight in asymmetry]
        self.penalties = sorted(penalties)
        self.views = {
            name: View(name, shapes, strength_prior if name == "slow" else 0) for name in self.candidates[0]
        }
        for name, view in self.views.items():
            self.add_module(name, view)
        self.register_buffer("bias", torch.zeros(shapes.classes))
        self.register_buffer("asymmetry_weight", torch.zeros(()))  # a record of the choice

    def fit(self, train: TrainingScans, labels: Tensor) -> History:
        problem = Problem.of(train, labels, len(self.bias), self.penalties)
        grams = {name: view.standardise(train) for name, view in self.views.items()}
        ridges = []
        for weights in self.candidates:
            mixed = torch.as_tensor(sum(weight * grams[name] for name, weight in weights.items()))
            ridges.append(problem.solve_gram(mixed))
        ridge, weights = min(zip(ridges, self.candidates, strict=True), key=lambda pair: pair[0].error)
        for name, view in self.views.items():
            view.weigh(train, weights[name] * ridge.duals)
        self.bias.copy_(ridge.offset)
        self.asymmetry_weight.fill_(weights["asymmetry"])
        return ridge.history

    def forward(self, live: Tensor, **views: Tensor) -> Tensor:
        return self.bias + sum(view(views[name], live) for name, view in self.views.items())


class View(nn.Module):
    """One input's share of the logits. An unknown value, such as a dead edge, counts as the training mean."""

    mean: Tensor
    scale: Tensor
    weight: Tensor

    def __init__(self, name: str, shapes: Shapes, strength_prior: float) -> None:
        super().__init__()
        self.name, self.strength_prior = name, strength_prior
        (columns,) = shapes.inputs[name]
        self.register_buffer("mean", torch.zeros(columns))
        self.register_buffer("scale", torch.zeros(columns), persistent=False)
        self.register_buffer("weight", torch.zeros(shapes.classes, columns))

    def forward(self, values: Tensor, live: Tensor) -> Tensor:
        return nn.functional.linear(self._centred(values, live), self.weight)

    def standardise(self, train: TrainingScans) -> Tensor:
        """Learn each column's mean and scale. Returns the people's Gram matrix, whose diagonal averages 1."""
        live, weights = train.take("live"), train.weights.float()

        def mean(function: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
            sums = train.map(self.name, lambda values, at: weights[at] @ function(values, live[at]))
            return torch.as_tensor(sum(part.double() for part in sums))

        coverage = mean(lambda values, live: self._known(values, live).float()).clamp_min(_TINY)
        self.mean.copy_(mean(lambda values, live: values.where(self._known(values, live), 0)) / coverage)
        deviation = (mean(lambda values, live: self._centred(values, live).square_()) / coverage).sqrt()
        strength = self.mean.abs()
        prior = 1 + self.strength_prior * strength / strength.mean().clamp_min(_TINY)
        # A column known for few people fades out, since its deviation may be far too small.
        self.scale.copy_(torch.where(deviation > 1e-5 * strength, prior.sqrt() * coverage / deviation, 0))

        people = int(train.people.max()) + 1
        rows = large_empty((people, len(self.mean)), self.mean.dtype, self.mean.device).zero_()
        # A person is the mean of their scans.
        for at, centred in train.map(self.name, lambda values, at: (at, self._centred(values, live[at]))):
            rows.index_add_(0, train.people[at], centred.mul_(people * weights[at, None]))
        gram = ScanInputs({"rows": rows.mul_(self.scale)}).gram("rows")
        size = gram.diagonal().mean()
        self.scale *= torch.where(size > 0, size.rsqrt(), 0)
        return gram / size.clamp_min(_TINY)

    def weigh(self, train: TrainingScans, duals: Tensor) -> None:
        """From a weight for each training person, `(people, classes)`, to one for each column."""
        live = train.take("live")
        by_scan = (duals[train.people] * (len(duals) * train.weights).unsqueeze(1)).T.float()
        sums = train.map(self.name, lambda values, at: by_scan[:, at] @ self._centred(values, live[at]))
        self.weight.copy_(sum(sums) * self.scale.square())

    def _known(self, values: Tensor, live: Tensor) -> Tensor:
        return values.isfinite() if self.name == "age_sex" else live

    def _centred(self, values: Tensor, live: Tensor) -> Tensor:
        return torch.where(self._known(values, live), values - self.mean, 0)
