"""Skip-Vote-Net on ADHD-200's NYU scans: a training step against plain PyTorch, and the whole command."""

from dataclasses import replace

import torch
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.gnn_lstm import our_step
from benchmarks.harness import timed
from benchmarks.usual_skip_vote import UsualSkipVote, train_epoch
from fmri_cli.core.parallel import cores

OVERRIDES = ["model=skip_vote", "data=adhd200_nyu", "cv.folds=5"]


def step(bench):
    """The paper's 64 filters take seconds a step on a CPU, so there they are left to the full benchmark."""
    gpu = bench.device == "cuda"
    for filters in (4, 64) if gpu or bench.full else (4,):
        overrides = [*OVERRIDES, f"model.filters={filters}", "train.monitor=null"]
        experiment, cohort, splits, engine = bench.load(overrides)
        recipe, people = experiment.model, 60 if gpu else {4: 16, 64: 2}[filters]
        inputs, units = engine.inputs(recipe, cohort), recipe.units(cohort)
        few = [
            replace(split, train=split.train[:people], validation=(), test=split.test[:1])
            for split in (splits if gpu else splits[: cores()])
        ]
        rows = units.rows(few[0].train)
        rows = rows[: len(rows) - len(rows) % recipe.train.batch_size]
        examples = TensorDataset(inputs.tensors["connectivity"].cpu()[rows], torch.tensor(units.labels[rows]))
        usual_ms = _usual_step(recipe, examples, engine.device)
        yield f"{filters} filters, plain PyTorch, fp32", f"{usual_ms:.1f} ms a step"
        for compiled in (False, True) if gpu else (False,):
            ms, _ = our_step(recipe, units, few, engine, inputs, compiled, epochs=5 if gpu else 2)
            how = f"{engine.precision(recipe)}, {len(few)} folds at once" + ", compiled" * compiled
            yield f"{filters} filters, {how}", f"{ms:.2f} ms a step and fold: {usual_ms / ms:.1f}x"


def _usual_step(recipe, examples, device):
    keys = recipe.arguments
    model = UsualSkipVote(examples[0][0].shape[-1], 2, keys["filters"], keys["dropout"]).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), recipe.train.lr)
    loader = DataLoader(examples, recipe.train.batch_size, shuffle=True)
    train_epoch(model, [next(iter(loader))], optimizer, device)
    return 1000 * timed(lambda: train_epoch(model, loader, optimizer, device))[0] / len(loader)


def command(bench):
    if bench.full or bench.device == "cuda":
        done = bench.command(OVERRIDES, bench.folder / f"skip_vote-{bench.device}", "skip-vote-cache")
        yield "accuracy, AUC", f"{done.score('accuracy')}, {done.score()} in {done.seconds:.0f} s"


BENCHMARKS = {"skip_vote.step": step, "skip_vote.command": command}
