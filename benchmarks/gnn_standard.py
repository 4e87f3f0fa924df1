"""`gcn`, `gat`, `sage` and `lstm` on the default ABIDE I cohort: a training step against the usual loop's."""

from functools import partial

import torch
from torch_geometric.loader import DataLoader

from benchmarks import usual_standard as usual
from benchmarks.harness import DEFAULT_COHORT
from benchmarks.steps import our_steps, usual_step
from benchmarks.usual_gnn_ensemble import loss_of, to_sample
from fmri_cli.training import loop
from fmri_cli.training.job import Job


def step(model, bench, overrides=()):
    keys = [f"model={model}", *DEFAULT_COHORT, "train.monitor=null", *overrides]
    experiment, cohort, splits, engine = bench.load(keys)
    recipe, gpu = experiment.model, engine.device.type == "cuda"
    inputs, job = engine.inputs(recipe, cohort), Job.of(recipe, cohort, splits[0])
    feed, _ = loop.fit_transforms(job, inputs)
    columns = [values.cpu() for values in feed.batch(feed.tensor(job.train.rows)).values()]
    scans = list(zip(*columns, job.train.labels.tolist(), strict=True))
    peer = (_usual_lstm if model == "lstm" else _usual_gnn)(scans, columns[0].shape[-1], job)
    usual_ms = usual_step(*peer, recipe, engine.device)
    yield f"usual {'nn.LSTM' if model == 'lstm' else 'PyG'} loop, fp32", f"{usual_ms:.1f} ms a step"
    yield from our_steps(recipe, cohort, splits, engine, inputs, usual_ms, 20 if gpu else 6, gpu)


def _usual_gnn(scans, regions, job):
    recipe = job.recipe
    samples = [usual.PREPARE[recipe.name](to_sample(*scan)) for scan in scans]
    model = usual.UsualGnn(recipe.name, regions, job.classes, **recipe.arguments)
    return model, DataLoader(samples, recipe.train.batch_size, shuffle=True), loss_of


def _usual_lstm(scans, regions, job):
    samples = [(series[:frames], label) for series, frames, label in scans]
    size = job.recipe.train.batch_size
    loader = torch.utils.data.DataLoader(samples, size, shuffle=True, collate_fn=usual.pad)
    return usual.UsualLstm(regions, job.classes, **job.recipe.arguments), loader, usual.loss_of_series


BENCHMARKS = {f"{model}.step": partial(step, model) for model in ("gcn", "gat", "sage", "lstm")}
