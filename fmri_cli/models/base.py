"""What the engine asks of a model.

A model is an `nn.Module` with a class attribute `inputs`, the names of the inputs that it wants (see
`fmri_cli.features.inputs`). Its constructor takes `Shapes`, then the keys of its YAML file; their type
annotations are checked before any work. `forward` takes the inputs by name and returns logits
`(batch, classes)`, or a pair of logits and an extra loss `(batch,)`.

A network may also have `stages()`, a list of `Stage`; `repeated`, the classes of the blocks worth compiling;
and `eager = True`, if its steps cannot be replayed from a CUDA graph. Any model may have a static method
`unused(keys)`, which names the keys that make no difference given the others.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from torch import Tensor, nn

from fmri_cli.features.scans import Batch, TrainingScans
from fmri_cli.models.history import History


@dataclass(frozen=True)
class Shapes:
    classes: int
    inputs: Mapping[str, tuple[int, ...]]  # of one scan

    @classmethod
    def of(cls, classes: int, batch: Mapping[str, Tensor]) -> "Shapes":
        return cls(classes, {name: tuple(values.shape[1:]) for name, values in batch.items()})


@dataclass(frozen=True)
class Stage:
    """A part of a model that is trained on its own, after the stages before it.

    `module` returns logits. It takes the model's inputs, or what `prepare` makes of them. That is the frozen
    part: it runs once for each scan, in evaluation mode and without gradients.
    """

    name: str
    module: nn.Module
    prepare: Callable[..., Batch] | None = None
    epochs: int | None = None  # a limit below `train.epochs`


class Estimator(nn.Module, ABC):
    """A model that is solved for directly, not trained by gradient steps.

    It needs no people held out for stopping, so it learns from the validation people too.
    """

    @abstractmethod
    def fit(self, train: TrainingScans, labels: Tensor) -> History:
        """Set the module's buffers from the training scans and their labels, `(scans,)`."""
