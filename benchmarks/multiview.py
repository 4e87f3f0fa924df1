"""`model=multiview`: its time, and its scores beside `linear` and tangent plus logistic regression."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from benchmarks.harness import BENCHMARK_COHORT, DEFAULT_COHORT
from fmri_cli.core.files import write_json
from fmri_cli.evaluation.metrics import Spread
from fmri_cli.training import loop
from fmri_cli.training.job import Job

TWO_ATLASES = [*(key for key in BENCHMARK_COHORT if "atlas" not in key), "data.atlas=[cc200,ho]"]
RUNS = {
    "benchmark": [*TWO_ATLASES, "cv.repeats=5"],
    "site": [*TWO_ATLASES, "cv=site"],
    "shuffled": [*TWO_ATLASES, "data.shuffle_labels=true"],
    "cc200": BENCHMARK_COHORT,
    "150-people": [*TWO_ATLASES, "cv=holdout", "cv.test=0.855", "cv.repeats=10"],
    "default": [*DEFAULT_COHORT, "cv.repeats=5"],
    "nyu": ["data=adhd200_nyu", "data.atlas_url=http://127.0.0.1:9", "cv.repeats=5"],
}


def command(bench):
    """Ten folds on two atlases. A run of one small fit fills the cache first."""
    overrides = ["model=multiview", *TWO_ATLASES]
    bench.command([*overrides, "cv=holdout", "cv.test=0.9"], bench.scratch / "multiview-fill", "views-cache")
    run = bench.command(overrides, bench.scratch / "multiview", "views-cache")
    yield "warm cache, with baselines", f"{run.seconds:.1f} s, peak memory {run.peak_gb:.2f} GB"
    yield "AUC, accuracy", f"{run.score()}, {run.score('accuracy')}"


def scores(bench):
    """Only in the full benchmark."""
    for name in RUNS if bench.full else ():
        yield name, summary(_run(bench, name))


def peer(bench):
    """Only in the full benchmark. The tangent space is ours, which agrees with nilearn's and is faster."""
    if bench.full:
        yield from against_tangent(bench, _run(bench, "benchmark"), repeats=5)


def _run(bench, name):
    overrides = ["model=multiview", *RUNS[name]]
    return bench.command(overrides, bench.folder / f"multiview-{name}", "views-cache").out


def summary(folder):
    values = pd.read_csv(folder / "metrics.csv").set_index(["model", "metric"])["value"]
    both = (
        f"{model}: AUC {values[model, 'auc_pooled']:.3f}, accuracy {values[model, 'accuracy']:.3f}"
        for model in ("multiview", "linear")
    )
    error = np.mean([calibration_error(rows) for _, rows in _predictions(folder).groupby("repeat")])
    return f"{'; '.join(both)}; multiview's calibration error {error:.3f}"


def calibration_error(predictions):
    """Over ten equal bins of the probability: how far it is from the share of patients, on average."""
    bins = np.minimum(predictions["p"] * 10 // 1, 9)
    return (predictions["p"] - predictions["patient"]).groupby(bins).sum().abs().sum() / len(predictions)


def _predictions(folder):
    table = pd.read_csv(folder / "predictions.csv", dtype={"person": str})
    return table.assign(p=1 - table["p_control"], patient=table["label"] != "control")


def against_tangent(bench, folder, repeats):
    """The usual pipeline on CC200, and on both atlases, paired with the first repeats of a run."""
    overrides = ["model=linear", "connectivity=tangent", *RUNS["benchmark"]]
    experiment, cohort, splits, engine = bench.load(overrides)
    inputs = {
        atlas: engine.inputs(experiment.model, replace(cohort, series={atlas: series}))
        for atlas, series in cohort.series.items()
    }
    folds = []
    for split in (split for split in splits if split.repeat < repeats):
        path = bench.folder / f"tangent-{cohort.fingerprint[:10]}" / f"{split.repeat}-{split.fold}.json"
        if not path.exists():
            write_json(path, _tangent_fold(Job.of(experiment.model, cohort, split), inputs))
        people = cohort.scans["person"].to_numpy()[cohort.rows(split.test)]
        folds.append(
            pd.DataFrame(json.loads(path.read_text())).assign(
                person=people, repeat=split.repeat, fold=split.fold
            )
        )
    table = pd.concat(folds).merge(_predictions(folder), on=["person", "repeat", "fold"], validate="1:1")
    assert len(table) == repeats * len(cohort.people), "the run has other folds"

    def aucs(column, by):
        return np.array([roc_auc_score(rows["patient"], rows[column]) for _, rows in table.groupby(by)])

    def figures(column):
        accuracy = ((table[column] > 0.5) == table["patient"]).mean()
        return f"AUC {aucs(column, 'repeat').mean():.3f}, accuracy {accuracy:.3f}"

    yield f"multiview, {repeats} repeats", figures("p")
    for atlases in ("cc200", "cc200+ho"):
        gains = aucs("p", ["repeat", "fold"]) - aucs(atlases, ["repeat", "fold"])
        (error,), _ = Spread(gains[:, None], None, 1 / (experiment.scheme.folds - 1)).error()
        gain = f"multiview gains {gains.mean():.3f} within folds, standard error {error:.3f}"
        yield f"tangent and logistic regression, {atlases}", f"{figures(atlases)}; {gain}"


def _tangent_fold(job, inputs):
    edges = {
        atlas: loop.fit_transforms(job, own)[0].inputs.tensors["edges"].numpy(force=True)
        for atlas, own in inputs.items()
    }
    return {
        atlases: LogisticRegression(max_iter=1000)
        .fit(values[job.train.rows], job.train.labels)
        .predict_proba(values[job.test_rows])[:, 1]
        .tolist()
        for atlases, values in (("cc200", edges["cc200"]), ("cc200+ho", np.hstack(list(edges.values()))))
    }


BENCHMARKS = {"multiview.command": command, "multiview.scores": scores, "multiview.peer": peer}
