"""The ensemble: a training step at its paper's size against the usual loop's, and the default command."""

from torch_geometric.loader import DataLoader

from benchmarks import gnn_lstm
from benchmarks import usual_gnn_ensemble as usual
from benchmarks.steps import our_steps, usual_step
from fmri_cli.training import loop
from fmri_cli.training.job import Job

# A step's time depends on the sizes, not on the values, and REST-meta-MDD needs a signed agreement.
PAPER_SIZE = [
    "experiment=paper_ensemble",
    "model.training=joint",
    "train.balance=none",
    "data=synthetic",
    "data.regions=160",
    "data.length=200",
    "data.rescanned=0",
]


def step(bench, overrides=()):
    gpu = bench.device == "cuda"
    people = f"data.size={1586 if gpu or bench.full else 350}"
    experiment, cohort, splits, engine = bench.load([*PAPER_SIZE, people, *overrides])
    recipe = experiment.model
    inputs = engine.inputs(recipe, cohort)
    usual_ms = _usual_step(Job.of(recipe, cohort, splits[0]), inputs, engine.device, steps=40 if gpu else 9)
    yield "usual PyG loop, fp32", f"{usual_ms:.1f} ms a step"
    yield from our_steps(
        recipe, cohort, splits, engine, inputs, usual_ms, 10 if gpu else 2, gpu or bench.full
    )


def _usual_step(job, inputs, device, steps):
    recipe, size = job.recipe, job.recipe.train.batch_size
    feed, _ = loop.fit_transforms(job, inputs)
    batch = feed.batch(feed.tensor(job.train.rows[: steps * size]))
    columns = [batch["connectivity"].cpu(), batch["graph"].cpu(), job.train.labels[: steps * size].tolist()]
    samples = [usual.to_sample(*scan) for scan in zip(*columns, strict=True)]
    model = usual.UsualEnsemble(batch["graph"].shape[-1], job.classes, **recipe.arguments)
    model.load_state_dict(model.rename(loop.build_model(job, feed)[0].state_dict()))  # the same start
    return usual_step(model, DataLoader(samples, size, shuffle=True), usual.loss_of, recipe, device)


def command(bench):
    yield from gnn_lstm.command(bench, "gnn_ensemble")


BENCHMARKS = {"gnn_ensemble.step": step, "gnn_ensemble.command": command}
