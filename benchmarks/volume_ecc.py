"""The volume model: a step of each stage against the usual loop's, and its score on painted scans."""

from functools import partial

import nibabel
import numpy as np
from torch_geometric.loader import DataLoader

from benchmarks import usual_volume_ecc as usual
from benchmarks.harness import DEFAULT_COHORT
from benchmarks.steps import our_steps, usual_step
from fmri_cli.core.errors import UserError
from fmri_cli.core.files import write_csv
from fmri_cli.data.atlases import standard_atlas
from fmri_cli.training import loop
from fmri_cli.training.job import Job

# The paper's sizes. A step's time does not depend on what the images hold.
PAPER = [
    "experiment=paper_volume",
    "data=synthetic",
    "data.size=36",
    "data.sites=1",
    "data.length=10",
    "data.rescanned=0",
    "cv.folds=9",
    "train.monitor=null",
]
# The frozen encoder takes no part in the graph stage's steps, on either side.
SMALL_ENCODER = ["features.volumes.size=4", "model.channels=[2]", "model.pretrain_epochs=1"]
SMALL_CUBES = "features.volumes.size=8"  # an eighth of the default's work
VOXEL_STEP = 3  # every third voxel of the 3 mm atlas, so that the painted scans take 2 GB and not 200
NOISE = 1.0  # in each voxel, as large as its region's signal


def step(bench, overrides=()):
    gpu = bench.device == "cuda"
    for stage, keys, epochs in (
        ("encoder", ["model.graph=none", f"train.draws={8 if gpu else 1}"], 10 if gpu else 2),
        ("graph", SMALL_ENCODER, 40),
    ):
        experiment, cohort, splits, engine = bench.load([*PAPER, *keys, *overrides])
        recipe, units = experiment.model, experiment.model.units(cohort)
        inputs = engine.inputs(recipe, cohort)
        usual_ms = _usual_step(stage, Job.of(recipe, units, splits[0]), inputs, passes=8 if gpu else 1)
        yield f"{stage} stage, usual loop, fp32", f"{usual_ms:.1f} ms a step"
        title = f"{stage} stage, fmri-run"
        yield from our_steps(recipe, units, splits, engine, inputs, usual_ms, epochs, False, title)


def _usual_step(stage, job, inputs, passes):
    recipe, device = job.recipe, inputs.device
    feed, _ = loop.fit_transforms(job, inputs)
    ours, _ = loop.build_model(job, feed)
    batch, augment = feed.batch(feed.tensor(job.train.rows)), ours.augment
    if stage == "encoder":
        model, examples = usual.UsualEncoder(ours, recipe.arguments["channels"]), batch["volumes"].cpu()
    else:
        signals = ours.eval().describe(**batch)["signals"].cpu()
        model, examples, augment, passes = usual.UsualGraphHead(ours), map(usual.to_graph, signals), None, 8
    samples, size = list(zip(examples, job.train.labels.tolist(), strict=True)), recipe.train.batch_size
    loader = DataLoader(samples * passes, size, shuffle=True)
    return usual_step(model, loader, partial(usual.loss_of, augment=augment), recipe, device, warm_up=1)


def paint(cohort, root, folder):
    """Write each scan's AAL series into the atlas, with noise. Returns the keys that read these images."""
    keys = ["data=table", f"data.path={folder / 'scans.csv'}", f"data.atlas={folder / 'atlas.nii'}"]
    if (folder / "scans.csv").exists():
        return keys
    if not (path := standard_atlas("aal", root).path).exists():
        raise UserError(f"{path} is missing: run fmri-run action=fetch data=abide1.")
    fine = nibabel.load(path)
    ids, where = np.unique(fine.dataobj)[1:], np.nonzero(fine.dataobj)
    atlas = fine.slicer[tuple(slice(axis.min(), axis.max() + 1, VOXEL_STEP) for axis in where)]
    labels, random = np.asarray(atlas.dataobj), np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    atlas.to_filename(folder / "atlas.nii")
    for scan, series in zip(cohort.scans["scan"], cohort.series["aal"], strict=True):
        scored = (series - series.mean(axis=0)) / series.std(axis=0).clip(min=1e-6)
        signals = scored.T[np.searchsorted(ids, labels[labels > 0])]
        values = np.zeros((*labels.shape, len(series)), np.int16)
        values[labels > 0] = 10_000 + 100 * (signals + NOISE * random.standard_normal(signals.shape, "f4"))
        nibabel.Nifti1Image(values, atlas.affine).to_filename(folder / f"{scan}.nii")
    scans = cohort.scans[["person", "scan", "site", "label", "age", "sex", "motion"]]
    write_csv(folder / "scans.csv", scans.assign(path=scans["scan"] + ".nii"))
    return keys


def painted(bench, mode="latent"):
    """A check of the code, and no result about autism: the images hold only what the series do."""
    if not bench.full:
        return
    experiment, cohort, _, _ = bench.load(["model=linear", *DEFAULT_COHORT])
    keys = paint(cohort, experiment.source.root, (bench.folder / "painted-scans").absolute())
    for name, title, model in (
        (mode, f"volume_ecc, {mode} mode", ["model=volume_ecc", f"model.mode={mode}", SMALL_CUBES]),
        ("linear", "linear, on the same scans' region series", ["model=linear"]),
    ):
        run = bench.command(
            [*keys, *model, "baselines=[]"], bench.folder / f"painted-{name}", "painted-cache"
        )
        yield title, f"AUC {run.score()}, accuracy {run.score('accuracy')}, {run.seconds:.0f} s"


BENCHMARKS = {
    "volume_ecc.step": step,
    "volume_ecc.latent": painted,
    "volume_ecc.atlas": partial(painted, mode="atlas"),
}
