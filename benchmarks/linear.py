"""`model=linear` on the benchmark cohort: tangent space against nilearn and scikit-learn, and `log`."""

import json

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline

from benchmarks.harness import BENCHMARK_COHORT, timed
from fmri_cli.core.files import write_json

OVERRIDES = ["model=linear", *BENCHMARK_COHORT]


def tangent(bench):
    """Our whole command, from a cold cache, against the peer's fits alone on the same folds."""
    overrides = [*OVERRIDES, "connectivity=tangent", "baselines=[]"]
    ours = bench.command(overrides, bench.scratch / "tangent", "tangent-cache")
    _, cohort, splits, _ = bench.load(overrides)
    timed_splits = splits if bench.full else splits[:1]
    folder = (bench.folder if bench.full else bench.scratch) / f"nilearn-{cohort.fingerprint[:10]}"
    folds = [_peer_fold(cohort, split, folder / f"fold{split.fold}.json") for split in timed_splits]
    peer_seconds = np.mean([fold["seconds"] for fold in folds]) * len(splits)
    peer = pd.Series({person: p for fold in folds for person, p in fold["probabilities"].items()})
    own = pd.read_csv(ours.out / "predictions.csv", dtype={"person": str}).set_index("person").loc[peer.index]
    people = "all folds" if bench.full else "the timed fold"
    autism = own["label"] == "autism"
    yield (
        "nilearn and scikit-learn",
        f"{peer_seconds:.0f} s" + " (extrapolated from one fold)" * (not bench.full),
    )
    yield (
        "fmri-run, cold cache",
        f"{ours.seconds:.1f} s: {peer_seconds / ours.seconds:.1f}x; AUC {ours.score()}",
    )
    yield (
        f"AUC on {people}",
        f"peer {roc_auc_score(autism, peer):.3f}, ours {roc_auc_score(autism, own['p_autism']):.3f}",
    )


def _peer_fold(cohort, split, path):
    from nilearn.connectome import ConnectivityMeasure

    if path.exists():
        return json.loads(path.read_text())
    series = [scan.astype(float) for scan in cohort.series["cc200"]]
    series = [
        (scan - scan.mean(0)) / np.where(np.ptp(scan, axis=0) > 0, scan.std(0), np.inf) for scan in series
    ]
    train, test = cohort.rows(split.train + split.validation), cohort.rows(split.test)
    pipeline = make_pipeline(
        ConnectivityMeasure(kind="tangent", vectorize=True, discard_diagonal=True),
        LogisticRegression(max_iter=1000),
    )

    def fit_and_predict():
        pipeline.fit([series[row] for row in train], cohort.labels[train])
        return pipeline.predict_proba([series[row] for row in test])[:, 1].tolist()

    seconds, probabilities = timed(fit_and_predict)
    result = {
        "seconds": seconds,
        "probabilities": dict(zip(cohort.scans["person"].iloc[test], probabilities, strict=True)),
    }
    write_json(path, result)
    return result


def log(bench):
    for cache in ("cold", "warm"):
        run = bench.command(OVERRIDES, bench.scratch / f"log-{cache}", "log-cache")
        yield f"{cache} cache, with baselines", f"{run.seconds:.1f} s; AUC {run.score()}"
