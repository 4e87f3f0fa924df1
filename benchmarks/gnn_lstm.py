"""GNN-LSTM on the default ABIDE I cohort: a training step against the usual loop's, and whole commands."""

import math
from dataclasses import replace

import torch
from torch.utils.flop_counter import FlopCounterMode
from torch_geometric.loader import DataLoader

from benchmarks import usual_gnn_lstm as usual
from benchmarks.harness import DEFAULT_COHORT, timed
from fmri_cli.core.parallel import cores
from fmri_cli.features.inputs import compute_inputs
from fmri_cli.training import loop
from fmri_cli.training.job import Job

OVERRIDES = ["model=gnn_lstm", *DEFAULT_COHORT]


def step(bench, overrides=()):
    experiment, cohort, splits, engine = bench.load([*OVERRIDES, "train.monitor=null", *overrides])
    recipe, gpu = experiment.model, engine.device.type == "cuda"
    usual_ms = _usual_step(recipe, cohort, splits[0], engine, steps=40 if gpu else 12)
    yield "usual PyG loop, fp32", f"{usual_ms:.1f} ms a step"
    inputs = engine.inputs(recipe, cohort)
    if not gpu:
        least = _products_alone(recipe, cohort, splits[0], inputs)
        yield "limit: the model's matrix products alone", f"{least:.1f} ms a step: {usual_ms / least:.1f}x"
    yield from our_steps(bench, recipe, cohort, splits, engine, inputs, usual_ms)


def our_steps(bench, recipe, cohort, splits, engine, inputs, usual_ms):
    """A line for each way that the engine can run a step, beside the usual loop's time."""
    gpu = engine.device.type == "cuda"
    side_by_side = splits if gpu else splits[: cores()]
    for compiled in (False, True) if gpu or bench.full else (False,):
        ms, start_up = our_step(
            recipe, cohort, side_by_side, engine, inputs, compiled, epochs=10 if gpu else 2
        )
        how = f"{engine.precision(recipe)}, {len(side_by_side)} folds at once" + ", compiled" * compiled
        yield (
            f"fmri-run, {how}",
            f"{ms:.2f} ms a step and fold: {usual_ms / ms:.1f}x; start-up {start_up:.1f} s",
        )


def our_step(recipe, cohort, splits, engine, inputs, compiled, epochs):
    """Milliseconds a step, from the time that further epochs add; and the seconds that a first run adds."""

    def seconds(count):
        train = recipe.train.model_copy(update={"epochs": count, "compile": compiled})
        jobs = [Job.of(replace(recipe, train=train), cohort, split) for split in splits]
        return timed(lambda: list(engine.run(jobs, inputs, len(jobs), lambda _: None)))[0]

    first, short, long = seconds(1), seconds(1), seconds(1 + epochs)
    steps = sum(math.ceil(len(cohort.rows(s.train + s.validation)) / recipe.train.batch_size) for s in splits)
    return 1000 * (long - short) / (epochs * steps), max(first - short, 0)


def _products_alone(recipe, cohort, split, inputs):
    """Milliseconds for a step's multiplications (the LSTM's left out), at the fp32 rate of large products."""
    job = Job.of(recipe, cohort, split)
    feed, _ = loop.fit_transforms(job, inputs)
    model, _ = loop.build_model(job, feed)
    with FlopCounterMode(display=False) as counter:
        model(**feed.batch(feed.tensor(job.train.rows[: recipe.train.batch_size])))[0].sum().backward()
    square = torch.rand(2048, 2048)
    rate = 2 * len(square) ** 3 / min(timed(lambda: square @ square)[0] for _ in range(5))
    return 1000 * counter.get_total_flops() / rate


def _usual_step(recipe, cohort, split, engine, steps):
    names = ("connectivity", "graph", "series", "frames")
    inputs = compute_inputs(
        cohort, (*names, "gcn_graph"), recipe.features, engine.device, engine.cache, engine.progress
    )
    job, size = Job.of(recipe, cohort, split), recipe.train.batch_size
    feed, _ = loop.fit_transforms(job, inputs)
    batch = feed.inputs.batch(names, feed.tensor(job.train.rows[: steps * size]))
    columns = [*(batch[name].cpu() for name in names), job.train.labels[: steps * size].tolist()]
    samples = [usual.to_sample(*scan) for scan in zip(*columns, strict=True)]
    model = usual.UsualGnnLstm(batch["series"].shape[-1], job.classes, **recipe.arguments).to(engine.device)
    model.load_state_dict(model.rename(loop.build_model(job, feed)[0].state_dict()))  # the same start
    optimizer = torch.optim.AdamW(model.parameters(), recipe.train.lr, weight_decay=recipe.train.weight_decay)
    usual.train_epoch(model, DataLoader(samples[: 3 * size], size), optimizer, engine.device)
    loader = DataLoader(samples, size, shuffle=True)
    return 1000 * timed(lambda: usual.train_epoch(model, loader, optimizer, engine.device))[0] / len(loader)


def command(bench, model="gnn_lstm"):
    """On the CPU the default run is long, so the quick benchmark stops after one epoch."""
    whole = bench.full or bench.device == "cuda"
    out = bench.scratch / model
    if whole and bench.device == "cpu":
        out = bench.folder / model
    resumed = out.exists()
    overrides = [f"model={model}", *DEFAULT_COHORT] + ["train.epochs=1"] * (not whole)
    cold = bench.command(overrides, out, f"{model}-cache")
    title = ("defaults" if whole else "1 epoch") + (", resumed" if resumed else ", cold cache")
    yield title, f"{cold.seconds:.1f} s, peak memory {cold.peak_gb:.2f} GB"
    if whole:
        yield "AUC, accuracy", f"{cold.score()}, {cold.score('accuracy')}"
    again = bench.command(overrides, out, f"{model}-cache")
    yield "the same command again", f"{again.seconds:.1f} s"


BENCHMARKS = {"gnn_lstm.step": step, "gnn_lstm.command": command}
