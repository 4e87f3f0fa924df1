"""`model=linear` on the benchmark cohort: tangent space against nilearn and scikit-learn, and `log`."""

import json
import math

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline

from benchmarks.harness import BENCHMARK_COHORT, timed
from fmri_cli.core.files import write_json
from fmri_cli.core.parallel import cores

OVERRIDES = ["model=linear", *BENCHMARK_COHORT]


def tangent(bench):
    """Our whole command, from a cold cache, against the peer's fits alone on the same folds.

    The peer runs in two ways: as it comes, and with a fold on each core as `n_jobs=-1` gives it, which is
    much faster. The first is timed on one fold; the second on one per core, or on all in the full benchmark.
    """
    overrides = [*OVERRIDES, "connectivity=tangent", "baselines=[]"]
    ours = bench.command(overrides, bench.scratch / "tangent", "tangent-cache")
    yield "fmri-run, cold cache", f"{ours.seconds:.1f} s; AUC {ours.score()}"
    _, cohort, splits, _ = bench.load(overrides)
    if bench.full:  # one such fold takes minutes
        seconds = len(splits) * _peer_fold(cohort, splits[0], bench.scratch / "nilearn-alone.json")["seconds"]
        yield (
            "nilearn and scikit-learn as they come",
            f"{seconds:.0f} s, extrapolated: {seconds / ours.seconds:.1f}x",
        )

    folder = (bench.folder if bench.full else bench.scratch) / f"nilearn-{cohort.fingerprint[:10]}"
    chosen = splits if bench.full else splits[: cores()]
    folds = Parallel(cores())(delayed(_peer_fold)(cohort, s, folder / f"fold{s.fold}.json") for s in chosen)
    seconds = np.mean([fold["seconds"] for fold in folds]) * math.ceil(len(splits) / cores())
    how = ", extrapolated" * (len(chosen) < len(splits))
    yield (
        "nilearn and scikit-learn, one fold per core",
        f"{seconds:.0f} s{how}: {seconds / ours.seconds:.1f}x",
    )
    peer = pd.Series({person: p for fold in folds for person, p in fold["probabilities"].items()})
    own = pd.read_csv(ours.out / "predictions.csv", dtype={"person": str}).set_index("person").loc[peer.index]
    aucs = [roc_auc_score(own["label"] == "autism", scores) for scores in (peer, own["p_autism"])]
    yield f"AUC on the peer's {len(chosen)} folds", "peer {:.3f}, ours {:.3f}".format(*aucs)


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


BENCHMARKS = {"linear.log": log, "linear.tangent": tangent}
