"""The two operations that a fit repeats: a training step and a prediction.

Both read their batch through an index buffer of fixed size and never wait for the device, so a CUDA graph
can capture them. The CPU runs the very same functions.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from fmri_cli.features.scans import Batch, ScanInputs, person_weights
from fmri_cli.training.adam import Adam
from fmri_cli.training.backend import Action, Backend
from fmri_cli.training.job import Job, Pause, Steps

_GPU_PREDICTION_BATCHES = 4  # no activations are kept, so this many training batches fit at once


@dataclass(frozen=True)
class Feed:
    """One fold's view of the inputs, and the names of those that its model takes."""

    inputs: ScanInputs
    names: Sequence[str]

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array).to(self.inputs.device, non_blocking=True)

    def batch(self, rows: Tensor) -> Batch:
        return self.inputs.batch(self.names, rows)

    def pieces(self, rows: np.ndarray) -> Iterator[Batch]:
        return map(self.batch, self.inputs.pieces(self.names[0], self.tensor(rows)))


def split_output(output: Tensor | tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor | float]:
    return (output, 0.0) if isinstance(output, Tensor) else output


class Network:
    """A module with its optimiser."""

    def __init__(self, model: nn.Module, feed: Feed, job: Job, backend: Backend) -> None:
        settings, device, examples = job.recipe.train, backend.device, job.epoch_size
        self.model, self._feed, self._backend = model, feed, backend
        self.lr = torch.tensor(settings.lr, device=device)
        self._optimizer = Adam(model.parameters(), self.lr, settings.weight_decay, settings.optimizer)
        # The second half repeats the scans with no weight. It pads the last batch.
        self._rows, self._labels = (feed.tensor(np.tile(a, 2)) for a in (job.train.rows, job.train.labels))
        size = min(settings.batch_size, examples)
        weights = person_weights(feed.tensor(job.train.people)).float() * (examples / size)
        if settings.draws:  # everybody is drawn equally often
            weights.fill_(1 / size)
        self._weights = torch.cat([weights, torch.zeros_like(weights)])
        self._positions = torch.zeros(size, dtype=torch.long, device=device)
        self._loss_sum = torch.zeros((), device=device)
        size *= _GPU_PREDICTION_BATCHES if device.type == "cuda" else 1
        self._rows_to_predict = self._rows[:1].repeat(size)
        self._logits = torch.zeros(size, job.classes, device=device)

        # Kept only if captured: a method stored on its own object would delay freeing a finished fit.
        self._replay_step: Action | None = None
        self._replay_prediction: Action | None = None
        if getattr(job.recipe.model, "eager", False):
            return
        if backend.compile:
            _compile(model, getattr(job.recipe.model, "repeated", ()))
        if not feed.inputs.streamed:
            initial = {name: values.clone() for name, values in model.state_dict().items()}
            self._replay_step = backend.capture(
                lambda: self._train_batch(self._positions), lambda: self._reset(initial)
            )
            self._replay_prediction = backend.capture(self._predict_batch, lambda: None)

    @property
    def captured(self) -> bool:
        return self._replay_step is not None

    def epoch(self, order: np.ndarray) -> Steps[Tensor]:
        """Train on the training rows at these positions, in this order. Returns the mean loss."""
        size = len(self._positions)
        short = -len(order) % size
        if not (self.captured or self._backend.compile):  # any shape will do, but BatchNorm needs two rows
            short = int(len(order) % size == 1)
        padding = len(self._rows) // 2 + order[:short]
        self._loss_sum.zero_()
        for positions in self._feed.tensor(np.r_[order, padding]).split(size):
            if self._replay_step:
                self._positions.copy_(positions)
                self._replay_step()
            else:
                self._train_batch(positions)
            yield Pause.STEP
        return self._loss_sum * (size / len(order))

    def predict(self, rows: np.ndarray) -> Steps[Tensor]:
        """The logits of these scans, `(scans, classes)`."""
        size = len(self._rows_to_predict)
        if not self._replay_prediction:
            return (yield from predict(self.model, self._feed, rows, size, self._backend))
        batches = self._feed.tensor(np.resize(rows, (-(-len(rows) // size), size)))
        logits = self._logits.new_empty(len(batches), *self._logits.shape)
        for batch, result in zip(batches, logits, strict=True):
            self._rows_to_predict.copy_(batch)
            self._replay_prediction()
            result.copy_(self._logits)
            yield Pause.STEP
        return logits.flatten(0, 1)[: len(rows)]

    def _train_batch(self, at: Tensor) -> None:
        self.model.train()
        self._optimizer.zero_grad()
        batch = self._feed.batch(self._rows[at])
        with self._backend.autocast():
            logits, extra_loss = split_output(self.model(**batch))
        losses = nn.functional.cross_entropy(logits.float(), self._labels[at], reduction="none")
        loss = ((losses + extra_loss) * self._weights[at]).sum()
        loss.backward()
        self._optimizer.step()
        self._loss_sum += loss.detach()

    def _predict_batch(self) -> None:
        self._logits.copy_(_logits(self.model, self._feed.batch(self._rows_to_predict), self._backend))

    @torch.no_grad()
    def _reset(self, initial: Batch) -> None:
        """Back to before the first step, in place: a captured graph holds these tensors' addresses."""
        self.model.load_state_dict(initial)
        self._optimizer.reset()


def predict(model: nn.Module, feed: Feed, rows: np.ndarray, size: int, backend: Backend) -> Steps[Tensor]:
    """The logits of these rows, `size` at a time and without a graph."""
    pieces = []
    for start in range(0, len(rows), size):
        pieces.append(_logits(model, feed.batch(feed.tensor(rows[start : start + size])), backend))
        yield Pause.STEP
    return torch.cat(pieces) if pieces else torch.empty(0)


def _logits(model: nn.Module, batch: Batch, backend: Backend) -> Tensor:
    with backend.inference():
        return split_output(model.eval()(**batch))[0].float()


def _compile(model: nn.Module, repeated: tuple[type, ...]) -> None:
    """Compile the blocks that the model says it repeats, which takes seconds, or else all of it."""
    for module in [module for module in model.modules() if isinstance(module, repeated)] or [model]:
        module.compile(dynamic=False)
