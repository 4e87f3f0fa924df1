"""GNN-LSTM on the default ABIDE I cohort: a training step against the usual loop's, and whole commands."""

import torch
from torch.utils.flop_counter import FlopCounterMode
from torch_geometric.loader import DataLoader

from benchmarks import usual_gnn_lstm as usual
from benchmarks.harness import DEFAULT_COHORT, timed
from benchmarks.steps import our_steps, usual_step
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
    yield from our_steps(
        recipe, cohort, splits, engine, inputs, usual_ms, 10 if gpu else 2, gpu or bench.full
    )


def _products_alone(recipe, cohort, split, inputs):
    """Milliseconds for a step's dense products (the LSTM's left out), at the fp32 rate of large ones."""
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
    model = usual.UsualGnnLstm(batch["series"].shape[-1], job.classes, **recipe.arguments)
    model.load_state_dict(model.rename(loop.build_model(job, feed)[0].state_dict()))  # the same start
    loader = DataLoader(samples, size, shuffle=True)
    return usual_step(model, loader, usual.loss_of, recipe, engine.device)


def command(bench, model="gnn_lstm"):
    """On the CPU the default run is long, so it is only in the full benchmark."""
    if bench.device == "cpu" and not bench.full:
        return
    out = (bench.folder if bench.device == "cpu" else bench.scratch) / model
    title = "defaults, " + ("resumed" if out.exists() else "cold cache")
    overrides = [f"model={model}", *DEFAULT_COHORT]
    cold = bench.command(overrides, out, f"{model}-cache")
    yield title, f"{cold.seconds:.1f} s, peak memory {cold.peak_gb:.2f} GB"
    yield "AUC, accuracy", f"{cold.score()}, {cold.score('accuracy')}"
    again = bench.command(overrides, out, f"{model}-cache")
    yield "the same command again", f"{again.seconds:.1f} s"


BENCHMARKS = {"gnn_lstm.step": step, "gnn_lstm.command": command}
