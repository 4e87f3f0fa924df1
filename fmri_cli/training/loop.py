"""The one fit loop. It is a generator: at each `Pause` the runner may turn to another fit."""

import time
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from fmri_cli.core.errors import UserError
from fmri_cli.evaluation import scores
from fmri_cli.features import fitted
from fmri_cli.features.scans import Batch, ScanInputs, TrainingScans, person_weights, store_rows
from fmri_cli.models.base import Estimator, Shapes, Stage
from fmri_cli.models.history import History
from fmri_cli.training import trial
from fmri_cli.training.backend import Backend
from fmri_cli.training.job import Fit, Job, Labelled, Pause, Steps
from fmri_cli.training.network import Feed, Network, predict, split_output


def fit(job: Job, inputs: ScanInputs, backend: Backend) -> Steps[Fit]:
    """Fit the transforms and the model on the job's training scans, and predict its test scans."""
    start = time.perf_counter()
    feed, state = fit_transforms(job, inputs)
    model, shapes = build_model(job, feed)
    note = ""
    if isinstance(model, Estimator):
        history = model.fit(_training_scans(job, feed.inputs), feed.tensor(job.train.labels))
        logits = torch.cat([split_output(model.eval()(**batch))[0] for batch in feed.pieces(job.test_rows)])
    else:
        history, captured = yield from _train_stages(model, feed, job, backend)
        logits = yield from predict(model, feed, job.test_rows, job.recipe.train.batch_size, backend)
        if backend.device.type == "cuda" and not captured:
            why = (
                "its inputs are streamed from main memory"
                if feed.inputs.streamed
                else "no graph can hold its step"
            )
            note = f"{job.recipe.name} ran eagerly, without a CUDA graph, which is slower: {why}."
    probabilities = logits.double().softmax(-1).numpy(force=True)
    if not np.isfinite(probabilities).all():
        raise UserError(f"{job.title} predicted values that are not numbers.")
    state |= {f"model.{name}": values for name, values in model.state_dict().items()}
    arrays = {name: values.numpy(force=True).copy() for name, values in state.items()}
    return Fit(job.split, shapes, arrays, history, probabilities, time.perf_counter() - start, note)


def fit_transforms(job: Job, inputs: ScanInputs) -> tuple[Feed, Batch]:
    """The fold's own view of the inputs, and the transforms' states by name."""
    recipe = job.recipe
    states: Batch = {}
    for transform in fitted.transforms_for(recipe.inputs, recipe.features, recipe.correction):
        state = transform.fit(_training_scans(job, inputs))
        states |= {f"{transform.name}.{transform.input}.{name}": values for name, values in state.items()}
        inputs = transform.applied(inputs, state, now=not recipe.is_network)
    return Feed(inputs, recipe.inputs), states


def build_model(job: Job, feed: Feed) -> tuple[nn.Module, Shapes]:
    shapes = Shapes.of(job.classes, feed.batch(feed.tensor(job.train.rows[:1])))
    if job.recipe.is_network:
        torch.default_generator.manual_seed(job.seed)
    model = trial.build(job.recipe, shapes).to(feed.inputs.device)
    trial.try_out(model, job, feed)
    return model, shapes


def _train_stages(model: nn.Module, feed: Feed, job: Job, backend: Backend) -> Steps[tuple[History, bool]]:
    """Train the model's stages in turn. Returns their joined history, and whether graphs held every step."""
    stages: Sequence[Stage] = getattr(model, "stages", lambda: [Stage("", model)])()
    curves: dict[str, list[float | None]] = {}
    firsts, epochs, captured = {}, 0, True
    for stage in stages:
        own_feed = yield from _prepared(stage, model, feed, job, backend)
        network = Network(stage.module, own_feed, job, backend)
        history = yield from train(network, job, stage.epochs, len(stages))
        for name, values in history.curves.items():
            curves.setdefault(name, []).extend(values)
        firsts[stage.name], chosen = epochs + 1, epochs + (history.chosen or 0)
        epochs, captured = epochs + len(history.steps), captured and network.captured
        del network  # frees its graphs before the next are made
    return History(
        "epoch", list(range(1, epochs + 1)), curves, chosen, firsts if len(stages) > 1 else {}
    ), captured


