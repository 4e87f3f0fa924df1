"""What the engine asks of a model.

A model is an `nn.Module` with a class attribute `inputs`, the names of the inputs that it wants (see
`fmri_cli.features.inputs`). Its constructor takes `Shapes`, then the keys of its YAML file; their type
annotations are checked before any work. `forward` takes the inputs by name and returns logits
`(batch, classes)`, or a pair of logits and an extra loss `(batch,)`.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from fmri_cli.features.scans import TrainingScans


@dataclass(frozen=True)
class Shapes:
    classes: int
    inputs: Mapping[str, tuple[int, ...]]  # of one scan

    @classmethod
    def of(cls, classes: int, batch: Mapping[str, Tensor]) -> "Shapes":
        return cls(classes, {name: tuple(values.shape[1:]) for name, values in batch.items()})


@dataclass(frozen=True)
class History:
    """How a fit went: curves over epochs or over a tuned value, and the point that was kept."""

    axis: str = ""
    steps: list[float] = field(default_factory=list)
    curves: dict[str, list[Any]] = field(default_factory=dict)
    chosen: float | None = None


class Estimator(nn.Module, ABC):
    """A model that is solved for directly, not trained by gradient steps.

    It needs no people held out for stopping, so it learns from the validation people too.
    """

    @abstractmethod
    def fit(self, train: TrainingScans, labels: Tensor) -> History:
        """Set the module's buffers from the training scans and their labels, `(scans,)`."""
