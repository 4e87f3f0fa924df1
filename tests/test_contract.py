"""What every model owes. Each file in `conf/model/` is covered, so a new one inherits these tests.

That a saved fit predicts the same is in `test_predict.py`, for every model too.
"""

from dataclasses import replace

import numpy as np
import pytest
import torch

from fmri_cli.training import cpu
from fmri_cli.training.backend import Backend
from fmri_cli.training.job import Job
from tests.helpers import options, prepare, read, run, score

pytestmark = [pytest.mark.usefixtures("no_figures"), pytest.mark.parametrize("model", options("model"))]

# What makes a model's fit take a second or two. The rest are its defaults.
SMALLER = {
    "gnn_lstm": ["features.windows.count=3", "model.hidden=8"],
    "lstm": ["train.lr=1e-2", "train.batch_size=16"],
    "skip_vote": ["features.segments.count=3"],
    "volume_ecc": ["features.volumes.size=6", "model.channels=[2,2]", "model.regions=12"],
}
WITHOUT_IMAGING = ("majority", "demographics")
ODD = ["data.size=24", "data.regions=13", "data.length=45", "data.classes=3", "data.rescanned=0.3"]
ONE_FOLD = ["cv=holdout", "cv.test=0.3", "cv.validation=0.25", "baselines=[]"]


def small(model):
    return [f"model={model}", *SMALLER.get(model, [])]


def test_odd_regions_three_classes_and_unequal_lengths(model, device):
    folder = run(*small(model), *ODD, *ONE_FOLD, "train.epochs=1", f"device={device}")
    probabilities = read(folder, "predictions.csv").filter(like="p_")
    assert probabilities.shape[1] == 3
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert read(folder, "cohort.csv")["frames"].nunique() > 1


def test_learns_the_planted_effect(model):
    folder = run(*small(model), "data.size=160", "data.effect=0.8", *ONE_FOLD, "train.epochs=12")
    assert score(folder) < 0.72 if model in WITHOUT_IMAGING else score(folder) > 0.8


def test_test_people_do_not_change_the_fit(model):
    recipe, cohort, (split,), engine = prepare(*small(model), *ODD, *ONE_FOLD, "train.epochs=2")
    random, tested = np.random.default_rng(0), cohort.scans["person"].isin(split.test)
    noise = {"label": cohort.classes[0], "site": "a new site", "age": 90.0, "motion": 3.0}
    spoiled = replace(
        cohort,
        scans=cohort.scans.assign(
            **{key: cohort.scans[key].mask(tested, value) for key, value in noise.items()}
        ),
        series={
            atlas: [
                random.normal(5, 40, scan.shape).astype(np.float32) if is_tested else scan
                for scan, is_tested in zip(scans, tested, strict=True)
            ]
            for atlas, scans in cohort.series.items()
        },
    )

    painted = {
        scan: replace(cohort.images.origins[scan], series=series)
        for scan, series in zip(cohort.scans["scan"], spoiled.series["simulated"], strict=True)
    }
    spoiled = replace(spoiled, images=replace(cohort.images, origins=painted))

    def fit(cohort):
        job = Job.of(recipe, recipe.units(cohort), split)
        return cpu.complete(job, engine.inputs(recipe, cohort), Backend(torch.device("cpu")), id)

    before, after = fit(cohort), fit(spoiled)
    assert before.history == after.history
    assert before.state.keys() == after.state.keys() != set()
    for name, values in before.state.items():
        np.testing.assert_array_equal(values, after.state[name], err_msg=name)
    assert model == "majority" or not np.array_equal(before.probabilities, after.probabilities)
