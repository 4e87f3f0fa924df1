"""Skip-Vote-Net on ADHD-200's NYU scans: a training step against plain PyTorch, and the whole command."""

from dataclasses import replace
from functools import partial

import torch
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.steps import our_steps, usual_step
from benchmarks.usual_skip_vote import UsualSkipVote, loss_of

OVERRIDES = ["model=skip_vote", "data=adhd200_nyu", "cv.folds=5"]


def step(filters, bench):
    """The paper's 64 filters take seconds a step on a CPU. There, an epoch is one person's 8 segments."""
    gpu = bench.device == "cuda"
    if (one_step := filters == 64 and not gpu) and not bench.full:
        return
    keys = [f"model.filters={filters}", "train.monitor=null"] + ["features.segments.count=8"] * one_step
    experiment, cohort, splits, engine = bench.load([*OVERRIDES, *keys])
    recipe, people = experiment.model, 1 if one_step else 64 if gpu else 16
    inputs, units = engine.inputs(recipe, cohort), recipe.units(cohort)
    few = [replace(split, train=split.train[:people], validation=(), test=split.test[:1]) for split in splits]
    rows = units.rows(few[0].train)
    images = inputs.tensors["connectivity"].cpu()[rows]
    examples = TensorDataset(images, torch.tensor(units.labels[rows]))
    model = UsualSkipVote(images.shape[-1], 2, filters, recipe.arguments["dropout"])
    loader = DataLoader(examples, recipe.train.batch_size, shuffle=True)
    usual_ms = usual_step(model, loader, loss_of, recipe, engine.device)
    yield f"{filters} filters, plain PyTorch, fp32", f"{usual_ms:.1f} ms a step"
    epochs = 2 if one_step else 5
    yield from our_steps(recipe, units, few, engine, inputs, usual_ms, epochs, gpu, f"{filters} filters")


def command(bench):
    if bench.full or bench.device == "cuda":
        done = bench.command(OVERRIDES, bench.folder / f"skip_vote-{bench.device}", "skip-vote-cache")
        yield "accuracy, AUC", f"{done.score('accuracy')}, {done.score()} in {done.seconds:.0f} s"


BENCHMARKS = {
    "skip_vote.step": partial(step, 4),
    "skip_vote.step_64": partial(step, 64),
    "skip_vote.command": command,
}