def _prepared(stage: Stage, model: nn.Module, feed: Feed, job: Job, backend: Backend) -> Steps[Feed]:
    """What the stage's module reads, for the rows that it is trained and validated on."""
    if stage.prepare is None:
        return feed
    rows = np.union1d(job.train.rows, job.validation.rows)
    tensors: Batch = {}
    model.eval()
    for at in feed.tensor(rows).split(job.recipe.train.batch_size):
        batch = feed.batch(at)
        with backend.inference():
            outputs = stage.prepare(**batch)
        for name, values in outputs.items():
            store_rows(tensors, name, at, values, rows[-1] + 1)
        yield Pause.STEP
    return Feed(ScanInputs(tensors, backend.device), list(tensors))


def train(network: Network, job: Job, limit: int | None, stages: int) -> Steps[History]:
    """Train, stop when the validation people stop improving, and leave the best epoch's weights in place."""
    settings = job.recipe.train
    random = np.random.default_rng(job.seed)
    curves: dict[str, list[float | None]] = {}
    best_score, best_epoch, best_state = (-np.inf, -np.inf), 0, None
    for epoch in range(1, min(settings.epochs, limit or settings.epochs) + 1):
        network.lr.fill_(settings.lr * settings.lr_factor ** ((epoch - 1) // settings.lr_every))
        loss = yield from network.epoch(job.epoch_order(random))
        logits = yield from network.predict(job.validation.rows)
        yield Pause.READ
        measured = {"train_loss": float(loss)} | _validate(logits.cpu(), job.validation)
        if not np.isfinite([measured["train_loss"], measured.get("validation_loss", 0)]).all():
            raise UserError(
                f"{job.title} diverged in epoch {epoch}: its loss is not a number. "
                f"Lower train.lr (now {settings.lr:g})."
            )
        for name, value in measured.items():
            curves.setdefault(name, []).append(value if np.isfinite(value) else None)
        if epoch % stages == 0:  # runners count on `train.epochs` of these in all
            yield Pause.EPOCH
        if not len(job.validation.rows):
            best_epoch = epoch
        elif (score := _score(measured, settings.monitor)) > best_score:
            best_score, best_epoch = score, epoch
            best_state = {name: values.clone() for name, values in network.model.state_dict().items()}
        elif settings.patience is not None and epoch - best_epoch >= settings.patience:
            break
    if best_state is not None:
        network.model.load_state_dict(best_state)
    return History("epoch", list(range(1, epoch + 1)), curves, best_epoch)


def _score(measured: dict[str, float], monitor: str | None) -> tuple[float, float]:
    """Higher is better. The loss breaks ties, and decides alone where the monitored metric is undefined."""
    value = 0 if monitor == "loss" else np.nan_to_num(measured[f"validation_{monitor}"])
    return value, -measured["validation_loss"]


def _validate(logits: Tensor, validation: Labelled) -> dict[str, float]:
    if not len(logits):
        return {}
    labels, weights = validation.labels, person_weights(torch.from_numpy(validation.people)).numpy()
    log_probabilities = logits.double().log_softmax(-1).numpy()
    return {
        "validation_loss": -weights @ log_probabilities[np.arange(len(labels)), labels],
        "validation_accuracy": weights @ (log_probabilities.argmax(-1) == labels),
        "validation_auc": scores.auc(scores.ordered_pairs(labels, log_probabilities, weights[None]))[0],
    }


def _training_scans(job: Job, inputs: ScanInputs) -> TrainingScans:
    rows, people = (torch.tensor(array, device=inputs.device) for array in (job.train.rows, job.train.people))
    return TrainingScans(inputs, rows, people)
