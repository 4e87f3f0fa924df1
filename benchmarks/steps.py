"""Milliseconds for an optimiser step on a full batch, in the usual loop and in the engine."""

from dataclasses import replace
from itertools import islice

import torch

from benchmarks.harness import timed
from fmri_cli.core.parallel import cores
from fmri_cli.training.job import Job


def usual_step(model, loader, loss_of, recipe, device, warm_up=3):
    """Eager fp32 on all cores. `loss_of(model, batch, device)` takes one of the loader's batches."""
    kind = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[recipe.train.optimizer]
    optimizer = kind(model.to(device).parameters(), recipe.train.lr, weight_decay=recipe.train.weight_decay)

    def epoch(batches):
        model.train()
        total = 0.0
        for batch in batches:
            optimizer.zero_grad()
            loss = loss_of(model, batch, device)
            loss.backward()
            optimizer.step()
            total += loss.item()
        return total

    epoch(islice(loader, warm_up))
    return 1000 * timed(lambda: epoch(loader))[0] * loader.batch_size / len(loader.dataset)


def our_step(recipe, units, splits, engine, inputs, epochs, compiled=False):
    """From the time that further epochs add. Also returns the seconds that a first run adds."""

    def jobs(count):
        train = recipe.train.model_copy(update={"epochs": count, "compile": compiled})
        return [Job.of(replace(recipe, train=train), units, split) for split in splits]

    def seconds(count):
        made = jobs(count)
        return timed(lambda: list(engine.run(made, inputs, len(made), lambda _: None)))[0]

    first, short, long = seconds(1), seconds(1), seconds(1 + epochs)
    steps = sum(job.epoch_size for job in jobs(1)) / recipe.train.batch_size
    return 1000 * (long - short) / (epochs * steps), max(first - short, 0)


def our_steps(recipe, units, splits, engine, inputs, usual_ms, epochs, compile_too, title="fmri-run"):
    """A line for each way that the engine runs a step, beside the usual loop's time."""
    side_by_side = splits if engine.device.type == "cuda" else splits[: cores()]
    for compiled in (False, True) if compile_too else (False,):
        ms, start_up = our_step(recipe, units, side_by_side, engine, inputs, epochs, compiled)
        how = f"{engine.precision(recipe)}, {len(side_by_side)} folds at once" + ", compiled" * compiled
        yield (
            f"{title}, {how}",
            f"{ms:.2f} ms a step and fold: {usual_ms / ms:.1f}x; start-up {start_up:.1f} s",
        )
