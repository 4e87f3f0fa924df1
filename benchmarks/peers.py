"""Whole calls against ml4fmri 1.1.0: the same model, size, scans, folds, epochs and batch size.

Each side starts from series on disk, makes its own connectivity, trains, predicts and writes its results.
Both run in this process, so neither pays for imports. The peer is installed into `outputs/bench`.
"""

import contextlib
import importlib
import io
import json
import logging
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import roc_auc_score

from benchmarks.harness import BENCHMARK_COHORT, timed
from fmri_cli.actions import evaluate
from fmri_cli.config import compose

PEER = "ml4fmri==1.1.0"
FRAMES = 116  # the peer needs scans of one length, and 97% of them are at least this long
AS_THE_PEER = ["train.batch_size=64", "train.patience=null", "train.optimizer=adam", "baselines=[]"]
PEARSON = ["connectivity=pearson", "features.standardise=false", "train.lr=1e-4", "train.weight_decay=1e-4"]
# The peer's name for each model, and the keys that give ours its size.
MODELS = {
    "mean_mlp": ("meanMLP", []),
    "bnt": ("BNT", [*PEARSON, "model.feed_forward=1024"]),
    "brainnetcnn": ("BrainNetCNN", [*PEARSON, "model.channels=[32,64]"]),
}
# People (None for all), folds and epochs.
QUICK = {"mean_mlp": (None, 2, 30), "bnt": (160, 2, 3), "brainnetcnn": (80, 2, 2)}
FULL = {"mean_mlp": (None, 10, 30), "bnt": (None, 2, 3), "brainnetcnn": (None, 2, 1)}
ON_A_GPU = (None, 10, 50)


def race(model, bench, size=None):
    people, folds, epochs = size or (
        ON_A_GPU if bench.device == "cuda" else (FULL if bench.full else QUICK)[model]
    )
    peer_name, keys = MODELS[model]
    if not (installed := install(bench)):
        yield "skipped", f"pip could not install {PEER}"
        return
    sys.path.append(str(installed))
    cvbench = importlib.import_module("ml4fmri").cvbench
    torch.optim.Adam([torch.zeros(1)])  # its first use imports for seconds, which the peer alone would pay
    folder = bench.scratch / f"peer-{model}"
    scans = _write_scans(bench, folder, people)

    def call_peer():
        series, labels = np.load(folder / "series.npy"), (scans["label"] == "autism").to_numpy(int)
        settings = {"n_folds": folds, "epochs": epochs, "patience": epochs + 1, "device": bench.device}
        return cvbench(series, labels, models=[peer_name], save_dir=str(folder / "peer"), **settings)

    peer_seconds, report = timed(partial(_quietly, call_peer))
    _write_splits(folder, scans["person"])
    data = ["data=table", f"data.path={folder}/scans.csv", "data.rows=frames", "data.max_dead=1"]
    places = [f"cv.splits={folder}/splits.csv", f"out={folder}/ours", f"cache={folder}/cache"]
    overrides = [f"model={model}", *keys, *AS_THE_PEER, f"train.epochs={epochs}", f"device={bench.device}"]
    seconds, out = timed(partial(_quietly, lambda: evaluate.run(compose([*overrides, *data, *places]))))

    theirs, ours = report.get_predictions_dataframe(), pd.read_csv(out / "predictions.csv")
    peer_auc = roc_auc_score(theirs["y_true"], theirs["p_1"])
    auc = roc_auc_score(ours["label"] == "autism", ours["p_autism"])
    yield (
        f"ml4fmri, {len(scans)} people, {folds} folds, {epochs} epochs",
        f"{peer_seconds:.1f} s; AUC {peer_auc:.3f}",
    )
    yield "fmri-run, the same, cold cache", f"{seconds:.1f} s: {peer_seconds / seconds:.1f}x; AUC {auc:.3f}"


def install(bench):
    """The folder that holds the peer, or None if it cannot be installed."""
    folder = (bench.folder / PEER.replace("==", "-")).absolute()
    if not (folder / "ml4fmri").is_dir():
        pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", str(folder), PEER]
        if subprocess.run(pip, capture_output=True).returncode:
            return None
    return folder


def _write_scans(bench, folder, people):
    """The benchmark cohort cut to one length: one array for the peer, and a file for each scan for us."""
    cohort = bench.load(["model=majority", *BENCHMARK_COHORT])[1]
    scans = cohort.scans.reset_index(drop=True).query("frames >= @FRAMES")
    scans = scans.sample(people, random_state=0) if people else scans
    series = np.stack([cohort.series["cc200"][row][:FRAMES] for row in scans.index])
    scans = scans[["person", "label", "site"]].assign(path=scans["person"] + ".npy")
    folder.mkdir()
    np.save(folder / "series.npy", series)
    for path, scan in zip(scans["path"], series, strict=True):
        np.save(folder / path, scan)
    scans.to_csv(folder / "scans.csv", index=False)
    return scans


def _write_splits(folder, people):
    rows = [
        (0, fold, people.iloc[position], role)
        for fold, path in enumerate(sorted(folder.glob("peer/fold_records/fold_*/indices.json")))
        for key, role in {"train": "train", "val": "validation", "test": "test"}.items()
        for position in json.loads(path.read_text())[key]
    ]
    pd.DataFrame(rows, columns=["repeat", "fold", "person", "role"]).to_csv(
        folder / "splits.csv", index=False
    )


def _quietly(call):
    logging.disable(logging.INFO)
    try:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            return call()
    finally:
        logging.disable(logging.NOTSET)


def command(model, bench):
    """The model's defaults on the benchmark cohort. Only in the full benchmark, and on a GPU."""
    if bench.full or bench.device == "cuda":
        overrides = [f"model={model}", *BENCHMARK_COHORT, "baselines=[]"]
        done = bench.command(overrides, bench.folder / f"{model}-{bench.device}", "own-cache")
        yield "AUC, accuracy", f"{done.score()}, {done.score('accuracy')} in {done.seconds:.0f} s"


BENCHMARKS = {f"peers.{model}": partial(race, model) for model in MODELS}
BENCHMARKS |= {f"{model}.command": partial(command, model) for model in MODELS}
